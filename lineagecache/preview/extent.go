package preview

import (
	"cmp"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// These count in previews' worth of rows. Beyond them, the bytes and the site's time cost more than the round trips saved.
const (
	// headroom is what a fetch aims for, so that tighter filters and more joins still find enough.
	headroom = 30
	// leastRoom is what it settles for if the rows are hard to find. It allows for a poor estimate.
	leastRoom = 2.5
	// mostRoom bounds it, rows that the present filters drop included.
	mostRoom = 60
)

const (
	// quickScan is the rows that a site reads in some 20 ms.
	quickScan = 1e6
	// slack is how much more of a table is looked at than should be needed.
	slack = 1.5
	// packing is about how many times smaller rows are on the link than in memory.
	packing = 6
	// freeText is the compressed width from which a string is taken to be prose, and not a label.
	freeText = 6
)

// An extent is how much of a group to fetch.
type extent struct {
	conds []*algebra.Expr // those of the region to fetch under
	limit int
	part  float64 // of the group's keys, which should be enough to look at
}

// extent also reports whether a fetch could be of use. The failure must have been counted.
func (g *Group) extent() (_ extent, useful bool) {
	f, t := g.failure, g.failure.tally
	expected, most := t.expected(g), g.mostRows()
	e := extent{conds: f.region.conds, limit: int(most), part: 1}
	switch {
	// Rows that the query's own conditions picked are no fair sample to aggregate or sort, unless they are all.
	case !g.thins() || most < 2*f.needed():
		return e, g.couldBeWhole() && expected < most/2
	case g == f.Join && expected < f.needed() && !g.couldBeWhole():
		return e, false
	case !t.firm:
		return e, true
	}
	aim := min(most, g.aim())
	plenty, rows, room := expected > slack*aim, min(aim, expected), most
	if !plenty {
		room /= 2 // The limit must not cut these short.
	}
	// The next edit may well change a filter's constant. Where there is room, fetch the rows for its other values too.
	for _, cond := range slices.Backward(f.region.conds) {
		if keeps := t.keeps[cond]; keeps > 0 && rows/keeps < room {
			e.conds, rows = without(e.conds, []*algebra.Expr{cond}), rows/keeps
		}
	}
	if plenty {
		e.limit, e.part = int(rows), slack*aim/expected
	}
	return e, true
}

func (g *Group) thins() bool { return g.failure.composer.shape.roles[g.scans[0]] == thins }

// couldBeWhole reports whether no sample would be left in the query, so that few rows would prove that there are no more.
func (g *Group) couldBeWhole() bool {
	c := g.failure.composer
	tests := slices.DeleteFunc(testsOf(g.failure.region.tests, g.scans), func(test *algebra.Node) bool { return !runsAt(test.In[1], g.scans[0].Source.Site) })
	return !slices.ContainsFunc(without(c.scansBelow(c.Query.Root, view{passed: tests}), g.scans), c.isSample)
}

// mostRows bounds a fetch by what the cache can spare and the link carries in a round trip.
func (g *Group) mostRows() float64 {
	c, width := g.failure.composer, 1.0
	for _, scan := range g.scans {
		width += rowBytes(c.worthFetching(scan), c.samples.inputs[scan].summary)
	}
	bytes, rows := min(sampleBudget*float64(c.Cache.Capacity()), packing*c.Runner.TripBytes(g.scans[0].Source.Site)), float64(c.MinRows)
	return max(2*leastRoom*rows, min(mostRoom*rows, bytes/width))
}

// worthFetching returns the fields that a scan reads, and those of its sample that the next edit may.
// It leaves out free text, which would take much of the link's time and the site's.
func (c *Composer) worthFetching(scan *algebra.Node) []int {
	p := c.samples.inputs[scan]
	return slices.DeleteFunc(slices.Clone(p.tables[0].fields), func(f int) bool {
		return p.summary != nil && p.summary.Columns[f].Width > freeText && !slices.Contains(scan.Fields, f)
	})
}

// aim returns how many of the region's rows to fetch: plenty, unless the site would have to scan long for them.
func (g *Group) aim() float64 {
	f := g.failure
	return max(leastRoom*f.needed(), min(headroom*f.needed(), f.tally.expected(g)*quickScan/g.lead().tableRows()))
}

// work estimates the rows that the site reads to make the group again: part of its scarcest tables, and all of the others.
func (g *Group) work() float64 {
	lead := g.lead().tableRows()
	return min(1, g.aim()/g.failure.tally.expected(g))*lead + g.tableRows() - lead
}

func (g *Group) tableRows() (rows float64) {
	for _, scan := range g.scans {
		rows += g.failure.composer.samples.inputs[scan].tableRows()
	}
	return rows
}

// lead returns the scarcest of the failure's groups that g holds.
func (g *Group) lead() *Group {
	held := slices.DeleteFunc(slices.Clone(g.failure.Groups), func(h *Group) bool { return !slices.Contains(g.scans, h.scans[0]) })
	return slices.MinFunc(held, func(a, b *Group) int { return cmp.Compare(a.Share, b.Share) })
}
