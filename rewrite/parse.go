package rewrite

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A Catalog resolves the names in canonical SQL.
type Catalog interface {
	// Table returns the client's stored table of that database, schema and name, or nil.
	Table(path []string) *algebra.Source
	// Remote returns the table that a table function call mirrors, or nil.
	Remote(function string, args []string) *algebra.Source
	// Function describes a scalar, aggregate or window function.
	Function(name string) (Function, error)
	// Fold evaluates a call that has one value throughout the statement, such as now().
	Fold(call string) (value, typ string, err error)
}

// A Function is what DuckDB's catalog says of a function.
type Function struct {
	Aggregate bool
	Volatile  bool
	// Portable functions are built into every site and depend on their arguments alone.
	Portable bool
	// Exports allows EXPORT_STATE, for a planner that never moves the state to another DuckDB.
	Exports bool
}

// Parse builds the operator tree of canonical SQL from the JSON that SyntaxSQL made of it.
// An error means that the planner declines the query, and gives the reason.
func Parse(syntax string, catalog Catalog) (*algebra.Query, error) {
	root, err := decode(syntax)
	if err != nil {
		return nil, err
	}
	p := &parser{q: &algebra.Query{}, catalog: catalog, clocks: map[string]*algebra.Expr{}}
	r := p.query(root, nil)
	p.q.Root, p.q.Result = r.node, r.cols
	return p.q, p.err
}

// A parser keeps its first error and goes on with placeholders, so that its methods return one value.
type parser struct {
	q       *algebra.Query
	catalog Catalog
	clocks  map[string]*algebra.Expr
	err     error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

// A relation is a parsed query and its columns in order.
type relation struct {
	node *algebra.Node
	cols []algebra.Col
}

func (p *parser) unknown(what, kind string) relation {
	p.fail("unknown %s %s", what, kind)
	return relation{node: oneRow()}
}

func oneRow() *algebra.Node { return &algebra.Node{Op: algebra.OpValues, Count: 1} }

// A cte is a name that a table reference can read.
type cte struct {
	shared *algebra.Shared
	op     algebra.Op
}

type ctes map[string]cte

func (c ctes) with(name string, v cte) ctes {
	out := ctes{}
	maps.Copy(out, c)
	out[strings.ToLower(name)] = v
	return out
}

func (p *parser) query(s *querySyntax, names ctes) relation {
	if s == nil {
		return p.unknown("query", "without a body")
	}
	for _, def := range s.CTEs.Map {
		body := p.query(def.Value.Query, names)
		if ReadsWorking(body.node) {
			p.fail("a subquery inside a recursive query reads the recursion")
		}
		names = names.with(def.Key, cte{&algebra.Shared{Name: def.Key, Body: body.node, Cols: body.cols}, algebra.OpShared})
	}
	switch {
	case s.Type == "SELECT_NODE":
		return p.selection(s, names)
	case len(s.Modifiers) > 0:
		return p.unknown("modifier of", s.Type)
	case s.Type == "SET_OPERATION_NODE" && slices.Contains([]string{"UNION", "EXCEPT", "INTERSECT"}, s.SetOp):
		var branches []relation
		for _, child := range s.Children {
			branches = append(branches, p.query(child, names))
		}
		return p.combine(algebra.OpSetOp, s.SetOp, s.SetOpAll == nil || *s.SetOpAll, branches...)
	case s.Type == "RECURSIVE_CTE_NODE":
		anchor := p.query(s.Left, names)
		working := &algebra.Shared{Name: s.Name, Cols: anchor.cols}
		step := p.query(s.Right, names.with(s.Name, cte{working, algebra.OpWorking}))
		if !Deterministic(step.node) {
			p.fail("a recursive query is volatile")
		}
		r := p.combine(algebra.OpRecursive, "UNION", s.UnionAll, anchor, step)
		r.node.Shared = working
		return r
	}
	return p.unknown("query", s.Type+" "+s.SetOp)
}

// ReadsWorking reports whether n reads the working table of a recursion that encloses it.
func ReadsWorking(n *algebra.Node) (found bool) {
	own := map[*algebra.Shared]bool{}
	n.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpRecursive {
			own[n.Shared] = true
		}
		found = found || n.Op == algebra.OpWorking && !own[n.Shared]
	})
	return found
}

