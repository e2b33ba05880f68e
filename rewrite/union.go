package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// Thin makes the rewrites that pay only where a query is cut between sites.
func Thin(q *algebra.Query) {
	distribute(q)
	q.Walk(func(n *algebra.Node) { computeEarly(q, n) })
}

// distribute moves selective joins and the first step of aggregates into the branches of each UNION ALL
// that spans sites. Otherwise whole branches would have to travel to meet before anything could thin them.
func distribute(q *algebra.Query) {
	visit := func(rule func(*algebra.Query, *algebra.Node) bool) (changed bool) {
		q.Walk(func(n *algebra.Node) { changed = rule(q, n) || changed })
		return changed
	}
	if visit(distributeJoins) {
		pushAll(q, false)
		prune(q)
	}
	if visit(distributeAggregate) {
		q.Walk(absorbProjection)
	}
}

// spansSites reports whether n is a UNION ALL whose tables are not all at one site.
func spansSites(n *algebra.Node) bool {
	return n.Op == algebra.OpSetOp && n.Clause == algebra.UnionAll && manySites(n)
}

func manySites(n *algebra.Node) bool {
	var sites []algebra.Site
	n.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpScan && n.Source.Site != algebra.Anywhere {
			sites = append(sites, n.Source.Site)
		}
	})
	return len(slices.Compact(sites)) > 1
}

// distributeJoins rewrites (a ∪ b) ⋈ t as (a ⋈ t) ∪ (b ⋈ t), for each filtered table t that joins only with the union.
func distributeJoins(q *algebra.Query, n *algebra.Node) (changed bool) {
	if n.Op != algebra.OpJoin {
		return false
	}
	leaves, conds := flatten(n)
	u := slices.IndexFunc(leaves, spansSites)
	if u < 0 {
		return false
	}
	union := leaves[u]
	leaves = slices.DeleteFunc(leaves, func(scan *algebra.Node) bool {
		if scan.Op != algebra.OpScan || !scan.Source.Table {
			return false
		}
		cols := scan.Output()
		own, rest := partition(conds, func(c *algebra.Expr) bool { return algebra.Used(c).Overlaps(cols) })
		filter, links := partition(own, func(c *algebra.Expr) bool { return cols.Covers(algebra.Used(c)) })
		if len(filter) == 0 || !slices.ContainsFunc(links, (*algebra.Expr).IsEquality) || !all(own, harmless) ||
			!cols.With(union.Cols...).Covers(algebra.Used(own...)) {
			return false
		}
		for i, branch := range union.In {
			twin := scan.With()
			twin.Cols = q.DefineAll(algebra.Refs(scan.Cols))
			from, to := slices.Concat(union.Cols, scan.Cols), slices.Concat(union.Branches[i], twin.Cols)
			union.In[i], union.Branches[i] = algebra.Join(algebra.Inner, branch, twin, algebra.Substitute(own, from, algebra.Refs(to))), to
		}
		union.Cols, conds, changed = slices.Concat(union.Cols, scan.Cols), rest, true
		return true
	})
	if changed {
		*n = *joinAll(leaves, conds)
	}
	return changed
}

// distributeAggregate runs the first step of an aggregate over UNION ALL in each branch.
func distributeAggregate(q *algebra.Query, n *algebra.Node) bool {
	if n.Op != algebra.OpAggregate || !spansSites(n.In[0]) || all(n.In[0].In, aggregated) {
		return false
	}
	union, split := n.In[0], SplitAggregate(q, n)
	if split == nil || split.Keeps.Empty() || !all(algebra.Refs(split.Keeps.List()), q.Plain) {
		return false
	}
	first := split.Partial(nil, split.Keeps.List())
	for i, branch := range union.In {
		step := first.With(branch)
		step.Exprs = algebra.Substitute(first.Exprs, union.Cols, algebra.Refs(union.Branches[i]))
		step.Cols = q.DefineAll(algebra.Refs(first.Cols))
		union.In[i], union.Branches[i] = step, step.Cols
	}
	union.Cols = first.Cols
	*n = *split.Final().With(union)
	return true
}

func aggregated(n *algebra.Node) bool {
	for n.Op == algebra.OpProject || n.Op == algebra.OpFilter {
		n = n.In[0]
	}
	return n.Op == algebra.OpAggregate
}
