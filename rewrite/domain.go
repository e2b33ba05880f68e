package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// maxDomain is the most keys that are worth sending to save a round trip.
const maxDomain = 20_000

// WidenDomains frees correlated subqueries from waiting for their outer query.
//
// DuckDB evaluates such a subquery once for each distinct key of the outer query. If that spans sites, the keys
// take a round trip to find. Any superset will do, since the join back drops the rest, so where the keys come
// from one small table, this takes them straight from there. It reports whether it changed q.
func WidenDomains(q *algebra.Query, rows func(*algebra.Node) float64) (changed bool) {
	q.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpJoin && n.Join == algebra.Single && widenDomain(q, n, rows) {
			changed = true
		}
	})
	if changed {
		Normalize(q)
	}
	return changed
}

func widenDomain(q *algebra.Query, join *algebra.Node, rows func(*algebra.Node) float64) bool {
	var keys *algebra.Node
	joined := algebra.Used(join.Conds...)
	harmlessly := true // more keys must raise no new error
	join.In[1].Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpShared && keys == nil && joined.Covers(n.Output()) {
			keys = n
		}
		harmlessly = harmlessly && (n.Op != algebra.OpJoin || n.Join != algebra.Single) && !n.Is(algebra.Volatile|algebra.Pinned) &&
			(!q.Careful || !n.Is(algebra.Fallible))
	})
	if keys == nil || !harmlessly || !uniqueOn(join.In[1], joined) {
		return false
	}
	if _, ok := matchKeys(join, keys); !ok {
		return false
	}
	distinct := keys.Shared.Body
	source := distinct.In[0]
	wanted := algebra.Substitute(distinct.Exprs, source.Cols, algebra.Refs(sharedCols(source)))
	leaves, _ := innerInputs(source.Shared.Body)
	i := slices.IndexFunc(leaves, func(leaf *algebra.Node) bool { return leaf.Output().Covers(algebra.Used(wanted...)) })
	if i < 0 || !manySites(source.Shared.Body) || !all(wanted, q.Plain) {
		return false
	}
	scan, filter, ok := leaves[i].FilteredScan()
	if !ok || !scan.Source.Table || !all(filter, harmless) || rows(leaves[i]) > maxDomain {
		return false
	}
	twin := scan.With()
	twin.Cols = q.DefineAll(algebra.Refs(scan.Cols))
	distinct.In = []*algebra.Node{algebra.Filter(twin, algebra.Substitute(filter, scan.Cols, algebra.Refs(twin.Cols))...)}
	distinct.Exprs = algebra.Substitute(wanted, scan.Cols, algebra.Refs(twin.Cols))
	join.Join = algebra.Left // it has one row for a key, so there is nothing to check
	join.In[1].Walk(func(n *algebra.Node) { q.Speculative = q.Speculative || n.Is(algebra.Fallible) })
	return true
}

// uniqueOn reports whether no two rows of n can agree on all of cols.
func uniqueOn(n *algebra.Node, cols algebra.Set) bool {
	switch n.Op {
	case algebra.OpFilter, algebra.OpProject:
		return uniqueOn(n.In[0], cols)
	case algebra.OpAggregate:
		return n.Sets == nil && cols.Covers(algebra.SetOf(n.Cols[:n.Count]...))
	case algebra.OpShared:
		var inner algebra.Set
		for i, c := range sharedCols(n) {
			if cols.Has(n.Cols[i]) {
				inner = inner.With(c)
			}
		}
		return uniqueOn(n.Shared.Body, inner)
	case algebra.OpJoin:
		var keys algebra.Set
		for _, c := range n.Conds {
			if _, r, ok := c.Sides(n.In[0].Output(), n.In[1].Output()); ok && r.Kind == algebra.KindColumn {
				keys = keys.With(r.Col)
			}
		}
		return (n.Join == algebra.Inner || n.Join == algebra.Left) && uniqueOn(n.In[0], cols) && uniqueOn(n.In[1], keys)
	}
	return false
}
