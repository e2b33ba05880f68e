package sites

import (
	"github.com/hybridduck/hybridduck/internal/algebra"
)

// obeyRule keeps the plan for n that a placement other than Cost asks for, if that one is possible.
// Only Greedy looks at n.
func (s *search) obeyRule(n *algebra.Node, need algebra.Set, o options) options {
	if s.Placement == Cost {
		return o
	}
	site := algebra.Client
	switch s.Placement {
	case Greedy:
		site = s.siteOfLargestInput(n, need)
	case Remote:
		site = s.largestSite()
	}
	p := o.at(site).cheapest()
	// The client can run anything, but a recursion has to stay wherever its reader turns out to be.
	if p == nil || p.flags&stuck != 0 {
		return o
	}
	return options{p}
}

func (s *search) siteOfLargestInput(n *algebra.Node, need algebra.Set) (site algebra.Site) {
	largest := -1.0
	for i := range n.In {
		if p := s.memo[n.In[i]].options.cheapest(); p != nil {
			if bytes := p.est.Volume(p.rows, n.Needs(i, need).List()).Bytes; bytes > largest {
				site, largest = p.site, bytes
			}
		}
	}
	return site
}

// largestSite returns the remote site that holds the query's largest table.
func (s *search) largestSite() algebra.Site {
	site, largest := s.sites[len(s.sites)-1], -1.0
	s.q.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpScan && n.Source.Site > algebra.Client && s.Estimator.Of(n).Rows > largest {
			site, largest = n.Source.Site, s.Estimator.Of(n).Rows
		}
	})
	return site
}
