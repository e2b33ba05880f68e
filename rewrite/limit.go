package rewrite

import (
	"github.com/hybridduck/hybridduck/internal/algebra"
)

// pushLimit repeats a limit, with its order, on the inputs whose later rows cannot reach it:
// the branches of UNION ALL, and the left side of a left join.
func pushLimit(n *algebra.Node) {
	if n.Op != algebra.OpLimit || n.Count < 0 {
		return
	}
	below := n.In[0]
	var order []algebra.SortKey
	var keys algebra.Set
	if below.Op == algebra.OpSort {
		order, keys, below = below.Order, algebra.Used(below.Expressions()...), below.In[0]
	}
	for below.Op == algebra.OpProject && !keys.Overlaps(algebra.SetOf(below.Cols...)) && !below.Is(algebra.Volatile) {
		below = below.In[0]
	}
	limit := func(i int, order []algebra.SortKey) {
		in := below.In[i]
		if order != nil {
			in = &algebra.Node{Op: algebra.OpSort, In: []*algebra.Node{in}, Order: order}
		}
		below.In[i] = algebra.Limit(in, n.Count)
		pushLimit(below.In[i])
	}
	switch {
	case below.Op == algebra.OpSetOp && below.Clause == algebra.UnionAll:
		for i, cols := range below.Branches {
			limit(i, mapped(order, func(k algebra.SortKey) algebra.SortKey {
				k.Expr = algebra.Substitute([]*algebra.Expr{k.Expr}, below.Cols, algebra.Refs(cols))[0]
				return k
			}))
		}
	case below.Op == algebra.OpJoin && below.Join == algebra.Left && below.In[0].Output().Covers(keys):
		limit(0, order)
	}
}