func (p *parser) combine(op algebra.Op, clause string, all bool, branches ...relation) relation {
	if all {
		clause += " ALL"
	}
	n := &algebra.Node{Op: op, Clause: clause}
	columns := make([]algebra.Column, len(branches[0].cols))
	for _, b := range branches {
		if len(b.cols) != len(columns) {
			return p.unknown("set operation", "of unequal widths")
		}
		for i, c := range b.cols {
			columns[i] = columns[i].Merge(p.q.Column(c))
		}
		n.In, n.Branches = append(n.In, b.node), append(n.Branches, b.cols)
	}
	for _, c := range columns {
		n.Cols = append(n.Cols, p.q.NewColumn(c))
	}
	return relation{n, n.Cols}
}

func (p *parser) selection(s *querySyntax, names ctes) relation {
	if s.AggregateHandling != "STANDARD_HANDLING" || s.From == nil {
		return p.unknown("aggregation", s.AggregateHandling)
	}
	if s.From.Type == "EXPRESSION_LIST" && len(s.Select) == 1 && s.Select[0].Class == "STAR" && s.Where == nil && s.Modifiers == nil {
		return p.values(s.From.Values)
	}
	sc := &scope{}
	n := p.table(s.From, sc, names)
	if s.Sample != nil {
		n = &algebra.Node{Op: algebra.OpSample, In: []*algebra.Node{n}, Clause: sampleClause(s.Sample)}
	}
	if s.Where != nil {
		n = algebra.Filter(n, p.expr(s.Where, sc).Split(algebra.KindAnd)...)
	}

	outputs := p.exprs(s.Select, sc)
	grouped := func(e *algebra.Expr) *algebra.Expr { return e }
	if len(s.Groups) > 0 || slices.ContainsFunc(outputs, hasAggregate) {
		n, grouped = p.aggregate(n, p.exprs(s.Groups, sc), s.GroupSets)
	}
	for i, e := range outputs {
		outputs[i] = grouped(e)
	}
	r := p.project(n, outputs)

	var order []algebra.SortKey
	for _, m := range s.Modifiers {
		for _, o := range m.Orders {
			order = append(order, algebra.SortKey{Expr: grouped(p.expr(o.Expr, sc)), Direction: p.direction(o)})
		}
	}
	for _, m := range s.Modifiers {
		in := []*algebra.Node{r.node}
		switch m.Type {
		case "DISTINCT_MODIFIER":
			keys := algebra.Refs(r.cols)
			if m.DistinctOn != nil {
				keys = nil
				for _, e := range p.exprs(m.DistinctOn, sc) {
					keys = append(keys, grouped(e))
				}
			}
			r.node = &algebra.Node{Op: algebra.OpDistinct, In: in, Exprs: keys, Order: order}
		case "ORDER_MODIFIER":
			r.node = &algebra.Node{Op: algebra.OpSort, In: in, Order: order}
		case "LIMIT_MODIFIER":
			r.node = p.limit(r.node, m)
		default:
			return p.unknown("modifier", m.Type)
		}
		if r.node.Is(algebra.Volatile) {
			p.fail("a volatile sort or DISTINCT key")
		}
	}
	return r
}

func hasKind(e *algebra.Expr, match func(*algebra.Expr) bool) (found bool) {
	e.Walk(func(e *algebra.Expr) { found = found || match(e) })
	return found
}

func hasAggregate(e *algebra.Expr) bool {
	return hasKind(e, func(e *algebra.Expr) bool { return e.Kind == algebra.KindAggregate })
}

