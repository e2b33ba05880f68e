package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// harmless reports whether e may be evaluated anywhere, on any rows, any number of times.
func harmless(e *algebra.Expr) bool {
	return !e.Is(algebra.Volatile | algebra.Pinned | algebra.Fallible)
}

func fallible(e *algebra.Expr) bool { return e.Is(algebra.Fallible) }

// softened returns a condition that cannot fail, and holds wherever cond holds or fails.
func softened(cond *algebra.Expr) *algebra.Expr {
	if !fallible(cond) {
		return cond
	}
	return algebra.Coalesce(algebra.Try(cond), algebra.Bool(true))
}

func contains(list []*algebra.Expr, e *algebra.Expr) bool { return slices.ContainsFunc(list, e.Same) }

// unique drops repeated expressions.
func unique(list []*algebra.Expr) (out []*algebra.Expr) {
	for _, e := range list {
		if !contains(out, e) {
			out = append(out, e)
		}
	}
	return out
}

// factor returns cond as a list of conjuncts, taking what all branches of an OR have in common out of it.
func factor(cond *algebra.Expr) []*algebra.Expr {
	if cond.Kind == algebra.KindAnd {
		return slices.Concat(mapped(cond.Args, factor)...)
	}
	if cond.Kind != algebra.KindOr || cond.Is(algebra.Volatile) {
		return []*algebra.Expr{cond}
	}
	branches := mapped(cond.Split(algebra.KindOr), factor)
	common, _ := partition(branches[0], func(c *algebra.Expr) bool {
		return !c.Is(algebra.Fallible) && all(branches[1:], func(b []*algebra.Expr) bool { return contains(b, c) })
	})
	if len(common) == 0 {
		return []*algebra.Expr{cond}
	}
	var terms []*algebra.Expr
	for _, b := range branches {
		_, rest := partition(b, func(c *algebra.Expr) bool { return contains(common, c) })
		if len(rest) == 0 {
			return common
		}
		terms = append(terms, algebra.And(rest...))
	}
	return append(common, algebra.Or(terms...))
}

// implied returns a harmless condition on cols alone that holds wherever cond does, or nil.
func implied(cond *algebra.Expr, cols algebra.Set) *algebra.Expr {
	if used := algebra.Used(cond); !used.Overlaps(cols) {
		return nil
	} else if cols.Covers(used) && harmless(cond) {
		return cond
	}
	if cond.Kind != algebra.KindAnd && cond.Kind != algebra.KindOr {
		return nil
	}
	missing, terms := partition(mapped(cond.Args, func(a *algebra.Expr) *algebra.Expr { return implied(a, cols) }),
		func(e *algebra.Expr) bool { return e == nil })
	switch {
	case len(terms) == 0:
		return nil
	case cond.Kind == algebra.KindAnd:
		return algebra.And(terms...)
	case len(missing) > 0:
		return nil
	}
	return algebra.Or(unique(terms)...)
}

// EqualColumns returns the two columns of a plain equality between columns.
func EqualColumns(cond *algebra.Expr) (a, b algebra.Col, ok bool) {
	if cond.Kind != algebra.KindCompare || cond.Name != algebra.Equal {
		return 0, 0, false
	}
	l, r := cond.Args[0], cond.Args[1]
	return l.Col, r.Col, l.Kind == algebra.KindColumn && r.Kind == algebra.KindColumn && l.Col != r.Col
}

// Classes groups the columns that conds make equal.
func Classes(q *algebra.Query, conds []*algebra.Expr) (classes []algebra.Set) {
	for _, c := range conds {
		if a, b, ok := EqualColumns(c); ok && all(c.Args, q.Plain) {
			merged := algebra.SetOf(a, b)
			joined, rest := partition(classes, merged.Overlaps)
			for _, class := range joined {
				merged = merged.Union(class)
			}
			classes = append(rest, merged)
		}
	}
	return classes
}

// transitive returns the conditions on one column that follow from those on a column equal to it.
func (p pusher) transitive(conds []*algebra.Expr) (derived []*algebra.Expr) {
	classes := Classes(p.q, conds)
	for _, c := range conds {
		used := algebra.Used(c).List()
		if len(used) != 1 || !harmless(c) {
			continue
		}
		for _, class := range classes {
			for other := range class.All() {
				if class.Has(used[0]) && other != used[0] {
					derived = append(derived, algebra.Substitute([]*algebra.Expr{c}, used, []*algebra.Expr{algebra.Ref(other)})...)
				}
			}
		}
	}
	return derived
}
