package preview

import (
	"cmp"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A Failure is a preview to which the samples gave too few rows.
type Failure struct {
	// Groups holds the samples that could be fetched again. There is at least one.
	Groups []*Group
	// Join is the join of as many of the groups as one site can make. It is the only group if there is only one.
	Join *Group

	composer     *Composer
	region       *region
	rows, wanted int
	tally        *tally
}

// A Group is what one fetch makes again: a sample, or several and their join. Samples that hold the same keys and
// are joined on them are always in one group, since fetching only one of those again would add no row.
type Group struct {
	// Share is the chance that its samples have their part of a true row.
	Share float64

	failure *Failure
	scans   []*algebra.Node
}

// A Chooser returns the group to fetch again, or nil to have the query run on the site.
type Chooser func(*Failure) (*Group, error)

// Bottleneck chooses the group that gave the fewest rows for what its tables could give.
func Bottleneck(f *Failure) (*Group, error) {
	if err := f.count(); err != nil {
		return nil, err
	}
	return slices.MaxFunc(f.Groups, func(a, b *Group) int { return cmp.Compare(f.tally.expected(a), f.tally.expected(b)) }), nil
}

// ByLineage chooses the [Bottleneck]. It adds the samples that are joined with it if their keys are too few for it
// to give enough rows, or so few that the site would take longer to find their matches than to make the join.
func ByLineage(f *Failure) (*Group, error) {
	g, err := Bottleneck(f)
	if err != nil {
		return nil, err
	}
	if !f.tally.firm || f.tally.expected(g) < leastRoom*f.needed() || g.work() > f.Join.work() {
		return f.Join, nil
	}
	return g, nil
}

// newFailure returns nil if there is nothing to fetch again.
func (c *Composer) newFailure(rows int) *Failure {
	scarce := slices.DeleteFunc(slices.Clone(c.shape.scans), func(scan *algebra.Node) bool { return !c.isSample(scan) })
	// The site makes a test on whole tables, so it is the rows under test that are worth fetching.
	underTest := func(scan *algebra.Node) (tests int) {
		for n, parent := scan, c.shape.parents[scan]; parent != nil; n, parent = parent, c.shape.parents[parent] {
			if parent.Join.Tests() && parent.In[1] == n {
				tests++
			}
		}
		return tests
	}
	scarcest := slices.MinFunc(scarce, func(a, b *algebra.Node) int {
		return cmp.Or(underTest(a)-underTest(b), cmp.Compare(c.samples.inputs[a].share, c.samples.inputs[b].share))
	})
	f := &Failure{composer: c, region: c.shape.region(scarcest), rows: rows, wanted: c.MinRows}
	if c.shape.most >= 0 {
		f.wanted = min(f.wanted, c.shape.most)
	}
	if rewrite.ReadsWorking(f.region.root) || c.KeepLocal && readsClient(f.region.root) {
		return nil
	}
	for _, scans := range connected(without(f.region.leaves, without(f.region.leaves, scarce)), f.sameKeys()) {
		g := &Group{Share: 1, failure: f, scans: scans}
		for _, scan := range scans {
			g.Share = min(g.Share, c.samples.inputs[scan].share)
			c.Cache.Touch(c.samples.inputs[scan].key) // It guides the fetch, so what is fetched must not evict it.
		}
		f.Groups = append(f.Groups, g)
	}
	f.Join = f.joinAround(scarcest)
	return f
}

func readsClient(root *algebra.Node) (found bool) {
	(&algebra.Query{Root: root}).Walk(func(n *algebra.Node) {
		found = found || n.Op == algebra.OpScan && n.Source.Site == algebra.Client || n.Is(algebra.Pinned)
	})
	return found
}

// hashedColumn returns the column whose hash chose the rows of a leaf's sample, if the query reads it.
func (c *Composer) hashedColumn(leaf *algebra.Node) (_ algebra.Col, ok bool) {
	if in, ok := c.samples.inputs[leaf]; ok && in.hashed >= 0 {
		if i := slices.Index(leaf.Fields, in.hashed); i >= 0 {
			return leaf.Cols[i], true
		}
	}
	return 0, false
}

// sameKeys returns the conditions that join two samples of one site on the columns that chose their rows.
func (f *Failure) sameKeys() []*algebra.Expr {
	chose := func(col algebra.Col) bool {
		hashed, ok := f.composer.hashedColumn(f.region.owner(col))
		return ok && hashed == col
	}
	return slices.DeleteFunc(slices.Clone(f.region.conds), func(cond *algebra.Expr) bool {
		a, b, ok := equated(cond)
		return !ok || !chose(a) || !chose(b) || f.region.owner(a).Source.Site != f.region.owner(b).Source.Site
	})
}

// joinAround returns the groups that are joined with scan's on its site, with the whole tables that link them.
func (f *Failure) joinAround(scan *algebra.Node) *Group {
	atSite := slices.DeleteFunc(slices.Clone(f.region.leaves), func(leaf *algebra.Node) bool {
		return !isRemote(leaf) || leaf.Source.Site != scan.Source.Site
	})
	sets := connected(atSite, f.region.conds)
	joined := &Group{Share: 1, failure: f, scans: sets[slices.IndexFunc(sets, func(set []*algebra.Node) bool { return slices.Contains(set, scan) })]}
	for i := 0; i < len(joined.scans); i++ {
		if rest := without(joined.scans, joined.scans[i:i+1]); !f.composer.isSample(joined.scans[i]) && len(connected(rest, f.region.conds)) == 1 {
			joined.scans, i = rest, -1
		}
	}
	for _, g := range f.Groups {
		if slices.Equal(g.scans, joined.scans) {
			return g
		}
		if slices.Contains(joined.scans, g.scans[0]) {
			joined.Share *= g.Share
		}
	}
	return joined
}

// recreate fetches the chosen group again, and then the join if that was not enough.
func (c *Composer) recreate(rows int) (*Preview, error) {
	f := c.newFailure(rows)
	if f == nil {
		return nil, nil
	}
	g, err := c.Choose(f)
	if g == nil || err != nil {
		return nil, err
	}
	preview, err := g.recreate(true)
	if preview != nil || err != nil || g == f.Join {
		return preview, err
	}
	f.tally.firm = false // The estimates have just proved wrong.
	return f.Join.recreate(true)
}
