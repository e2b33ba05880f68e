package rewrite

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A Fragment is the part of a tree that one DuckDB runs as one statement.
type Fragment struct {
	Root  *algebra.Node
	Cols  []algebra.Col
	Names []string // of the result's columns; nil leaves them to DuckDB
	// Input returns the FROM item that holds the rows of a transfer, or of a shared subquery that
	// is computed outside the fragment, in columns c0, c1 and so on. It returns "" for any other node.
	// If Input is nil, the whole tree is printed as if it were at one site.
	Input func(*algebra.Node) string
}

// SQL prints a fragment. Trees of the same shape give the same text, whatever their columns' identities.
func SQL(q *algebra.Query, f Fragment) string {
	p := &printer{q: q, input: f.Input, names: map[*algebra.Shared]string{}, readers: map[*algebra.Shared]int{}}
	body := p.block(f.Root, algebra.SetOf(f.Cols...)).selecting(f.Cols, f.Names)
	var with []string
	for _, c := range p.with {
		hint := ""
		switch body := c.shared.Body; {
		case expands(body) && Repeatable(body):
			hint = "NOT MATERIALIZED "
		case p.readers[c.shared] > 1 || !Deterministic(body):
			hint = "MATERIALIZED "
		}
		with = append(with, p.names[c.shared]+" AS "+hint+"("+c.body+")")
	}
	if len(with) == 0 {
		return body
	}
	return "WITH " + strings.Join(with, ", ") + " " + body
}

// expands reports whether n is estimated to give far more rows than it reads. Each reader then does better to
// compute it again, under its own filters and join keys.
func expands(n *algebra.Node) bool {
	read := 0.0
	n.Walk(func(n *algebra.Node) {
		if len(n.In) == 0 {
			read += n.Rows
		}
	})
	return n.Rows > 2*read
}

type printer struct {
	q       *algebra.Query
	input   func(*algebra.Node) string
	aliases int
	with    []printedShared
	names   map[*algebra.Shared]string
	readers map[*algebra.Shared]int
}

type printedShared struct {
	shared *algebra.Shared
	body   string
}

// A stage is how far a SELECT has got, which decides what can still be added to it.
type stage int

const (
	open     stage = iota // FROM and WHERE only
	computed              // has a select list, GROUP BY or ORDER BY, so only a LIMIT can follow
	sealed
)

// A block is a SELECT under construction.
type block struct {
	cols     map[algebra.Col]string // the SQL of each column
	distinct string
	extra    string // ends the select list
	from     string
	joined   bool // from is a join
	where    []string
	tail     string
	stage    stage
}

func (b *block) sql(e *algebra.Expr) string {
	return e.SQL(func(c algebra.Col) string {
		text, ok := b.cols[c]
		if !ok {
			return "missing_column" // a planner fault, which DuckDB then reports
		}
		return text
	})
}

func (b *block) list(exprs []*algebra.Expr, sep string) string {
	return strings.Join(mapped(exprs, b.sql), sep)
}

func (b *block) selecting(cols []algebra.Col, names []string) string {
	items := mapped(algebra.Refs(cols), b.sql)
	for i, name := range names {
		items[i] += " AS " + algebra.Identifier(name)
	}
	if len(items) == 0 {
		items = []string{"true"}
	}
	text := "SELECT " + b.distinct + strings.Join(items, ", ") + b.extra
	if b.from != "" {
		text += " FROM " + b.from
	}
	if len(b.where) > 0 {
		text += " WHERE " + strings.Join(b.where, " AND ")
	}
	return text + b.tail
}

func (p *printer) alias() string {
	p.aliases++
	return "r" + strconv.Itoa(p.aliases)
}

// table makes a block over a FROM item, of which field fields[i] is cols[i]. Nil fields means all, in order.
func (p *printer) table(item string, cols []algebra.Col, fields []int) *block {
	b, width := p.numbered(item, cols, fields)
	b.from += columnList(width)
	return b
}

// numbered is table for an item whose columns are already named c0, c1 and so on. It reads the first width.
func (p *printer) numbered(item string, cols []algebra.Col, fields []int) (b *block, width int) {
	alias := p.alias()
	b = &block{cols: make(map[algebra.Col]string, len(cols)), from: item + " " + alias}
	for i, c := range cols {
		if fields != nil {
			i = fields[i]
		}
		b.cols[c], width = alias+".c"+strconv.Itoa(i), max(width, i+1)
	}
	return b, width
}

func columnList(width int) string {
	if width == 0 {
		return ""
	}
	names := make([]string, width)
	for i := range names {
		names[i] = "c" + strconv.Itoa(i)
	}
	return "(" + strings.Join(names, ", ") + ")"
}

