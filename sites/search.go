package sites

import (
	"errors"
	"slices"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// Options are the inputs of a search besides the query.
type Options struct {
	Placement Placement
	Model     cost.Model
	Estimator *cost.Estimator
	// Target is the site that needs the result.
	Target algebra.Site
	// KeepLocal forbids sending anything derived from the client's data, but for the result itself.
	KeepLocal bool
	// Version is the client's version() of DuckDB. If it is set, keys may travel as hashes, which only the same version is sure to share.
	Version string
	// FixedOrder makes the Cost placement choose only sites: the joins stay in the query's order and no reducer is tried.
	FixedOrder bool
	// Able, if set, reports whether a remote site can run an operator, whose inputs it must not look at,
	// or receive a transfer.
	Able func(algebra.Site, *algebra.Node) bool
}

// impossible is the work of what a site cannot do. Any plan without it is cheaper.
const impossible = 1e30

func (o *Options) penalty(site algebra.Site, n *algebra.Node) float64 {
	if o.Able != nil && site != algebra.Client && !o.Able(site, n) {
		return impossible
	}
	return 0
}

// A Tree is a query with a site for each operator and explicit transfers.
type Tree struct {
	Query   *algebra.Query
	Seconds float64 // estimated
}

// Search chooses how to run q, which must be normalized.
func Search(q *algebra.Query, o Options) (*Tree, error) {
	s := newSearch(q, o)
	best := s.run()
	if best == nil || o.Able != nil && best.work >= impossible {
		return nil, errors.New("no site can run it")
	}
	placed := *q
	placed.Root, placed.Speculative = best.node, q.Speculative || best.flags&speculative != 0
	return &Tree{Query: &placed, Seconds: best.total()}, nil
}

type search struct {
	Options
	q          *algebra.Query
	sites      []algebra.Site
	restricted flags // flags that make a plan less useful

	homes map[*algebra.Shared]*plan // a reader of each shared subquery, where it is computed
	memo  map[*algebra.Node]memoEntry
	reads map[*algebra.Node][]*algebra.Shared
}

// A memoEntry holds as long as the shared subqueries below the node stay where they were.
type memoEntry struct {
	options options
	homes   []*plan
}

func newSearch(q *algebra.Query, o Options) *search {
	s := &search{Options: o, q: q, sites: []algebra.Site{algebra.Client, o.Target}, restricted: stuck,
		homes: map[*algebra.Shared]*plan{}, memo: map[*algebra.Node]memoEntry{}, reads: map[*algebra.Node][]*algebra.Shared{}}
	if o.KeepLocal {
		s.restricted |= private
	}
	q.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpScan && n.Source.Site != algebra.Anywhere {
			s.sites = append(s.sites, n.Source.Site)
		}
	})
	slices.Sort(s.sites)
	s.sites = slices.Compact(s.sites)
	return s
}

// reorders reports whether the search may reorder joins.
func (s *search) reorders() bool { return s.Placement != Greedy && !s.FixedOrder }

// reduces reports whether it may add reducers.
func (s *search) reduces() bool { return s.Placement == Cost && !s.FixedOrder }

// options returns the best plans for n at each site where n itself can run. Its reader wants need,
// and will finish split if that is not nil. One node always has the same reader.
func (s *search) options(n *algebra.Node, need algebra.Set, split *rewrite.Split) options {
	var homes []*plan
	for _, shared := range s.sharedBelow(n) {
		homes = append(homes, s.homes[shared])
	}
	if m, ok := s.memo[n]; ok && slices.Equal(m.homes, homes) {
		return m.options
	}
	var o options
	switch {
	case len(n.In) == 0:
		o = s.leaf(n)
	case n.Op == algebra.OpFilter && n.In[0].Op == algebra.OpScan && !n.Is(algebra.Pinned):
		for _, p := range s.leaf(n.In[0]) {
			o = append(o, s.apply(n, s.Estimator.Of(n), p))
		}
	case s.reorders() && startsBlock(n):
		o = newBlock(s, n, need, split).options()
	default:
		o = s.operator(n, need)
	}
	s.memo[n] = memoEntry{o, homes}
	return o
}

func (s *search) sharedBelow(n *algebra.Node) []*algebra.Shared {
	below, ok := s.reads[n]
	if !ok {
		if n.Op == algebra.OpShared {
			below = append(below, n.Shared)
		}
		for _, in := range n.In {
			below = append(below, s.sharedBelow(in)...)
		}
		s.reads[n] = below
	}
	return below
}