// aggregate returns an aggregate over in, and a function that restates an expression
// in terms of its columns, adding the aggregate calls that it meets.
func (p *parser) aggregate(in *algebra.Node, groups []*algebra.Expr, sets [][]int) (*algebra.Node, func(*algebra.Expr) *algebra.Expr) {
	n := &algebra.Node{Op: algebra.OpAggregate, In: []*algebra.Node{in}, Exprs: groups, Cols: p.q.DefineAll(groups), Count: len(groups)}
	if len(sets) > 1 || len(sets) == 1 && len(sets[0]) != len(groups) {
		n.Sets = sets
		if len(unique(groups)) < len(groups) {
			p.fail("grouping sets repeat a column")
		}
	}
	var restate func(*algebra.Expr) *algebra.Expr
	restate = func(e *algebra.Expr) *algebra.Expr {
		if e.Kind == algebra.KindAggregate && e.Name == groupingFunction {
			inner := *e
			inner.Kind = algebra.KindOther
			e = inner.Replace(restate)
			e = &algebra.Expr{Kind: algebra.KindAggregate, Name: e.Name, Args: e.Args, Text: e.Text}
		}
		i := slices.IndexFunc(n.Exprs, e.Same)
		switch {
		case i >= 0 && (i < n.Count || !e.Is(algebra.Volatile)):
			return algebra.Ref(n.Cols[i])
		case e.Kind == algebra.KindAggregate:
			n.Exprs, n.Cols = append(n.Exprs, e), append(n.Cols, p.q.Define(e))
			return algebra.Ref(n.Cols[len(n.Cols)-1])
		case e.Kind == algebra.KindColumn:
			p.fail("a column is neither grouped nor aggregated")
		}
		return nil
	}
	return n, func(e *algebra.Expr) *algebra.Expr { return e.Replace(restate) }
}

// project adds the outputs that are not already columns of in.
func (p *parser) project(in *algebra.Node, outputs []*algebra.Expr) relation {
	n := &algebra.Node{Op: algebra.OpProject, In: []*algebra.Node{in}}
	r := relation{node: in}
	for _, e := range outputs {
		if e.Kind == algebra.KindColumn {
			r.cols = append(r.cols, e.Col)
			continue
		}
		if hasKind(e, func(e *algebra.Expr) bool { return e.Kind == algebra.KindWindow }) {
			n.Op = max(n.Op, algebra.OpWindow)
		}
		if hasKind(e, func(e *algebra.Expr) bool { return e.Kind == algebra.KindCall && e.Name == "unnest" }) {
			n.Op = algebra.OpUnnest
		}
		col := p.q.Define(e)
		n.Exprs, n.Cols = append(n.Exprs, e), append(n.Cols, col)
		r.node, r.cols = n, append(r.cols, col)
	}
	return r
}

func (p *parser) values(rows [][]*exprSyntax) relation {
	n := &algebra.Node{Op: algebra.OpValues, Count: len(rows)}
	for _, row := range rows {
		n.Exprs = append(n.Exprs, p.exprs(row, &scope{})...)
	}
	n.Cols = p.q.DefineAll(n.Exprs[:len(rows[0])])
	return relation{n, n.Cols}
}

func (p *parser) limit(in *algebra.Node, m modifierSyntax) *algebra.Node {
	n := &algebra.Node{Op: algebra.OpLimit, In: []*algebra.Node{in}, Count: -1}
	var clauses []string
	constant := func(s *exprSyntax) (text string, value int) {
		e := p.expr(s, &scope{})
		if e.Is(algebra.Volatile | algebra.Pinned) {
			p.fail("a limit is not constant")
		}
		value, err := strconv.Atoi(uncast(e).Name)
		if err != nil {
			value = -1
		}
		return e.SQL(nil), value
	}
	if m.Limit != nil {
		text, value := constant(m.Limit)
		switch m.LimitType {
		case "":
			n.Count = value
		case "PERCENTAGE":
			text = "(" + text + ") %"
		default:
			p.fail("unknown limit %s", m.LimitType)
		}
		clauses = append(clauses, "LIMIT "+text)
	}
	if m.Offset != nil {
		text, value := constant(m.Offset)
		clauses = append(clauses, "OFFSET "+text)
		if n.Count >= 0 && value >= 0 {
			n.Count += value
		} else {
			n.Count = -1
		}
	}
	n.Clause = strings.Join(clauses, " ")
	return n
}

func sampleClause(s *sampleSyntax) string {
	size, method := strconv.FormatFloat(s.Size.Value, 'f', -1, 64), s.Method
	if s.Percentage {
		size += " PERCENT"
	} else {
		size += " ROWS"
	}
	if s.Repeatable {
		method += ", " + strconv.FormatInt(s.Seed, 10)
	}
	return "USING SAMPLE " + size + " (" + method + ")"
}
