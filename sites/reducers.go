package sites

import (
	"fmt"
	"slices"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// reducers returns the key sets that could thin m before it is sent. Each comes from units that are joined with m later:
// a neighbour alone, or with the units of its site that narrow it.
func (b *block) reducers(m mask) (found []reducer) {
	var tried []mask
	for i := range b.near(m).all() {
		if b.units[i].resident == nil {
			continue
		}
		for _, source := range []mask{b.narrowed(i, m), 1 << i} {
			if slices.Contains(tried, source) {
				continue
			}
			tried = append(tried, source)
			if r := b.cachedReducer(m, source); r != nil {
				found = append(found, *r)
			}
		}
	}
	return found
}

// narrowed returns unit i and the units outside m that are at its site and make it smaller.
func (b *block) narrowed(i int, m mask) mask {
	site, set := b.units[i].resident.site, mask(1)<<i
	var order []int
	for grown := true; grown; {
		grown = false
		for j := range (b.near(set) &^ m).all() {
			if p := b.units[j].resident; p != nil && p.site == site {
				set, order, grown = set|1<<j, append(order, j), true
			}
		}
	}
	for _, j := range slices.Backward(order) {
		if without := set &^ (1 << j); b.source(without) != nil && b.source(without).rows < b.source(set).rows*1.1 {
			set = without
		}
	}
	return set
}

// source joins resident units at their site, or returns nil if they are not connected.
func (b *block) source(m mask) *plan {
	p, ok := b.sources[m]
	switch {
	case ok:
		return p
	case m.size() == 1:
		own := *b.units[m.first()].resident
		if own.node.Op == algebra.OpShared {
			own.work = 0 // paid by the reader of its rows
		}
		p = &own
	default:
		for i := range m.all() {
			if rest := m &^ (1 << i); p == nil && b.units[i].near&rest != 0 && b.source(rest) != nil {
				l, r, st := b.source(rest), b.source(1<<i), b.step(rest, 1<<i)
				p = b.apply(st.join, b.estimate(st, l.est, r.est), l, r)
			}
		}
	}
	b.sources[m] = p
	return p
}

// A keyRequest identifies a reducer: its source, and the columns that it is compared with.
type keyRequest struct {
	source mask
	cols   [4]algebra.Col
	keys   int
}

func (b *block) cachedReducer(m, source mask) *reducer {
	keys := b.keysBetween(m, source)
	request := keyRequest{source: source, keys: len(keys)}
	for i, k := range keys {
		if i >= len(request.cols) || k.own.Kind != algebra.KindColumn || k.other.Kind != algebra.KindColumn || k.op != algebra.Equal {
			return b.reducer(keys, source, b.source(source))
		}
		request.cols[i] = k.own.Col
	}
	r, ok := b.keySets[request]
	if !ok {
		r = b.reducer(keys, source, b.source(source))
		b.keySets[request] = r
	}
	return r
}

// A key is an equality that a row must satisfy with some row of a source to matter.
type key struct {
	own, other *algebra.Expr
	op         string
}

func (b *block) keysBetween(m, source mask) (keys []key) {
	var conds []*algebra.Expr
	switch u := b.dependent(m); {
	case u == nil:
		conds = b.conditions(m, source)
	case u.join.Join != algebra.Mark || rewrite.NullSafe(u.join.Conds):
		conds = u.join.Conds // IN also asks whether there are NULLs, or any rows at all
	}
	var own, other algebra.Set
	for i := range (m | source).all() {
		if m&(1<<i) != 0 {
			own = own.Union(b.units[i].cols)
		} else {
			other = other.Union(b.units[i].cols)
		}
	}
	for _, c := range conds {
		if l, r, ok := c.Sides(own, other); ok && !c.Is(algebra.Fallible) && b.q.Plain(l) && b.q.Plain(r) {
			keys = append(keys, key{l, r, c.Name})
		}
	}
	return keys
}

func (b *block) reducer(keys []key, units mask, source *plan) *reducer {
	if len(keys) == 0 {
		return nil
	}
	n := &algebra.Node{Op: algebra.OpAggregate, Count: len(keys), Why: "keys, sent in place of rows"}
	r := &reducer{source: units}
	for _, k := range keys {
		col := b.q.Define(k.other)
		n.Exprs, n.Cols = append(n.Exprs, k.other), append(n.Cols, col)
		r.conds = append(r.conds, algebra.Compare(k.op, k.own, algebra.Ref(col)))
	}
	r.keys = b.apply(n, b.Estimator.Apply(n, source.est), source)
	r.keys.flags &^= partial
	if single := r.keys.est.Volume(1, n.Cols); b.Version != "" && !b.q.Careful && (len(keys) > 1 || single.Bytes > 2) && r.keys.rows > minHashedKeys {
		r.hashed = b.hashedReducer(keys, source, r.keys.rows)
	}
	return r
}

// minHashedKeys is the fewest keys that are worth shortening.
const minHashedKeys = 8

// hashedReducer sends the set of each key's hash, cut to a few more bits than it takes to tell the keys apart.
// Sorted and sent as gaps, that is a Bloom filter's answer in fewer bits. The join that follows drops the false matches.
func (b *block) hashedReducer(keys []key, source *plan, count float64) *reducer {
	buckets := min(count*cost.BucketsPerKey, 1e18)
	hash := func(side func(key) *algebra.Expr) *algebra.Expr {
		var args []*algebra.Expr
		for _, k := range keys {
			args = append(args, side(k))
		}
		// Under another version the plan fails, and the careful one that follows uses no hashes.
		return algebra.Cast(algebra.List(algebra.KindOther, "hash", "CASE WHEN system.main.version() = "+algebra.Quote(b.Version)+" THEN system.main.hash(", ", ",
			fmt.Sprintf(") %% %d::UBIGINT ELSE system.main.error('DuckDB versions differ') END", int64(buckets)), args...), "BIGINT")
	}
	theirs := hash(func(k key) *algebra.Expr { return k.other })
	col := b.q.Define(theirs)
	n := &algebra.Node{Op: algebra.OpAggregate, Count: 1, Exprs: []*algebra.Expr{theirs}, Cols: []algebra.Col{col}, Why: "hashes of keys, sent in place of rows"}
	hashes := b.apply(n, cost.Hashes(col, count, buckets), source)
	hashes.flags = hashes.flags&^partial | speculative
	return &reducer{keys: hashes, conds: []*algebra.Expr{algebra.Compare(algebra.Equal, hash(func(k key) *algebra.Expr { return k.own }), algebra.Ref(col))}}
}

// minKeyedWork is the least that a transfer must cost for the keys of a whole join to be tried against it.
const minKeyedWork = 0.003

// joinByKeys offers the joins that compute first, keep it, and fetch only the rows of second that match its keys.
func (b *block) joinByKeys(first, second mask, offer func(first, second *plan)) {
	source, target := b.subsets[first], b.subsets[second]
	for _, y := range target.options {
		if y.flags&moved != 0 {
			continue
		}
		for _, x := range source.options {
			arrived := target.ready.at(x.site).cheapest()
			if x.site == y.site || x.flags&stuck != 0 || arrived == nil || arrived.work-y.work < minKeyedWork {
				continue
			}
			kept := share(x, "kept", source.cargo.columns(x))
			free := *kept
			free.work = 0
			r := b.reducer(b.keysBetween(second, first), first, &free)
			if r == nil {
				return
			}
			kept.work += b.Model.Keep(x.est.Volume(x.rows, kept.node.Cols))
			c := target.cargo
			c.reducers = append([]reducer{*r}, c.reducers...)
			var reduced options
			b.ship(&reduced, y, x.site, c)
			for _, p := range reduced {
				offer(kept, p)
			}
		}
	}
}
