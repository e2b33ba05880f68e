package sites

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// maxRehomings bounds how often the query is planned again to try a shared subquery at another site.
const maxRehomings = 16

// run plans the query. A shared subquery is computed once, so its readers cannot each choose its site.
// Each starts where it is cheapest to make, and then moves if that makes the whole plan cheaper.
func (s *search) run() *plan {
	order, _ := s.q.SharedQueries()
	wishes := slices.Repeat([]algebra.Site{algebra.Anywhere}, len(order))
	readers := map[*plan]*plan{}
	best := s.planWith(order, wishes, readers)
	if s.Placement != Cost || best == nil {
		return best
	}
	tries := 0
	for i, shared := range order {
		s.planWith(order, wishes, readers)
		home := s.homes[shared].site
		for _, site := range s.sites {
			if site == home || tries >= maxRehomings {
				continue
			}
			tries++
			trial := slices.Clone(wishes)
			trial[i] = site
			if p := s.planWith(order, trial, readers); p != nil && p.total() < best.total() {
				best, wishes = p, trial
			}
		}
	}
	return best
}

// planWith plans the query with each shared subquery at the site wished for it.
// readers remembers the reader of each body, so that a body that stays keeps the plans above it.
func (s *search) planWith(order []*algebra.Shared, wishes []algebra.Site, readers map[*plan]*plan) *plan {
	work := 0.0
	for i, shared := range order {
		cols := algebra.SetOf(shared.Cols...)
		o := s.options(shared.Body, cols, nil)
		if wishes[i] != algebra.Anywhere {
			o = s.spread(o, cargo{cols: cols}, nil).at(wishes[i])
		}
		body := o.cheapest()
		if body == nil {
			return nil
		}
		if readers[body] == nil {
			readers[body] = share(body, shared.Name, shared.Cols)
		}
		s.homes[shared] = readers[body]
		work += body.work
	}

	cols := algebra.SetOf(s.q.Result...)
	var delivered options
	for _, p := range s.options(s.q.Root, cols, nil) {
		result := *p
		result.work += work
		if result.flags &^= private; p.site == s.Target {
			delivered = append(delivered, &result)
		} else {
			s.ship(&delivered, &result, s.Target, cargo{cols: cols})
		}
	}
	return delivered.cheapest()
}
