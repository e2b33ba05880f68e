package trino

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/foreign"
)

// maxQuery is the default of Trino's query.max-length.
const maxQuery = 1_000_000

// A printer writes each operator as a SELECT of its own, whose columns are named after their identities.
// It keeps its first error.
type printer struct {
	*dialect
	sent  map[*algebra.Node]foreign.Rows
	with  []string
	names map[*algebra.Shared]string
	err   error
}

// A relation is a SELECT. Trino ignores the order of a subquery, so the sort keys travel as columns
// up to the limit or the result that needs them.
type relation struct {
	sql         string
	keys, order []string
}

func (r relation) orderBy() string {
	if len(r.order) == 0 {
		return ""
	}
	return " ORDER BY " + strings.Join(r.order, ", ")
}

// Compile implements foreign.Dialect.
func (d *dialect) Compile(root *algebra.Node, cols []algebra.Col, sent map[*algebra.Node]foreign.Rows) (foreign.Fetch, error) {
	p := &printer{dialect: d, sent: sent, names: map[*algebra.Shared]string{}}
	r := p.node(root, algebra.SetOf(cols...))
	if p.err != nil {
		return nil, p.err
	}
	f := &fetch{engine: d.engine}
	var items []string
	for _, c := range cols {
		f.types, items = append(f.types, d.typeOf(c)), append(items, d.typeOf(c).text(columnName(c)))
	}
	if len(cols) == 0 {
		f.types, items = []*dataType{boolean}, []string{"'true'"}
	}
	// The aliases keep a column's name in ORDER BY from meaning its text.
	for i := range items {
		items[i] += " t" + strconv.Itoa(i)
	}
	if f.sql = selecting(items, "("+r.sql+")"+r.orderBy()); len(p.with) > 0 {
		f.sql = "WITH " + strings.Join(p.with, ", ") + " " + f.sql
	}
	if len(f.sql) > maxQuery {
		return nil, foreign.ErrTooLarge
	}
	return f, nil
}

func selecting(items []string, from string) string {
	if len(items) == 0 {
		items = []string{"true nothing_"}
	}
	return "SELECT " + strings.Join(items, ", ") + " FROM " + from
}

// list selects the columns in need, with those of cols defined by define.
func list(need algebra.Set, cols []algebra.Col, define func(i int) string) (items []string) {
	for c := range need.All() {
		item := columnName(c)
		if i := slices.Index(cols, c); i >= 0 {
			item = define(i) + " " + item
		}
		items = append(items, item)
	}
	return items
}

func (p *printer) fail(err error) relation {
	if p.err == nil {
		p.err = err
	}
	return relation{}
}

func (p *printer) node(n *algebra.Node, need algebra.Set) relation {
	if n.Op == algebra.OpShared && p.names[n.Shared] == "" {
		body := p.node(n.Shared.Body, algebra.SetOf(n.Shared.Cols...))
		p.names[n.Shared] = "shared" + strconv.Itoa(len(p.with))
		p.with = append(p.with, p.names[n.Shared]+" AS ("+body.sql+")")
	}
	if !p.Can(n) {
		return p.fail(errors.New("the plan gives Trino an operator that it cannot run"))
	}
	if n.Op == algebra.OpTransfer {
		return p.values(n)
	}
	in := make([]relation, len(n.In))
	for i := range in {
		in[i] = p.node(n.In[i], n.Needs(i, need))
		in[i].sql = "(" + in[i].sql + ")"
	}
	switch n.Op {
	case algebra.OpScan:
		return p.scan(n, need)
	case algebra.OpShared:
		return relation{sql: selecting(list(need, n.Cols, func(i int) string { return columnName(n.Shared.Cols[n.Fields[i]]) }), p.names[n.Shared])}
	case algebra.OpAggregate:
		return p.group(n, in[0].sql)
	case algebra.OpDistinct:
		return p.distinct(n, need, in[0].sql)
	case algebra.OpJoin:
		return p.join(n, need, in[0].sql, in[1].sql)
	case algebra.OpSetOp:
		var branches []string
		for k, branch := range in {
			items := list(algebra.SetOf(n.Cols...), n.Cols, func(i int) string { return columnName(n.Branches[k][i]) })
			branches = append(branches, selecting(items, branch.sql))
		}
		return relation{sql: strings.Join(branches, " "+n.Clause+" ")}
	}
	return p.unary(n, need, in[0])
}

