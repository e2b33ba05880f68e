package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// computeEarly moves an expression from an aggregate down to its table, below the joins, when it is all
// that the aggregate wants of a column and has far fewer values: a test of a string, or the year of a date.
func computeEarly(q *algebra.Query, n *algebra.Node) {
	if n.Op != algebra.OpAggregate || !isInner(n.In[0]) {
		return
	}
	uses := map[algebra.Col][]*algebra.Expr{} // a bare column if it is wanted as it is
	for _, e := range n.Exprs {
		e.Replace(func(e *algebra.Expr) *algebra.Expr {
			if e.Kind != algebra.KindColumn && !coarse(q, e) {
				return nil
			}
			c := algebra.Used(e).List()[0]
			uses[c] = unique(append(uses[c], e))
			return e
		})
	}
	leaves, conds := innerInputs(n.In[0])
	joined := algebra.Used(conds...)
	for _, leaf := range leaves {
		scan, _, ok := leaf.FilteredScan()
		if !ok {
			continue
		}
		var defs []*algebra.Expr
		for _, c := range scan.Cols {
			if len(uses[c]) == 1 && uses[c][0].Kind != algebra.KindColumn && !joined.Has(c) {
				defs = append(defs, uses[c][0])
			}
		}
		cols := q.DefineAll(defs)
		*leaf = *algebra.Project(leaf.With(leaf.In...), cols, defs)
		n.Exprs = mapped(n.Exprs, func(e *algebra.Expr) *algebra.Expr {
			return e.Replace(func(e *algebra.Expr) *algebra.Expr {
				if i := slices.IndexFunc(defs, e.Same); i >= 0 {
					return algebra.Ref(cols[i])
				}
				return nil
			})
		})
	}
}

func coarse(q *algebra.Query, e *algebra.Expr) bool {
	few := q.Describe(e).Type == "BOOLEAN" || e.Kind == algebra.KindCall && slices.Contains([]string{"year", "month", "day"}, e.Name)
	return few && harmless(e) && !hasAggregate(e) && len(algebra.Used(e).List()) == 1 &&
		!hasKind(e, func(e *algebra.Expr) bool { return e.Kind == algebra.KindOther }) // it may be inside a lambda
}
