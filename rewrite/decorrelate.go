package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// decorrelate simplifies DuckDB's form of EXISTS, if n has it:
//
//	outer SEMI JOIN (inner JOIN keys ON inner.x = keys.x) ON outer.x IS NOT DISTINCT FROM keys.x
//
// where keys is the distinct values of outer.x, becomes outer SEMI JOIN inner ON outer.x = inner.x.
// The first form forces the keys to travel to inner's site; in the second that is the search's choice.
func decorrelate(q *algebra.Query, n *algebra.Node) {
	if n.Op != algebra.OpJoin || !n.Join.Tests() || !NullSafe(n.Conds) {
		return
	}
	leaves, conds := flatten(n.In[1])
	for i, keys := range leaves {
		outerCols, ok := matchKeys(n, keys)
		if !ok || len(leaves) == 1 {
			continue
		}
		inner := slices.Delete(slices.Clone(leaves), i, i+1)
		lifted, rest := partition(conds, func(c *algebra.Expr) bool { return algebra.Used(c).Overlaps(keys.Output()) })
		// With more than one input tied to the keys, what is left might be a cross product.
		tied, _ := partition(inner, func(leaf *algebra.Node) bool { return leaf.Output().Overlaps(algebra.Used(lifted...)) })
		if len(tied) != 1 || !all(lifted, harmless) || !slices.ContainsFunc(lifted, func(c *algebra.Expr) bool {
			_, _, ok := c.Sides(keys.Output(), tied[0].Output())
			return ok
		}) || n.Join == algebra.Mark && len(lifted) > 1 {
			return
		}
		join := algebra.Join(n.Join, n.In[0], joinAll(inner, rest), algebra.Substitute(lifted, keys.Cols, algebra.Refs(outerCols)))
		if n.Join == algebra.Mark {
			join.Cols = []algebra.Col{q.NewColumn(q.Column(n.Cols[0]))}
			join = algebra.Project(join, n.Cols, []*algebra.Expr{algebra.Coalesce(algebra.Ref(join.Cols[0]), algebra.Bool(false))})
		}
		*n = *join
		return
	}
}

// matchKeys returns the left input's column for each column of keys, if keys reads the distinct values
// of the same shared subquery as the left input does, and the join is on exactly those values.
func matchKeys(join, keys *algebra.Node) ([]algebra.Col, bool) {
	outer := join.In[0]
	for outer.Op == algebra.OpFilter {
		outer = outer.In[0]
	}
	if keys.Op != algebra.OpShared || outer.Op != algebra.OpShared || len(join.Conds) != len(keys.Cols) {
		return nil, false
	}
	distinct := keys.Shared.Body
	if distinct.Op != algebra.OpAggregate || distinct.Sets != nil || len(distinct.Aggregates()) > 0 ||
		distinct.In[0].Op != algebra.OpShared || distinct.In[0].Shared != outer.Shared {
		return nil, false
	}
	source := distinct.In[0]
	var cols []algebra.Col
	for i, c := range sharedCols(keys) {
		group := distinct.Exprs[slices.Index(distinct.Cols, c)]
		if group.Kind != algebra.KindColumn {
			return nil, false
		}
		k := slices.Index(outer.Fields, source.Fields[slices.Index(source.Cols, group.Col)])
		if k < 0 || !contains(join.Conds, algebra.Compare(algebra.NotDistinct, algebra.Ref(outer.Cols[k]), algebra.Ref(keys.Cols[i]))) {
			return nil, false
		}
		cols = append(cols, outer.Cols[k])
	}
	return cols, true
}