// unary prints the operators that keep or set an order.
func (p *printer) unary(n *algebra.Node, need algebra.Set, r relation) relation {
	items, keys, tail := list(need, n.Cols, func(i int) string { return p.expr(n.Exprs[i]).sql }), r.keys, ""
	switch n.Op {
	case algebra.OpFilter:
		tail = " WHERE " + join(p.exprs(n.Conds), " AND ")
	case algebra.OpSort:
		keys, r.keys, r.order = nil, nil, nil
		for i, k := range p.sortKeys(n.Order) {
			name := "k" + strconv.Itoa(i)
			keys, r.keys, r.order = append(keys, k.sql+" "+name), append(r.keys, name), append(r.order, name+" "+k.direction)
		}
	case algebra.OpLimit:
		offset := 0
		if m := offsetClause.FindStringSubmatch(n.Clause); m != nil {
			offset, _ = strconv.Atoi(m[1]) // The planner has read the same digits.
		}
		tail = fmt.Sprintf("%s OFFSET %d LIMIT %d", r.orderBy(), offset, n.Count-offset)
	}
	r.sql = selecting(append(items, keys...), r.sql+tail)
	return r
}

var offsetClause = regexp.MustCompile(`OFFSET (?:CAST\()*(\d+)`)

type sortKey struct{ sql, direction string }

func (p *printer) sortKeys(order []algebra.SortKey) (keys []sortKey) {
	for _, k := range order {
		v := p.expr(k.Expr)
		if v.typ.float() { // Trino puts NaN beside the NULLs, and -0.0 before 0.0.
			keys = append(keys, sortKey{fmt.Sprintf("is_nan(%s)", v), k.Direction})
			v.sql = fmt.Sprintf("IF(%s = 0e0 OR is_nan(%[1]s), 0e0, %[1]s)", v)
		}
		keys = append(keys, sortKey{v.sql, k.Direction})
	}
	return keys
}

func (p *printer) scan(n *algebra.Node, need algebra.Set) relation {
	t := p.Table(n.Source)
	return relation{sql: selecting(list(need, n.Cols, func(i int) string {
		column, typ := t.Columns[n.Fields[i]], p.typeOf(n.Cols[i])
		if typ.unreadable {
			p.fail(duck.NewError(fmt.Sprintf("Not implemented Error: the column %s of %s has the Trino type %s, which DuckDB lacks", column.Name, t.Name, column.Native)))
		}
		return fill(typ.load, algebra.Identifier(column.Name))
	}), p.engine.qualified(t))}
}

func (p *printer) values(n *algebra.Node) relation {
	rows := p.sent[n]
	var items, names, tuples []string
	types := make([]*dataType, len(rows.Columns))
	for i, column := range rows.Columns {
		types[i], names = heldType(column.Type), append(names, "v"+strconv.Itoa(i))
		if types[i] == nil || i < len(n.Cols) && types[i].name != p.typeOf(n.Cols[i]).name {
			return p.fail(foreign.ErrTooLarge)
		}
		if i < len(n.Cols) {
			items = append(items, value{sql: names[i]}.as(types[i]).sql+" "+columnName(n.Cols[i]))
		}
	}
	cells := make([]string, len(types))
	tuple := func() string {
		if len(cells) == 1 {
			return cells[0]
		}
		return "(" + strings.Join(cells, ",") + ")"
	}
	for _, row := range rows.Values {
		for i, v := range row {
			var ok bool
			if cells[i], ok = types[i].literal(v); !ok {
				return p.fail(foreign.ErrTooLarge)
			}
		}
		tuples = append(tuples, tuple())
	}
	tail := ""
	if len(tuples) == 0 {
		cells = slices.Repeat([]string{"NULL"}, len(types))
		tuples, tail = []string{tuple()}, " WHERE false"
	}
	return relation{sql: selecting(items, "(VALUES "+strings.Join(tuples, ",")+") sent("+strings.Join(names, ", ")+")"+tail)}
}

