package sites

import (
	"cmp"
	"slices"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// maxSubsets bounds the dynamic programme. A wider block is first narrowed by fixing its most promising joins.
const maxSubsets = 160

// A subset is some of a block's units, joined.
type subset struct {
	est     *cost.Estimate
	options options // at the sites where its last join can run
	// ready adds to options the ways to send them elsewhere. It is filled on first use.
	ready options
	cargo cargo
}

// options searches the block's join orders together with their sites.
func (b *block) options() options {
	parts := make([]mask, len(b.units))
	for i := range b.units {
		parts[i] = 1 << i
		b.subsets[parts[i]] = b.unitSubset(i)
	}
	for len(parts) > 1 && len(b.connected(parts)) > maxSubsets {
		parts = b.mergeBest(parts)
	}
	parts = b.exhaust(parts)
	for len(parts) > 1 { // cross products
		parts = b.mergeBest(parts)
	}
	return b.obeyRule(nil, b.need, b.subsets[parts[0]].options)
}

func (b *block) unitSubset(i int) *subset {
	u := b.units[i]
	need := b.live(1<<i, b.need)
	var split *rewrite.Split
	if b.reduces() && u.join != nil && u.join.Join.Tests() {
		split = rewrite.Dedupe(need)
	}
	sub := &subset{est: b.Estimator.Of(u.node)}
	for _, p := range b.search.options(u.node, need, split) {
		own := *p
		own.flags, own.shrink = p.flags&^partial, 1
		sub.options = append(sub.options, &own)
	}
	home := slices.DeleteFunc(slices.Clone(sub.options), func(p *plan) bool { return p.flags&(moved|stuck) != 0 })
	switch {
	case !b.reduces() || u.join != nil || len(home) != 1:
	case rewrite.Repeatable(u.node):
		b.units[i].resident = home[0]
	case len(sub.options) == 1:
		// Its keys may be wanted as well as its rows, and both must come from one evaluation.
		sub.options[0] = share(home[0], "once", need.List())
		b.units[i].resident = sub.options[0]
	}
	return sub
}

// connected returns the connected unions of parts from small to large, stopping soon after maxSubsets.
func (b *block) connected(parts []mask) []mask {
	found := slices.Clone(parts)
	seen := map[mask]bool{}
	for i := 0; i < len(found) && len(found) <= maxSubsets; i++ {
		near := b.near(found[i])
		for _, part := range parts {
			if m := found[i] | part; near&part != 0 && !seen[m] && (b.joinable(found[i], part) || b.joinable(part, found[i])) {
				seen[m], found = true, append(found, m)
			}
		}
	}
	return found
}

// exhaust tries every way to split each connected set in two, and returns the largest sets that it joined.
func (b *block) exhaust(parts []mask) (largest []mask) {
	sets := b.connected(parts)
	known := map[mask]bool{}
	for i, m := range sets {
		var lefts []mask
		for _, l := range sets[:i] {
			// An inner join is symmetric, so take each pair once.
			if r := m &^ l; m.covers(l) && known[r] && b.near(l)&r != 0 && (l < r || b.dependent(r) != nil) && b.joinable(l, r) {
				lefts = append(lefts, l)
			}
		}
		// The first split gives the set its estimate, and the one with the smallest inputs has the least room for error.
		inputs := func(l mask) float64 { return b.subsets[l].est.Rows + b.subsets[m&^l].est.Rows }
		slices.SortStableFunc(lefts, func(x, y mask) int { return cmp.Compare(inputs(x), inputs(y)) })
		for _, l := range lefts {
			b.join(l, m&^l)
		}
		known[m] = true
	}
	var covered mask
	for _, m := range slices.Backward(sets) {
		if m&covered == 0 {
			largest, covered = append(largest, m), covered|m
		}
	}
	return largest
}

// mergeBest joins two parts for good. It prefers parts that share a condition, then parts at one site
// whose join does not grow, since joining those early rules out no good cut, and then the most selective join.
func (b *block) mergeBest(parts []mask) []mask {
	var best [2]mask
	var bestRank []float64
	for _, l := range parts {
		for _, r := range parts {
			if l == r || !b.joinable(l, r) {
				continue
			}
			left, right := b.subsets[l], b.subsets[r]
			rank := []float64{1, 1, left.est.Rows * right.est.Rows}
			if b.near(l)&r != 0 {
				growth := b.estimate(b.step(l, r), left.est, right.est).Rows / max(left.est.Rows, right.est.Rows)
				rank = []float64{0, 1, growth}
				if x, y := left.options.cheapest(), right.options.cheapest(); x != nil && y != nil && x.site == y.site && growth < 1.5 {
					rank[1] = 0
				}
			}
			if bestRank == nil || slices.Compare(rank, bestRank) < 0 {
				best, bestRank = [2]mask{l, r}, rank
			}
		}
	}
	b.join(best[0], best[1])
	return append(slices.DeleteFunc(parts, func(m mask) bool { return m == best[0] || m == best[1] }), best[0]|best[1])
}

// join offers the plans that join l and r.
func (b *block) join(l, r mask) {
	st := b.step(l, r)
	left, right := b.prepare(l), b.prepare(r)
	sub := b.subsets[l|r]
	if sub == nil {
		sub = &subset{est: b.estimate(st, left.est, right.est).Only(b.live(l|r, b.need))}
		b.subsets[l|r] = sub
	}
	for _, x := range left.ready {
		for _, y := range right.ready {
			b.offerJoin(sub, st, x, y)
		}
	}
	if !b.reduces() {
		return
	}
	b.joinByKeys(l, r, func(x, y *plan) { b.offerJoin(sub, st, x, y) })
	if b.dependent(r) == nil {
		b.joinByKeys(r, l, func(y, x *plan) { b.offerJoin(sub, st, x, y) })
	}
}

func (b *block) offerJoin(sub *subset, st step, l, r *plan) {
	if l.site != r.site || l.flags&r.flags&partial != 0 {
		return
	}
	p := b.price(st.join, l.site, sub.est, l, r)
	if !b.wants(sub.options, &p) {
		return
	}
	joined := p.build(st.join, l, r)
	// These rules send whole fact tables, and among those DuckDB's guesses can cost minutes.
	joined.node.Fixed = joined.node.Fixed || !b.reduces() && p.flags&moved != 0 && st.join.Join == algebra.Inner
	if st.filter != nil {
		joined = b.apply(st.filter, sub.est, joined)
	}
	b.offer(&sub.options, joined)
}

// prepare returns a subset whose own options are final, with the ways to send it.
func (b *block) prepare(m mask) *subset {
	sub := b.subsets[m]
	if sub.ready != nil {
		return sub
	}
	if sub.cargo = b.cargo(m); m.size() > 1 {
		sub.options = b.obeyRule(nil, b.need, sub.options)
	}
	sub.ready = slices.Clone(sub.options)
	for _, p := range sub.options {
		for _, to := range b.sites {
			if to != p.site {
				b.ship(&sub.ready, p, to, sub.cargo)
			}
		}
	}
	return sub
}

func (b *block) cargo(m mask) cargo {
	c := cargo{cols: b.live(m, b.need), unordered: b.reduces()}
	if !b.reduces() {
		return c
	}
	if len(b.sites) > 1 {
		c.reducers = b.reducers(m)
	}
	u := b.dependent(m)
	switch {
	case u != nil && u.join.Join.Tests():
		c.dedupe()
	case b.split == nil || !c.cols.Covers(b.split.Reads):
	case u == nil || u.join.Join == algebra.Left && b.split.Padded:
		c.split, c.groups = b.split, b.live(m, b.split.Keeps)
	}
	return c
}