func (s *search) leaf(n *algebra.Node) (o options) {
	est := s.Estimator.Of(n)
	if n.Op == algebra.OpShared {
		home := s.homes[n.Shared]
		reader := n.With()
		reader.Shared = home.node.Shared
		p := s.price(reader, home.site, est).build(reader)
		p.wait, p.flags = home.wait, home.flags&^(moved|arrived) // run adds the work, once
		p.keep = s.Model.Keep(est.Volume(est.Rows, n.Shared.Cols))
		return options{p}
	}
	for _, site := range s.sites {
		if n.Op == algebra.OpScan && n.Source.Site != algebra.Anywhere && n.Source.Site != site || site != algebra.Client && n.Is(algebra.Pinned) {
			continue
		}
		p := s.price(n, site, est).build(n)
		switch {
		case n.Op == algebra.OpWorking:
			p.flags |= stuck
		case n.Op == algebra.OpScan && n.Source.Site == algebra.Client, n.Is(algebra.Pinned):
			p.flags |= private
		}
		o = append(o, p)
	}
	return o
}

// operator tries n at each site, with each input computed there or sent there.
func (s *search) operator(n *algebra.Node, need algebra.Set) (o options) {
	var split *rewrite.Split
	if n.Op == algebra.OpAggregate && s.reduces() && startsBlock(n.In[0]) {
		split = s.split(n)
	}
	inputs := make([]options, len(n.In))
	for i, in := range n.In {
		c := cargo{cols: n.Needs(i, need)}
		if s.reduces() && (n.Clause == "INTERSECT" || n.Clause == "EXCEPT") {
			c.dedupe()
			split = c.split
		}
		inputs[i] = s.spread(s.options(in, c.cols, split), c, split)
	}
	est := s.Estimator.Of(n)
	pinned := n.Is(algebra.Pinned)
	for _, site := range s.sites {
		if pinned && site != algebra.Client {
			continue
		}
		for _, in := range s.combinations(inputs, site) {
			op := n
			if n.Op == algebra.OpAggregate && in[0].flags&partial != 0 {
				op = split.Final()
			}
			p := s.price(op, site, est, in...)
			p.flags, p.shrink, p.rows = p.flags&^partial, 1, est.Rows
			if pinned {
				p.flags |= private
			}
			if n.Op == algebra.OpRecursive && !rewrite.ReadsWorking(n) {
				p.flags &^= stuck
			}
			if s.wants(o, &p) {
				s.offer(&o, p.build(op, in...))
			}
		}
	}
	return s.obeyRule(n, need, o)
}

// split returns the two steps of an aggregate, if it has them and they are allowed.
func (s *search) split(n *algebra.Node) *rewrite.Split {
	if split := rewrite.SplitAggregate(s.q, n); split != nil && (!split.Fallible || !s.q.Careful) {
		return split
	}
	return nil
}

// spread returns o together with the ways to send its plans to other sites.
// A partial plan is not sent, since its reader does better to finish it first.
func (s *search) spread(o options, c cargo, split *rewrite.Split) options {
	all := slices.Clone(o)
	for _, p := range o {
		for _, to := range s.sites {
			if to != p.site && (p.flags&partial == 0 || split.Width() == 0) {
				s.ship(&all, p, to, c)
			}
		}
	}
	return all
}

// combinations returns the choices of one plan for each input at site that can be best:
// for each time that the operator might start, the least work that is ready by then.
func (s *search) combinations(inputs []options, site algebra.Site) (choices [][]*plan) {
	here := make([]options, len(inputs))
	for i, o := range inputs {
		here[i] = o.at(site)
	}
	if len(inputs) == 1 {
		for _, p := range here[0] {
			choices = append(choices, []*plan{p})
		}
		return choices
	}
	for _, limit := range slices.Concat(here...) {
		for _, banned := range []flags{0, s.restricted & private} {
			choice := make([]*plan, len(inputs))
			for i, o := range here {
				for _, p := range o {
					if p.wait <= limit.wait && p.flags&banned == 0 && (choice[i] == nil || p.work < choice[i].work) {
						choice[i] = p
					}
				}
			}
			if !slices.Contains(choice, nil) && !slices.ContainsFunc(choices, func(c []*plan) bool { return slices.Equal(c, choice) }) {
				choices = append(choices, choice)
			}
		}
	}
	return choices
}
