package sites

import (
	"cmp"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A cargo says what a transfer has to deliver, and how it may be made smaller.
type cargo struct {
	cols algebra.Set // of a plan that is not partial

	// If split is not nil, its first step may run before the transfer, grouped by groups.
	split  *rewrite.Split
	groups algebra.Set
	// inPlace is set if the reader takes the grouped rows as they are, with no second step.
	inPlace bool

	unordered bool
	reducers  []reducer
}

// dedupe allows for a reader that does not care how often a row occurs.
func (c *cargo) dedupe() {
	c.split, c.groups, c.inPlace, c.unordered = rewrite.Dedupe(c.cols), c.cols, true, true
}

// A reducer drops the rows that cannot match a relation that they are later joined with.
type reducer struct {
	keys  *plan           // the relation's distinct keys, at any site
	conds []*algebra.Expr // between the rows and the keys
	// hashed, if set, is the same reducer with short hashes in place of the keys.
	hashed *reducer
	source mask // the units that the relation is made of
}

// columns returns what a transfer of p carries.
func (c cargo) columns(p *plan) []algebra.Col {
	if p.flags&partial != 0 && c.split != nil {
		return c.groups.With(c.split.Results()...).List()
	}
	return c.cols.List()
}

// ship offers the ways to send p to another site: as it is, and with each reducer that pays.
func (s *search) ship(o *options, p *plan, to algebra.Site, c cargo) {
	if p.flags&stuck != 0 {
		return
	}
	best := s.load(o, p, to, c)
	if best == nil {
		return
	}
	// Taking the most selective first leaves the others little to gain, so few are paid for.
	type candidate struct {
		reducer
		kept float64
	}
	var candidates []candidate
	for _, r := range c.reducers {
		if kept := p.est.Matching(r.conds, r.keys.est); kept < worthTrying {
			candidates = append(candidates, candidate{r, kept})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.kept, b.kept) })
	var used mask // no unit's filter may be counted twice
	for _, r := range candidates {
		if used&r.source != 0 {
			continue
		}
		keys := s.send(r.keys, p.site, r.keys.node.Cols, true)
		hashed := false
		if keys != nil && r.hashed != nil {
			// The margin pays for the false matches, and for hashing the other side.
			if short := s.send(r.hashed.keys, p.site, r.hashed.keys.node.Cols, true); short != nil && keys.work-short.work > (best.work-p.work)/16 {
				keys, hashed = short, true
			}
		}
		if keys == nil || keys.work > best.work-p.work {
			continue
		}
		join := algebra.Join(algebra.Inner, nil, nil, r.conds)
		join.Why = "keeps the rows that can match"
		est := s.Estimator.Apply(join, p.est, r.keys.est)
		if hashed {
			join.Conds, est = r.hashed.conds, est.WithFalseMatches(p.est)
		}
		reduced := s.apply(join, est, p, keys)
		if shipped := s.load(o, reduced, to, c); shipped != nil && shipped.total() < best.total() {
			p, best, used = reduced, shipped, used|r.source
		}
	}
}

// load offers p sent as it is, and aggregated first. It returns the cheaper, or nil if p may not go.
func (s *search) load(o *options, p *plan, to algebra.Site, c cargo) *plan {
	best := s.send(p, to, c.columns(p), c.unordered)
	if best == nil {
		return nil
	}
	s.offer(o, best)
	if grouped := s.aggregateEarly(p, c); grouped != nil {
		if shipped := s.send(grouped, to, c.columns(grouped), true); shipped.work < best.work {
			s.offer(o, shipped)
			best = shipped
		}
	}
	return best
}

// aggregateEarly returns p with the first step of c.split on top, or nil if that is not possible.
func (s *search) aggregateEarly(p *plan, c cargo) *plan {
	if c.split == nil || c.groups.Empty() || p.flags&partial != 0 && c.split.Width() > 0 {
		return nil
	}
	groups := c.groups.List()
	if slices.ContainsFunc(algebra.Refs(groups), func(e *algebra.Expr) bool { return !s.q.Plain(e) }) {
		return nil
	}
	n := c.split.Partial(nil, groups)
	n.Why = "early, to send fewer rows"
	est := s.Estimator.Apply(n, p.est)
	if est.Rows > p.rows*worthTrying {
		return nil
	}
	grouped := s.apply(n, est, p)
	if !c.inPlace {
		grouped.flags |= partial
		grouped.shrink = est.Rows / p.est.Rows
	}
	if c.split.Fallible {
		grouped.flags |= speculative
	}
	return grouped
}

// send moves p to a site, through the client if need be. It returns nil if p may not go there.
func (s *search) send(p *plan, to algebra.Site, cols []algebra.Col, unordered bool) *plan {
	switch {
	case p.site == to:
		return p
	case p.flags&stuck != 0, to != algebra.Client && p.flags&private&s.restricted != 0:
		return nil
	case p.site != algebra.Client && to != algebra.Client:
		p = s.send(p, algebra.Client, cols, unordered)
	}
	volume := p.est.Volume(p.rows, cols)
	work := s.Model.Transfer(p.site, to, volume)
	if key, saved := p.est.SortKey(p.rows, cols); unordered && saved > minSortSaving {
		sort := &algebra.Node{Op: algebra.OpSort, Order: []algebra.SortKey{{Expr: algebra.Ref(key), Direction: "ASC NULLS LAST"}}, Why: "to compress better"}
		smaller := volume
		smaller.Bytes -= saved
		if less := s.Model.Transfer(p.site, to, smaller); less+s.Model.Compute(sort, []float64{p.rows}, p.rows) < work {
			sorted := s.apply(sort, p.est, p)
			sorted.rows, sorted.shrink, sorted.node.Rows = p.rows, p.shrink, p.rows
			p, volume, work = sorted, smaller, less
		}
	}
	out := *p
	out.site, out.work, out.wait, out.flags = to, p.work+work, p.wait+s.Model.Latency(max(p.site, to)), p.flags|moved|arrived
	out.work, out.keep = out.work+p.keep, 0
	out.node = &algebra.Node{Op: algebra.OpTransfer, In: []*algebra.Node{p.node}, Cols: cols, Site: to, Rows: p.rows, Bytes: volume.Bytes}
	out.work += s.penalty(to, out.node)
	if p.rows == p.est.Rows {
		out.node.Key = p.est.Key
	}
	return &out
}

// worthTrying is the largest share of its rows that a reducer may be expected to keep.
const worthTrying = 0.9

// minSortSaving is the fewest bytes that are worth one more operator.
const minSortSaving = 2000
