package cost

import (
	"math"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

func join(n *algebra.Node, l, r *Estimate) *Estimate {
	both := &Estimate{Rows: l.Rows * r.Rows, Key: l.Key + r.Key, cols: slices.Concat(l.cols, r.cols)}
	keys, residual := joinKeys(n.Conds, l, r)
	matches := both.Rows * keySelectivity(keys, l, r) * both.selectivity(residual)
	// The share of left rows that find a match is limited by the right side's distinct keys, not its rows.
	matched := min(1, matches/l.Rows)
	if len(keys) > 0 && n.Join != algebra.Inner {
		var right []*algebra.Expr
		for _, k := range keys {
			right = append(right, k.right)
		}
		matched = min(1, matches/l.Rows*r.Groups(right)/r.Rows)
	}

	key := both.Key + both.hash(residual)
	if n.Join != algebra.Inner {
		key = l.Key + mix(r.Key, hashText(string(n.Join)), both.hash(n.Conds))
	}
	var out *Estimate
	switch n.Join {
	case algebra.Inner:
		out = &Estimate{Rows: max(1, matches), cols: both.cols}
		thin(out.cols[:len(l.cols)], l.Rows, matched)
		thin(out.cols[len(l.cols):], r.Rows, matches/r.Rows)
	case algebra.Semi:
		out = l.thinned(matched)
	case algebra.Anti:
		out = l.thinned(max(1-matched, guessedShare))
	case algebra.Left, algebra.Full:
		out = &Estimate{Rows: matches + l.Rows*(1-matched), cols: both.cols}
		if n.Join == algebra.Full {
			out.Rows += max(0, r.Rows-matches)
		}
	default:
		out = &Estimate{Rows: l.Rows, cols: both.cols}
	}
	for _, id := range n.Cols {
		out.cols = append(out.cols, column{id: id, distinct: 2, domain: 2, width: 1, holds: max(matched, 1/l.Rows)})
	}
	out.Key = key
	if n.Join == algebra.Inner || n.Join == algebra.Semi {
		for i := range out.cols {
			// The few keys that a join leaves of a table are often neighbours.
			if c := &out.cols[i]; c.carrier != nil && c.stored > c.carrier.stored/2 && c.distinct < c.domain/100 {
				c.vague = true
			}
		}
		for _, k := range keys {
			out.equate(k, l, r)
		}
	}
	for i := range out.cols {
		out.cols[i].distinct = min(out.cols[i].distinct, out.Rows)
	}
	return out
}

// equate leaves both columns of a key with the values that they have in common.
func (e *Estimate) equate(k joinKey, l, r *Estimate) {
	a, b := l.value(k.left), r.value(k.right)
	e.blur(a, b.bounds)
	e.blur(b, a.bounds)
	bounds := a.bounds
	a.narrow(b.bounds)
	b.narrow(bounds)
	common := min(a.distinct, b.distinct)
	if a.origin == nil || b.origin != nil && b.origin.kept < a.origin.kept {
		a.origin = b.origin
	}
	if a.carrier == nil || b.carrier != nil && b.carrier.stored > a.carrier.stored {
		a.carrier = b.carrier
	}
	for _, side := range []*algebra.Expr{k.left, k.right} {
		if side.Kind == algebra.KindColumn {
			e.update(side.Col, func(c *column) {
				c.narrow(a.bounds)
				c.distinct, c.origin, c.carrier, c.vague = min(c.distinct, common), a.origin, a.carrier, false
			})
		}
	}
}

// blur marks the columns of c's table as vague if only a small part of c's range is left. Keys are often in the order
// of other columns, as days are of weeks, so theirs may have shrunk too.
func (e *Estimate) blur(c column, to Range) {
	if _, share := c.bounds.overlap(to); share < 0.01 && c.origin != nil && c.distinct < c.origin.kept/2 {
		for i := range e.cols {
			e.cols[i].vague = e.cols[i].vague || e.cols[i].origin == c.origin
		}
	}
}

// A joinKey is an equality between the two sides of a join.
type joinKey struct {
	left, right *algebra.Expr
	nullSafe    bool
}

func joinKeys(conds []*algebra.Expr, l, r *Estimate) (keys []joinKey, residual []*algebra.Expr) {
	for _, c := range conds {
		switch {
		case c.IsEquality() && l.gives(c.Args[0]) && r.gives(c.Args[1]):
			keys = append(keys, joinKey{c.Args[0], c.Args[1], c.Name == algebra.NotDistinct})
		case c.IsEquality() && l.gives(c.Args[1]) && r.gives(c.Args[0]):
			keys = append(keys, joinKey{c.Args[1], c.Args[0], c.Name == algebra.NotDistinct})
		default:
			residual = append(residual, c)
		}
	}
	return keys, residual
}

// gives reports whether expr reads columns, and only those of e.
func (e *Estimate) gives(expr *algebra.Expr) bool {
	reads, foreign := false, false
	expr.Walk(func(expr *algebra.Expr) {
		if expr.Kind == algebra.KindColumn {
			_, ok := e.column(expr.Col)
			reads, foreign = true, foreign || !ok
		}
	})
	return reads && !foreign
}

// keySelectivity is the share of pairs of rows whose keys are equal.
func keySelectivity(keys []joinKey, l, r *Estimate) float64 {
	type pair struct{ left, right *origin }
	var pairs []pair
	var domains []float64
	inRange, largest := 1.0, 0.0
	for _, k := range keys {
		a, b := l.value(k.left), r.value(k.right)
		_, aShare := a.bounds.overlap(b.bounds)
		_, bShare := b.bounds.overlap(a.bounds)
		// Filters on the two sides are taken to be independent, so the domain counts and not what is left of it.
		domain := max(1, a.domain*aShare, b.domain*bShare)
		if a.vague || b.vague {
			// People filter for values that occur on the other side.
			aShare, bShare, domain = 1, 1, max(min(a.domain, b.domain), min(a.distinct, b.distinct))
		}
		if k.nullSafe {
			// These joins come from subqueries, where one side's keys were drawn from the other's.
			aShare, bShare, domain = 1, 1, max(a.distinct, b.distinct)
		}
		inRange *= aShare * bShare
		for _, c := range []*origin{a.carrier, b.carrier} {
			if c != nil {
				largest = max(largest, c.stored)
			}
		}
		i := slices.Index(pairs, pair{a.carrier, b.carrier})
		if i < 0 || a.carrier == nil || b.carrier == nil {
			pairs, domains = append(pairs, pair{a.carrier, b.carrier}), append(domains, domain)
			continue
		}
		// A key of several columns is unique on one side, but nothing says on which.
		domains[i] = max(domains[i], domain, min(domains[i]*domain, math.Sqrt(a.carrier.stored*b.carrier.stored)))
	}
	combinations := 1.0
	for _, d := range domains {
		combinations *= d
	}
	if len(keys) > 0 && keys[0].nullSafe {
		combinations = min(combinations, max(l.Rows, r.Rows))
	} else if max(l.Rows, r.Rows) <= largest { // Neither side is a cross product.
		// People join on keys that do occur together, and there are no more of those than rows to hold them.
		combinations = min(combinations, largest)
	}
	return inRange / combinations
}

// ManyToMany reports whether one of a join's keys, taken alone, repeats often on both sides.
func ManyToMany(conds []*algebra.Expr, l, r *Estimate) bool {
	const often = 8
	keys, _ := joinKeys(conds, l, r)
	return slices.ContainsFunc(keys, func(k joinKey) bool {
		return l.Rows > often*l.value(k.left).distinct && r.Rows > often*r.value(k.right).distinct
	})
}

// Relevant returns how many rows DuckDB should take a received relation to have, so as to expect out rows of its
// join with other; or 0 if the true count will do. DuckDB supposes that every received key is one that other's table holds.
func Relevant(conds []*algebra.Expr, received, other *Estimate, out float64) float64 {
	keys, _ := joinKeys(conds, received, other)
	if len(keys) != 1 {
		return 0
	}
	if rows := out / other.Rows * other.value(keys[0].right).stored; rows < received.Rows/2 {
		return rows
	}
	return 0
}

// Matching estimates the share of e's rows that match one of a set of distinct keys.
func (e *Estimate) Matching(conds []*algebra.Expr, keys *Estimate) float64 {
	pairs, _ := joinKeys(conds, e, keys)
	return keys.Rows * keySelectivity(pairs, e, keys)
}

// BucketsPerKey sizes a set of hashes: one in this many of the keys that are not in it will seem to be.
const BucketsPerKey = 64

// Hashes describes count distinct values spread evenly over a number of buckets.
func Hashes(col algebra.Col, count, buckets float64) *Estimate {
	return &Estimate{Rows: count, cols: []column{{id: col, distinct: count, domain: count, bounds: Range{0, buckets, true}}}}
}

// WithFalseMatches returns e, the rows of whole that match a set of keys, with those that only match their hashes.
func (e *Estimate) WithFalseMatches(whole *Estimate) *Estimate {
	return &Estimate{Rows: e.Rows + whole.Rows/BucketsPerKey, Key: mix(e.Key, BucketsPerKey), cols: e.cols}
}