func (p *printer) group(n *algebra.Node, from string) relation {
	inner := list(algebra.Used(n.Aggregates()...), nil, nil)
	var groups, items []string
	for i, e := range n.Exprs {
		item := p.expr(e).sql
		if i < n.Count {
			groups = append(groups, "g"+strconv.Itoa(i))
			inner, item = append(inner, item+" "+groups[i]), groups[i]
		}
		items = append(items, item+" "+columnName(n.Cols[i]))
	}
	by := strings.Join(groups, ", ")
	if n.Sets != nil {
		var sets []string
		for _, set := range n.Sets {
			var members []string
			for _, i := range set {
				members = append(members, groups[i])
			}
			sets = append(sets, "("+strings.Join(members, ", ")+")")
		}
		by = "GROUPING SETS (" + strings.Join(sets, ", ") + ")"
	} else if by == "" {
		by = "()"
	}
	return relation{sql: selecting(items, "("+selecting(inner, from)+") GROUP BY "+by)}
}

func (p *printer) distinct(n *algebra.Node, need algebra.Set, from string) relation {
	items := list(need, nil, nil)
	if keys := algebra.Used(n.Exprs...); keys.Covers(need) && all(n.Exprs, func(e *algebra.Expr) bool { return e.Kind == algebra.KindColumn }) {
		return relation{sql: selecting(items, from+" GROUP BY "+strings.Join(list(keys, nil, nil), ", "))}
	}
	var order relation
	for _, k := range p.sortKeys(n.Order) {
		order.order = append(order.order, k.sql+" "+k.direction)
	}
	place := "row_number() OVER (PARTITION BY " + join(p.exprs(n.Exprs), ", ") + order.orderBy() + ") place"
	return relation{sql: selecting(items, "("+selecting(append(slices.Clone(items), place), from)+") WHERE place = 1")}
}

func (p *printer) join(n *algebra.Node, need algebra.Set, l, r string) relation {
	conds := []string{"true"}
	for _, c := range n.Conds {
		conds = append(conds, p.joinCondition(c))
	}
	on := strings.Join(conds[min(1, len(n.Conds)):], " AND ")
	exists := "EXISTS (SELECT 1 FROM " + r + " WHERE " + on + ")"
	test := exists
	if len(n.Conds) == 1 && n.Conds[0].Name == algebra.Equal {
		if x, y, ok := n.Conds[0].Sides(n.In[0].Output(), n.In[1].Output()); ok {
			test = fmt.Sprintf("(%s IN (SELECT %s FROM %s))", p.expr(x), p.expr(y), r)
		} else if n.Join == algebra.Mark {
			return p.fail(foreign.ErrTooLarge)
		}
	}
	items := list(need, n.Cols, func(int) string { return test })
	switch n.Join {
	case algebra.Mark:
		return relation{sql: selecting(items, l)}
	case algebra.Semi:
		return relation{sql: selecting(items, l+" WHERE "+test)}
	case algebra.Anti:
		return relation{sql: selecting(items, l+" WHERE NOT "+exists)}
	case algebra.Inner:
		if n.In[0].Rows < n.In[1].Rows { // Without statistics, Trino builds its hash table on the right.
			l, r = r, l
		}
	}
	return relation{sql: selecting(items, l+" "+string(n.Join)+" "+r+" ON "+on)}
}

// joinCondition spells IS NOT DISTINCT FROM as equalities, since Trino hashes on nothing else.
func (p *printer) joinCondition(c *algebra.Expr) string {
	if c.Kind != algebra.KindCompare || c.Name != algebra.NotDistinct {
		return p.expr(c).sql
	}
	l, r := p.expr(c.Args[0]), p.expr(c.Args[1])
	return fmt.Sprintf("coalesce(%s, %s) = coalesce(%s, %[2]s) AND (%[1]s IS NULL) = (%[3]s IS NULL)", l, value{sql: algebra.Quote(l.typ.zero)}.as(l.typ), r)
}
