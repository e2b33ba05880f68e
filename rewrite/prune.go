package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// prune removes the columns that nothing reads.
func prune(q *algebra.Query) {
	order, readers := q.SharedQueries()
	q.Root = pruneNode(q.Root, algebra.SetOf(q.Result...))
	for _, s := range slices.Backward(order) {
		var fields []int
		for _, r := range readers[s] {
			fields = append(fields, r.Fields...)
		}
		slices.Sort(fields)
		fields = slices.Compact(fields)
		for _, r := range readers[s] {
			r.Fields = mapped(r.Fields, func(f int) int { return slices.Index(fields, f) })
		}
		s.Cols = pick(s.Cols, fields)
		s.Body = pruneNode(s.Body, algebra.SetOf(s.Cols...))
	}
}

func pick[T any](list []T, indexes []int) []T {
	return mapped(indexes, func(i int) T { return list[i] })
}

func pruneNode(n *algebra.Node, need algebra.Set) *algebra.Node {
	var keep []int
	for i, c := range n.Cols {
		if need.Has(c) || n.Op == algebra.OpAggregate && (i < n.Count || n.Count == 0 && i == 0) {
			keep = append(keep, i)
		}
	}
	switch {
	case n.Op == algebra.OpScan, n.Op == algebra.OpShared, n.Op == algebra.OpWorking:
		n.Cols, n.Fields = pick(n.Cols, keep), pick(n.Fields, keep)
	case n.Op == algebra.OpProject, n.Op == algebra.OpWindow, n.Op == algebra.OpAggregate:
		if len(keep) == 0 {
			return pruneNode(n.In[0], need)
		}
		n.Cols, n.Exprs = pick(n.Cols, keep), pick(n.Exprs, keep)
	case n.Op == algebra.OpSetOp && n.Clause == algebra.UnionAll:
		n.Cols = pick(n.Cols, keep)
		n.Branches = mapped(n.Branches, func(cols []algebra.Col) []algebra.Col { return pick(cols, keep) })
	case n.Op == algebra.OpDistinct:
		n = distinctAsAggregate(n, need)
	}
	for i, in := range n.In {
		n.In[i] = pruneNode(in, n.Needs(i, need))
	}
	return n
}

// distinctAsAggregate restates a DISTINCT ON whose reader wants only its keys.
func distinctAsAggregate(n *algebra.Node, need algebra.Set) *algebra.Node {
	keys := algebra.Used(n.Exprs...)
	if !all(n.Exprs, func(e *algebra.Expr) bool { return e.Kind == algebra.KindColumn }) || !keys.Covers(need.Intersect(n.Output())) {
		return n
	}
	return GroupBy(n.In[0], keys.List())
}

// GroupBy returns the distinct values of one or more columns, which keep their identities.
func GroupBy(in *algebra.Node, cols []algebra.Col) *algebra.Node {
	return &algebra.Node{Op: algebra.OpAggregate, In: []*algebra.Node{in}, Cols: cols, Exprs: algebra.Refs(cols), Count: len(cols)}
}
