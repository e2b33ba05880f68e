package rewrite

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A Split is an aggregate in two steps, so that the first can run before joins and transfers.
// A join between the steps repeats or drops a partial row just as it would have each row behind it.
type Split struct {
	// Reads holds the columns that the first step consumes. They must all be there when it runs.
	Reads algebra.Set
	// Keeps holds the columns that the second step reads besides the partial results.
	Keeps algebra.Set
	// Padded is set if the first step may run on the side of a left join that gets padded with NULLs.
	Padded bool
	// Fallible is set if the first step can fail on rows that a later join would have dropped.
	Fallible bool

	calls []*algebra.Expr
	cols  []algebra.Col
	final *algebra.Node
}

// StateSuffix ends the name of an aggregate call that gives its state in place of its result.
const StateSuffix = " state"

const exportState = " EXPORT_STATE"

// exported lists the aggregates that are split by way of DuckDB's own state, so that the result has the same bits.
var exported = []string{"avg", "stddev_samp", "stddev", "stddev_pop", "var_samp", "variance", "var_pop"}

// SplitAggregate returns nil if n cannot be split.
func SplitAggregate(q *algebra.Query, n *algebra.Node) *Split {
	if n.Is(algebra.Volatile | algebra.Pinned) {
		return nil
	}
	s := &Split{Keeps: algebra.Used(n.Groups()...), Padded: true, final: n.With()}
	s.final.Exprs = slices.Clone(n.Exprs)
	for i, call := range n.Aggregates() {
		switch {
		case call.Name == groupingFunction:
		case call.Own&algebra.Ordered != 0:
			return nil
		case call.Own&algebra.Distinct != 0 && slices.Contains([]string{"count", "sum", "avg", "min", "max"}, call.Name):
			s.Keeps = s.Keeps.WithUsed(call)
		default:
			if s.final.Exprs[n.Count+i] = s.add(q, call); s.final.Exprs[n.Count+i] == nil {
				return nil
			}
		}
	}
	return s
}

// Dedupe is the split for a reader that does not care how often a row occurs.
func Dedupe(keeps algebra.Set) *Split { return &Split{Keeps: keeps, Padded: true} }

// add appends the first step of call and returns the second, or nil if there is none.
func (s *Split) add(q *algebra.Query, call *algebra.Expr) *algebra.Expr {
	if call.Kind != algebra.KindAggregate || call.Own&algebra.Distinct != 0 || slices.Contains(call.Text, ", ") {
		return nil
	}
	partial := call
	var argType string
	if slices.Contains(exported, call.Name) {
		if argType = q.Describe(call.Args[0]).Type; !algebra.IsNumber(argType) {
			return nil
		}
		state := *call
		state.Name, state.Text = call.Name+StateSuffix, slices.Clone(call.Text)
		state.Text[len(call.Args)] += exportState
		partial = &state
	}
	p := algebra.Ref(q.Define(partial))
	s.calls, s.cols = append(s.calls, partial), append(s.cols, p.Col)
	s.Reads = s.Reads.WithUsed(call)
	s.Fallible = s.Fallible || call.Is(algebra.Fallible) || call.Name == "sum" && mayOverflow(q.Describe(call.Args[0]).Type)

	aggregate := func(name string, arg *algebra.Expr) *algebra.Expr {
		return algebra.Call(algebra.KindAggregate, name, arg)
	}
	count := func(arg *algebra.Expr) *algebra.Expr {
		return algebra.Cast(algebra.Coalesce(aggregate("sum", arg), algebra.Literal("0")), "BIGINT")
	}
	if call.Name == "count_star" {
		s.Padded = s.Padded && len(call.Args) == 0
		return count(algebra.Coalesce(p, algebra.Literal("1"))) // a padded row counts once
	}
	s.Padded = s.Padded && len(call.Args) == 1 && nullIf(call.Args[0], algebra.Used(call))
	switch {
	case call.Name == "count":
		return count(p)
	case slices.Contains([]string{"sum", "min", "max", "bool_and", "bool_or"}, call.Name):
		return aggregate(call.Name, p)
	case partial != call:
		// A state travels as the struct that stores it.
		state := algebra.Call(algebra.KindCall, "to_aggregate_state", p,
			algebra.Literal(algebra.Quote(call.Name)), algebra.Literal("["+algebra.Quote(argType)+"]"))
		return algebra.Call(algebra.KindCall, "finalize", aggregate("combine_aggr", state))
	}
	return nil
}

// mayOverflow reports whether a sum of the type has no room to spare.
func mayOverflow(typ string) bool {
	precision, _ := algebra.Digits(typ)
	return precision > 19 || typ == "" || strings.Contains(typ, "HUGEINT")
}

// Width returns the number of partial results.
func (s *Split) Width() int { return len(s.cols) }

// Results returns the columns of the partial results.
func (s *Split) Results() []algebra.Col { return s.cols }

// Partial returns the first step over in. Its groups, of which there must be at least one, keep their identities.
func (s *Split) Partial(in *algebra.Node, groups []algebra.Col) *algebra.Node {
	n := GroupBy(in, groups)
	n.Cols, n.Exprs = slices.Concat(groups, s.cols), append(n.Exprs, s.calls...)
	return n
}

// Final returns the second step, without an input.
func (s *Split) Final() *algebra.Node { return s.final }
