package preview

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/lineagecache"
)

const (
	// keptPerTable is how many re-created pieces are filed under one table.
	keptPerTable = 4
	// keptTries bounds the pieces that are tried before the samples, and those after, since each try takes a few milliseconds.
	keptTries = 2
)

// keptKey is one of the places for re-created pieces whose first table is the given one.
func (c *Composer) keptKey(table *algebra.Source, slot int) lineagecache.Key {
	return tableKey(fmt.Sprint("preview rows ", slot, " ", c.Settings), table)
}

// keep stores a re-created piece in an empty place, or else in that of the oldest.
func (c *Composer) keep(first *algebra.Source, p *piece, r lineagecache.Result) {
	places := make([]lineagecache.Entry, keptPerTable)
	for slot := range places {
		key := c.keptKey(first, slot)
		places[slot], _ = c.Cache.Get(key)
		places[slot].Key = key
	}
	p.key = slices.MinFunc(places, func(a, b lineagecache.Entry) int { return a.Checked.Compare(b.Checked) }).Key
	r.Key, r.Value = p.key, p
	c.Cache.Add(r)
}

// A candidate is a re-created piece that has the columns of some of the query's scans.
type candidate struct {
	*piece
	scans []*algebra.Node
	// lacks counts the conditions that chose its rows and that the query does not have.
	lacks int
	// looser is set if the query has fewer conditions than the one for which the samples were too few.
	looser bool
}

// keptViews returns the views that read a re-created piece, best first. The likely ones were fetched for
// much the same conditions, so they have more of the right rows than the samples have.
func (c *Composer) keptViews() (likely, others []view) {
	var candidates []candidate
	for _, scan := range c.shape.scans {
		for slot := range keptPerTable {
			if found, ok := c.match(lookUp(c.Cache, c.keptKey(scan.Source, slot)), scan); ok {
				candidates = append(candidates, found)
			}
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(a.lacks-b.lacks, len(b.tables)-len(a.tables), b.fetched.Compare(a.fetched))
	})
	for _, k := range candidates {
		whole := k.lacks == 0 && k.complete
		// Rows that the query's own conditions picked are no fair sample to aggregate or sort.
		if !whole && c.shape.roles[k.scans[0]] != thins {
			continue
		}
		if k.lacks <= 1 && !k.looser && len(likely) < keptTries {
			likely = append(likely, c.with(k.piece, k.scans, whole))
		} else if len(others) < keptTries {
			others = append(others, c.with(k.piece, k.scans, whole))
		}
	}
	return likely, others
}

// match finds the scans that p can stand in for, of which first must be the first.
func (c *Composer) match(p *piece, first *algebra.Node) (_ candidate, ok bool) {
	if p == nil {
		return candidate{}, false
	}
	r, k := c.shape.region(first), candidate{piece: p}
	for _, t := range p.tables {
		i := slices.IndexFunc(r.leaves, func(leaf *algebra.Node) bool { return isRemote(leaf) && r.tableName(leaf) == t.name })
		if i < 0 || !t.covers(r.leaves[i].Fields) {
			return k, false
		}
		k.scans = append(k.scans, r.leaves[i])
	}
	conds := r.describe(r.conds, r.tests)
	k.lacks, k.looser = len(without(p.chosenBy, conds)), len(conds) < len(p.chosenBy)
	return k, k.scans[0] == first
}
