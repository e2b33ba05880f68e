package algebra

import (
	"fmt"
	"slices"
	"strings"
)

// A Column is what is known of a column without reading it.
type Column struct {
	Name      string // for people
	Type      string // SQL text; empty when unknown
	Collation string
}

// A Query is an operator tree and the columns of its result.
type Query struct {
	Root   *Node
	Result []Col
	// Collated is set when a default collation applies to every string.
	Collated bool
	// Careful forbids evaluating an expression that can fail on rows that a join would have dropped.
	Careful bool
	// Speculative records that a rewrite did so. An error then proves nothing until a careful plan repeats it.
	Speculative bool

	columns []Column
}

// NewColumn allocates a column.
func (q *Query) NewColumn(c Column) Col {
	q.columns = append(q.columns, c)
	return Col(len(q.columns) - 1)
}

// Column describes c.
func (q *Query) Column(c Col) Column { return q.columns[c] }

// Define allocates a column for the value of e.
func (q *Query) Define(e *Expr) Col { return q.NewColumn(q.Describe(e)) }

// DefineAll allocates a column for each of exprs.
func (q *Query) DefineAll(exprs []*Expr) []Col {
	cols := make([]Col, len(exprs))
	for i, e := range exprs {
		cols[i] = q.Define(e)
	}
	return cols
}

// Describe infers what it can of e's value.
func (q *Query) Describe(e *Expr) Column {
	switch e.Kind {
	case KindColumn:
		return q.columns[e.Col]
	case KindCast:
		return Column{Name: q.Describe(e.Args[0]).Name, Type: e.Name}
	case KindCollate:
		return Column{Name: q.Describe(e.Args[0]).Name, Type: "VARCHAR", Collation: e.Name}
	case KindCompare, KindAnd, KindOr, KindNot, KindIsNull, KindIsNotNull, KindIn:
		return Column{Type: "BOOLEAN"}
	case KindCase, KindCoalesce, KindTry:
		var out Column
		for i, a := range e.Args {
			if e.Kind != KindCase || i%2 == 1 || i == len(e.Args)-1 {
				out = out.Merge(q.Describe(a))
			}
		}
		return out
	case KindCall, KindAggregate, KindWindow:
		return q.describeCall(e)
	}
	return Column{}
}

// Merge describes a column whose values come from c or d, which have one type.
func (c Column) Merge(d Column) Column {
	if c.Name == "" {
		c.Name = d.Name
	}
	if c.Type == "" {
		c.Type = d.Type
	}
	if c.Collation == "" {
		c.Collation = d.Collation
	}
	return c
}

func (q *Query) describeCall(e *Expr) Column {
	out := Column{Name: e.Name}
	args := make([]Column, len(e.Args))
	for i, a := range e.Args {
		args[i] = q.Describe(a)
	}
	switch e.Name {
	case "count", "count_star", "row_number", "rank", "dense_rank", "length", "year", "month", "day":
		out.Type = "BIGINT"
	case "~~", "!~~", "~~*", "!~~*", "prefix", "suffix", "starts_with", "ends_with", "contains":
		out.Type = "BOOLEAN"
	case "substring", "substr", "concat", "lower", "upper", "left", "right", "trim":
		out.Type = "VARCHAR"
		for _, a := range args {
			out = out.Merge(a)
		}
	case "+", "-", "*", "//", "%":
		if IsInteger(args[0].Type) && args[0].Type == args[len(args)-1].Type {
			out.Type = args[0].Type
		}
	case "sum":
		switch typ := args[0].Type; {
		case IsInteger(typ) && typ != "UHUGEINT":
			out.Type = "HUGEINT"
		case IsDecimal(typ):
			_, scale := Digits(typ)
			out.Type = fmt.Sprintf("DECIMAL(38,%d)", scale)
		case typ == "DOUBLE":
			out.Type = typ
		}
	case "avg":
		if IsNumber(args[0].Type) {
			out.Type = "DOUBLE"
		}
	case "min", "max":
		if len(args) == 1 && (IsNumber(args[0].Type) || args[0].Type == "DATE") {
			out.Type = args[0].Type
		}
	}
	return out
}

// Plain reports whether equal values of e are identical, so that grouping by e loses nothing.
// That is false of floats (0.0 and -0.0), intervals and collated strings.
func (q *Query) Plain(e *Expr) bool {
	c := q.Describe(e)
	if c.Type == "VARCHAR" {
		return c.Collation == "" && !q.Collated
	}
	return IsInteger(c.Type) || IsDecimal(c.Type) || strings.HasPrefix(c.Type, "TIMESTAMP") && !strings.HasSuffix(c.Type, "]") ||
		slices.Contains([]string{"BOOLEAN", "DATE", "TIME", "UUID", "BLOB"}, c.Type)
}

// Walk visits every operator of q once, those of shared subqueries too, inputs first.
func (q *Query) Walk(visit func(*Node)) {
	seen := map[*Shared]bool{}
	var walk func(*Node)
	walk = func(n *Node) {
		if n.Op == OpShared && !seen[n.Shared] {
			seen[n.Shared] = true
			walk(n.Shared.Body)
		}
		for _, in := range n.In {
			walk(in)
		}
		visit(n)
	}
	walk(q.Root)
}

// SharedQueries returns q's shared subqueries, each after those that it reads, and the readers of each.
func (q *Query) SharedQueries() (order []*Shared, readers map[*Shared][]*Node) {
	readers = map[*Shared][]*Node{}
	q.Walk(func(n *Node) {
		if n.Op == OpShared {
			if readers[n.Shared] == nil {
				order = append(order, n.Shared)
			}
			readers[n.Shared] = append(readers[n.Shared], n)
		}
	})
	return order, readers
}

// Has reports whether any expression of q has any of the traits.
func (q *Query) Has(t Traits) (found bool) {
	q.Walk(func(n *Node) { found = found || n.Is(t) })
	return found
}

// Clone returns a query for the rows of root, which may be changed without changing q. edit sees each node and its copy.
func (q *Query) Clone(root *Node, edit func(original, clone *Node)) *Query {
	shared := map[*Shared]*Shared{}
	var clone func(*Node) *Node
	clone = func(n *Node) *Node {
		c := n.With(slices.Clone(n.In)...)
		c.Cols, c.Fields, c.Exprs, c.Branches = slices.Clone(n.Cols), slices.Clone(n.Fields), slices.Clone(n.Exprs), slices.Clone(n.Branches)
		if s := n.Shared; s != nil && shared[s] == nil {
			shared[s] = &Shared{Name: s.Name, Cols: slices.Clone(s.Cols)}
			if s.Body != nil {
				shared[s].Body = clone(s.Body)
			}
		}
		c.Shared = shared[n.Shared]
		for i, in := range n.In {
			c.In[i] = clone(in)
		}
		edit(n, c)
		return c
	}
	out := *q
	out.Root, out.columns = clone(root), slices.Clone(q.columns)
	return &out
}