// nest makes b a subquery that gives the columns in need.
func (p *printer) nest(b *block, need algebra.Set) *block {
	cols := slices.DeleteFunc(need.List(), func(c algebra.Col) bool { return b.cols[c] == "" })
	if len(cols) == 0 && b.stage != open && len(b.cols) > 0 {
		// An aggregate or unnest decides the number of rows only while it is selected.
		cols = slices.Sorted(maps.Keys(b.cols))
	}
	return p.table("("+b.selecting(cols, nil)+")", cols, nil)
}

// opened prints input i of n as a block that any operator can add to.
func (p *printer) opened(n *algebra.Node, i int, need algebra.Set) *block {
	need = n.Needs(i, need)
	b := p.block(n.In[i], need)
	if b.stage != open {
		return p.nest(b, need)
	}
	return b
}

func (p *printer) block(n *algebra.Node, need algebra.Set) *block {
	if p.input != nil {
		if item := p.input(n); item != "" {
			return p.received(item, n)
		}
	}
	switch n.Op {
	case algebra.OpScan:
		return p.scan(n)
	case algebra.OpValues:
		return p.values(n)
	case algebra.OpShared, algebra.OpWorking:
		return p.table(p.shared(n.Shared), n.Cols, n.Fields)
	case algebra.OpTransfer:
		return p.block(n.In[0], need)
	case algebra.OpJoin:
		return p.join(n, need)
	case algebra.OpSetOp, algebra.OpRecursive:
		return p.setOp(n)
	case algebra.OpLimit:
		b := p.block(n.In[0], need)
		if b.stage == sealed {
			b = p.nest(b, need)
		}
		b.tail, b.stage = b.tail+" "+n.Clause, sealed
		return b
	}
	return p.unary(n, p.opened(n, 0, need), need)
}

func (p *printer) unary(n *algebra.Node, b *block, need algebra.Set) *block {
	switch n.Op {
	case algebra.OpFilter:
		b.where = append(b.where, mapped(n.Conds, b.sql)...)
		if n.Is(algebra.Volatile) {
			b.stage = computed
		}
	case algebra.OpFence:
		b.tail, b.stage = " OFFSET 0", sealed // DuckDB moves no condition through a limit
	case algebra.OpProject, algebra.OpWindow, algebra.OpUnnest:
		for i, text := range mapped(n.Exprs, b.sql) {
			b.cols[n.Cols[i]] = text
		}
		b.stage = computed
		if n.Op == algebra.OpUnnest || n.Is(algebra.Volatile) {
			// These must be selected, and only once.
			return p.nest(b, need.With(n.Cols...))
		}
	case algebra.OpLateral:
		if len(b.where) > 0 {
			b = p.nest(b, n.Needs(0, need))
		}
		f := p.table(b.sql(n.Exprs[0]), n.Cols, nil)
		maps.Copy(b.cols, f.cols)
		b.from, b.joined = b.from+" CROSS JOIN "+f.from, true
	case algebra.OpAggregate:
		return p.aggregate(n, b, need)
	case algebra.OpDistinct:
		b.distinct, b.tail, b.stage = "DISTINCT ON ("+b.list(n.Exprs, ", ")+") ", b.orderBy(n.Order), sealed
	case algebra.OpSort:
		b.tail, b.stage = b.orderBy(n.Order), computed
	case algebra.OpSample:
		b = p.nest(b, need)
		b.tail, b.stage = " "+n.Clause, sealed
	default:
		panic(fmt.Sprintf("operator %d has no SQL", n.Op))
	}
	return b
}

func (b *block) orderBy(keys []algebra.SortKey) string {
	if len(keys) == 0 {
		return ""
	}
	return " ORDER BY " + strings.Join(mapped(keys, func(k algebra.SortKey) string { return b.sql(k.Expr) + " " + k.Direction }), ", ")
}

// received reads a relation that another fragment made. Collations do not travel, so it restores them.
func (p *printer) received(item string, n *algebra.Node) *block {
	b, _ := p.numbered(item, n.Cols, n.Fields)
	for _, c := range n.Cols {
		if collation := p.q.Column(c).Collation; collation != "" {
			b.cols[c] = "(" + b.cols[c] + " COLLATE " + collation + ")"
		}
	}
	return b
}

func (p *printer) scan(n *algebra.Node) *block {
	if len(n.Source.Columns) == 0 || n.Source.Columns[0].Name == "" {
		return p.table(n.Source.SQL, n.Cols, n.Fields)
	}
	alias := p.alias()
	b := &block{cols: make(map[algebra.Col]string, len(n.Cols)), from: n.Source.SQL + " " + alias}
	for i, f := range n.Fields {
		name := "rowid"
		if f != algebra.RowID {
			name = algebra.Identifier(n.Source.Columns[f].Name)
		}
		b.cols[n.Cols[i]] = alias + "." + name
	}
	return b
}

