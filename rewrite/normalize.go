package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// Normalize rewrites q so that as little as possible would cross any cut: conditions and limits
// move down, unused columns go, and subqueries become joins that the search can reorder.
func Normalize(q *algebra.Query) {
	pushAll(q, false)
	prune(q)
	q.Walk(func(n *algebra.Node) { decorrelate(q, n) })
	inlineShared(q)
	pushAll(q, true)
	prune(q)
	q.Walk(func(n *algebra.Node) {
		absorbProjection(n)
		pushLimit(n)
	})
}

// pushAll moves conditions down through the whole query. With intoShared, a shared subquery
// also drops the rows that none of its readers keeps.
func pushAll(q *algebra.Query, intoShared bool) {
	p := pusher{q: q, kept: map[*algebra.Node][]*algebra.Expr{}}
	q.Root = p.push(q.Root, nil)
	order, readers := q.SharedQueries()
	for _, s := range slices.Backward(order) {
		var conds []*algebra.Expr
		if intoShared && Deterministic(s.Body) {
			conds = p.keptByAnyReader(s, readers[s])
		}
		s.Body = p.push(s.Body, conds)
	}
}

func (p pusher) keptByAnyReader(s *algebra.Shared, readers []*algebra.Node) []*algebra.Expr {
	var terms []*algebra.Expr
	for _, r := range readers {
		conds, _ := partition(p.kept[r], harmless)
		if len(conds) == 0 {
			return nil
		}
		terms = append(terms, algebra.And(algebra.Substitute(conds, r.Cols, algebra.Refs(sharedCols(r)))...))
	}
	return factor(algebra.Or(unique(terms)...))
}

// sharedCols returns the columns of a shared subquery that reader's columns stand for.
func sharedCols(reader *algebra.Node) []algebra.Col {
	cols := make([]algebra.Col, len(reader.Fields))
	for i, f := range reader.Fields {
		cols[i] = reader.Shared.Cols[f]
	}
	return cols
}

// inlineShared puts each shared subquery that has one reader in that reader's place.
func inlineShared(q *algebra.Query) {
	order, readers := q.SharedQueries()
	renamed := map[algebra.Col]algebra.Col{}
	for _, s := range order {
		if r := readers[s][0]; len(readers[s]) == 1 && Deterministic(s.Body) {
			for i, c := range sharedCols(r) {
				renamed[r.Cols[i]] = c
			}
			*r = *s.Body
		}
	}
	rename(q, renamed)
}

// rename makes every reader of a column that has an entry read the entry's column instead.
func rename(q *algebra.Query, renamed map[algebra.Col]algebra.Col) {
	col := func(c algebra.Col) algebra.Col {
		for next, ok := renamed[c]; ok; next, ok = renamed[c] {
			c = next
		}
		return c
	}
	expr := func(e *algebra.Expr) *algebra.Expr {
		return e.Replace(func(e *algebra.Expr) *algebra.Expr {
			if e.Kind == algebra.KindColumn && col(e.Col) != e.Col {
				return algebra.Ref(col(e.Col))
			}
			return nil
		})
	}
	q.Result = mapped(q.Result, col)
	q.Walk(func(n *algebra.Node) {
		n.Cols, n.Exprs, n.Conds = mapped(n.Cols, col), mapped(n.Exprs, expr), mapped(n.Conds, expr)
		n.Order = mapped(n.Order, func(k algebra.SortKey) algebra.SortKey {
			return algebra.SortKey{Expr: expr(k.Expr), Direction: k.Direction}
		})
		n.Branches = mapped(n.Branches, func(cols []algebra.Col) []algebra.Col { return mapped(cols, col) })
		if n.Op == algebra.OpShared {
			n.Shared.Cols = mapped(n.Shared.Cols, col)
		}
	})
}

// absorbProjection moves computed columns into the aggregate that reads them,
// so that the aggregate sits directly on the joins and part of it can move below them.
func absorbProjection(n *algebra.Node) {
	for n.Op == algebra.OpAggregate && n.In[0].Op == algebra.OpProject && !n.In[0].Is(algebra.Volatile|algebra.Pinned) {
		project := n.In[0]
		exprs := algebra.Substitute(n.Exprs, project.Cols, project.Exprs)
		groups := exprs[:n.Count]
		if len(unique(groups)) < n.Count || slices.ContainsFunc(groups, null.Same) || size(exprs...) > maxInlined {
			return
		}
		n.Exprs, n.In = exprs, project.In
	}
}

// maxInlined bounds the expressions that substitution builds, which could otherwise double at each level.
const maxInlined = 2000

func size(exprs ...*algebra.Expr) (nodes int) {
	for _, e := range exprs {
		e.Walk(func(*algebra.Expr) { nodes++ })
	}
	return nodes
}

func mapped[T, U any](list []T, f func(T) U) []U {
	if list == nil {
		return nil
	}
	out := make([]U, len(list))
	for i, v := range list {
		out[i] = f(v)
	}
	return out
}

func partition[T any](list []T, holds func(T) bool) (yes, no []T) {
	for _, v := range list {
		if holds(v) {
			yes = append(yes, v)
		} else {
			no = append(no, v)
		}
	}
	return yes, no
}
