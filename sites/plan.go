package sites

import (
	"slices"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A plan is one way to get an operator's rows at one site.
type plan struct {
	node *algebra.Node // with its site and inputs filled in
	site algebra.Site
	work float64 // summed over the whole tree
	wait float64 // latency along the longest chain of transfers
	// keep is what a shared subquery below will cost to hold if this plan is cut from its other readers.
	keep float64

	est  *cost.Estimate // of the rows before any early aggregation
	rows float64
	// shrink is the share of rows that early aggregation left, or 1.
	shrink float64
	flags  flags
}

type flags uint8

const (
	partial     flags = 1 << iota // holds partial aggregates in place of the columns that they consumed
	private                       // derives from the client's data
	stuck                         // reads a recursion's working table, so it cannot leave its site
	moved                         // contains a transfer
	arrived                       // has not been joined since it was sent
	speculative                   // may raise an error that the query as written would not
)

func (p *plan) total() float64 { return p.work + p.wait }

// beats reports whether p is at least as good as q for every possible reader.
func (p *plan) beats(q *plan, restricted flags) bool {
	// A reader may have to wait longer than either, so q gains from waiting less only up to the difference.
	return p.site == q.site && p.flags&partial == q.flags&partial && p.flags&restricted&^q.flags == 0 &&
		p.shrink <= q.shrink*1.25 && p.work+max(0, p.wait-q.wait) <= q.work*(1+1e-9)
}

// options holds the plans for one result that no other beats: System R's interesting orders, but for sites.
type options []*plan

func (s *search) wants(o options, p *plan) bool {
	return !slices.ContainsFunc(o, func(q *plan) bool { return q.beats(p, s.restricted) })
}

func (s *search) offer(o *options, p *plan) {
	if p != nil && s.wants(*o, p) {
		*o = append(slices.DeleteFunc(*o, func(q *plan) bool { return p.beats(q, s.restricted) }), p)
	}
}

func (o options) at(site algebra.Site) options {
	return slices.DeleteFunc(slices.Clone(o), func(p *plan) bool { return p.site != site })
}

// cheapest returns nil if there is no plan.
func (o options) cheapest() (best *plan) {
	for _, p := range o {
		if best == nil || p.total() < best.total() {
			best = p
		}
	}
	return best
}

// price returns the plan that runs n at site over inputs that are there, but without its node.
func (s *search) price(n *algebra.Node, site algebra.Site, est *cost.Estimate, in ...*plan) plan {
	p := plan{site: site, est: est, shrink: 1}
	if site != algebra.Client {
		p.wait = s.Model.Latency(site) // the request has to get there
	}
	rows := make([]float64, len(in))
	for i, child := range in {
		p.work, p.wait, p.flags, rows[i] = p.work+child.work, max(p.wait, child.wait), p.flags|child.flags, child.rows
		p.keep = max(p.keep, child.keep)
		if child.flags&partial != 0 && n.Op != algebra.OpAggregate {
			p.shrink *= child.shrink
		}
	}
	p.rows = max(1, est.Rows*p.shrink)
	p.work += s.Model.Compute(n, rows, p.rows) + s.penalty(site, n)
	drops := n.Op == algebra.OpFilter || n.Op == algebra.OpLimit || n.Op == algebra.OpAggregate
	if slices.ContainsFunc(in, func(child *plan) bool {
		return child.flags&arrived != 0 && (drops || s.reduces() && n.Join == algebra.Inner && p.rows < child.rows/2)
	}) {
		// If it is close, drop rows before they travel: there may be many more than estimated.
		p.work *= 1.01
	}
	if len(in) > 1 {
		p.flags &^= arrived
	}
	return p
}

// build completes a plan that price made.
func (p plan) build(n *algebra.Node, in ...*plan) *plan {
	p.node = n.With(make([]*algebra.Node, len(in))...)
	p.node.Site, p.node.Rows = p.site, p.rows
	for i, child := range in {
		p.node.In[i] = child.node
		if n.Join == algebra.Inner && child.node.Op == algebra.OpTransfer && in[1-i].node.Op != algebra.OpTransfer {
			if rows := cost.Relevant(n.Conds, child.est, in[1-i].est, p.est.Rows); rows > 0 {
				p.node.In[i] = child.node.With(child.node.In...)
				p.node.In[i].Relevant = rows
			}
		}
	}
	// DuckDB takes every column of a received relation to be unique, so it might start with a key that is far from it.
	p.node.Fixed = n.Join == algebra.Inner && p.flags&moved != 0 && cost.ManyToMany(n.Conds, in[0].est, in[1].est)
	return &p
}

// apply runs n at the site of its first input.
func (s *search) apply(n *algebra.Node, est *cost.Estimate, in ...*plan) *plan {
	return s.price(n, in[0].site, est, in...).build(n, in...)
}

// share makes p's rows available to several readers. The plan that it returns is that of any one reader.
func share(p *plan, name string, cols []algebra.Col) *plan {
	reader := *p
	reader.node = &algebra.Node{Op: algebra.OpShared, Cols: cols, Site: p.site, Rows: p.rows,
		Shared: &algebra.Shared{Name: name, Body: p.node, Cols: cols}}
	for i := range cols {
		reader.node.Fields = append(reader.node.Fields, i)
	}
	return &reader
}