func (p *printer) values(n *algebra.Node) *block {
	if len(n.Cols) == 0 {
		return p.table("(SELECT true)", nil, nil)
	}
	var rows []string
	for row := range slices.Chunk(n.Exprs, len(n.Cols)) {
		rows = append(rows, "("+new(block).list(row, ", ")+")")
	}
	return p.table("(VALUES "+strings.Join(rows, ", ")+")", n.Cols, nil)
}

// shared returns the name of a shared subquery, printing it when it is first read.
func (p *printer) shared(s *algebra.Shared) string {
	p.readers[s]++
	if p.names[s] == "" {
		body := p.block(s.Body, algebra.SetOf(s.Cols...)).selecting(s.Cols, nil)
		p.names[s] = "shared_" + p.alias()
		p.with = append(p.with, printedShared{s, body})
	}
	return p.names[s]
}

func (p *printer) aggregate(n *algebra.Node, in *block, need algebra.Set) *block {
	groups := mapped(n.Groups(), in.sql)
	for i, text := range groups {
		in.cols[n.Cols[i]] = text // GROUPING reads these
	}
	if n.Sets != nil && len(unique(n.Groups())) < n.Count {
		// Two groups that have come to be the same expression must still be told apart.
		in = p.nest(in, n.Needs(0, need).With(n.Cols[:n.Count]...))
		groups = mapped(algebra.Refs(n.Cols[:n.Count]), in.sql)
	}
	b := &block{cols: map[algebra.Col]string{}, from: in.from, where: in.where, stage: computed}
	for i, text := range append(slices.Clone(groups), mapped(n.Aggregates(), in.sql)...) {
		b.cols[n.Cols[i]] = text
	}
	switch {
	case n.Sets != nil:
		sets := mapped(n.Sets, func(set []int) string { return "(" + strings.Join(pick(groups, set), ", ") + ")" })
		b.tail = " GROUP BY GROUPING SETS (" + strings.Join(sets, ", ") + ")"
	case len(groups) > 0:
		b.tail = " GROUP BY " + strings.Join(groups, ", ")
	case !need.Overlaps(algebra.SetOf(n.Cols...)):
		return p.nest(b, need)
	}
	return b
}

func (p *printer) joinInput(n *algebra.Node, i int, need algebra.Set) *block {
	b := p.opened(n, i, need)
	if n.Fixed && b.joined {
		// DuckDB does not reorder across a subquery with a volatile column, and later drops the column unread.
		b.extra = ", system.main.random()"
		return p.nest(b, n.Needs(i, need))
	}
	return b
}

func (p *printer) join(n *algebra.Node, need algebra.Set) *block {
	l, r := p.joinInput(n, 0, need), p.joinInput(n, 1, need)
	// A WHERE can wait until after the join only on a side whose rows the join neither pads nor counts.
	waits := n.Join == algebra.Inner || n.Join.Dependent() && n.Join != algebra.Single
	if len(l.where) > 0 && (!waits || n.Is(algebra.Fallible) && n.Join != algebra.Inner) {
		l = p.nest(l, n.Needs(0, need))
	}
	if len(r.where) > 0 && n.Join != algebra.Inner {
		r = p.nest(r, n.Needs(1, need))
	}
	if r.joined {
		r.from = "(" + r.from + ")"
	}
	maps.Copy(l.cols, r.cols)
	l.joined = true
	switch {
	case n.Join == algebra.Inner:
		l.from += " CROSS JOIN " + r.from
		l.where = slices.Concat(l.where, r.where, mapped(n.Conds, l.sql))
	case n.Join == algebra.Positional:
		l.from += " " + string(n.Join) + " " + r.from
	case len(n.Conds) == 0:
		l.from += " " + string(n.Join) + " " + r.from + " ON true"
	default:
		l.from += " " + string(n.Join) + " " + r.from + " ON " + l.list(n.Conds, " AND ")
	}
	if n.Join.Tests() || n.Join == algebra.AsOfSemi || n.Join == algebra.AsOfAnti { // Only its condition can read its right side.
		maps.DeleteFunc(l.cols, func(c algebra.Col, _ string) bool { return r.cols[c] != "" })
	}
	if n.Join == algebra.Mark {
		l.cols[n.Cols[0]] = markName
		return p.nest(l, need.Intersect(n.Output()))
	}
	return l
}

func (p *printer) setOp(n *algebra.Node) *block {
	name := ""
	if n.Op == algebra.OpRecursive {
		name = "working_" + p.alias()
		p.names[n.Shared] = name
	}
	var branches []string
	for i, in := range n.In {
		branches = append(branches, "("+p.block(in, n.Needs(i, algebra.Set{})).selecting(n.Branches[i], nil)+")")
	}
	body := strings.Join(branches, " "+n.Clause+" ")
	if n.Op == algebra.OpRecursive {
		body = "WITH RECURSIVE " + name + columnList(len(n.Cols)) + " AS (" + body + ") FROM " + name
	}
	return p.table("("+body+")", n.Cols, nil)
}
