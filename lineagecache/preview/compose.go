// Package preview composes the first rows of a query from cached pieces of remote tables, with no round trip.
//
// Each remote table is replaced by a piece: the whole table if it is small, else a sample. Where fewer rows of a
// table could mean a row that is not in the true result, as on the inner side of an outer join, only the whole will do.
//
// Filters and joins on samples can leave too few rows: a [Failure]. The composer then finds the sample that is the
// bottleneck, fetches it again under the present filters and join keys, and keeps those rows for the edits that follow.
// If no one sample would do, it fetches and keeps their join. If that is no use either, the caller runs the query itself.
package preview

import (
	"maps"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A Runner runs queries for a composer.
type Runner interface {
	// Bind makes rows readable on a site or the client, as the FROM item that it returns. It does not wait.
	Bind(at algebra.Site, rows *duck.Relation) (string, error)
	// Local runs SQL on the client.
	Local(sql string) (*duck.Relation, error)
	// Fetch runs SQL on a site. The lineage is nil if the rows may not be used again.
	Fetch(at algebra.Site, sql string) (*duck.Relation, *remote.Lineage, error)
	// TripBytes is what the link to a site brings in about the time of a round trip.
	TripBytes(at algebra.Site) float64
}

// A Preview is the first rows of a query.
type Preview struct {
	Rows *duck.Relation
	// Exact is false if its values or order come from a sample.
	Exact bool
	// Hits counts the cached pieces that it was built from.
	Hits int
}

// A Composer makes one preview.
type Composer struct {
	Query   *algebra.Query // normalized
	Names   []string
	MinRows int
	// Settings holds those of the connection that can change what a condition means.
	Settings string
	// KeepLocal forbids sending keys that depend on the client's own tables.
	KeepLocal bool
	Cache     *lineagecache.Cache
	Runner    Runner
	// Choose picks what to fetch again when there are too few rows.
	Choose Chooser

	shape   *shape
	samples view
	items   map[*duck.Relation]string
}

// A view says what stands in for a query's remote tables.
type view struct {
	inputs map[*algebra.Node]input // by scan
	passed []*algebra.Node         // the tests that every row of the inputs has passed already
}

// An input is the part of a piece that stands in for one scan.
type input struct {
	*piece
	table int // its index in the piece
	// whole says that no row is missing that the query could use.
	whole bool
}

// Compose returns nil if the cache cannot give the preview.
func (c *Composer) Compose() (*Preview, error) {
	c.shape, c.items = analyze(c.Query), map[*duck.Relation]string{}
	c.samples.inputs = map[*algebra.Node]input{}
	for _, scan := range c.shape.scans {
		if p := sampleOf(c.Cache, scan.Source, scan.Fields); p != nil {
			c.samples.inputs[scan] = input{piece: p, whole: p.share == 1}
		}
	}

	likely, others := c.keptViews()
	if preview, err := c.firstOf(likely); preview != nil || err != nil {
		return preview, err
	}
	preview, rows, err := c.attempt(c.samples)
	if preview == nil && err == nil {
		preview, err = c.firstOf(others)
	}
	if preview != nil || err != nil || rows < 0 {
		return preview, err
	}
	return c.recreate(rows)
}

func (c *Composer) firstOf(views []view) (*Preview, error) {
	for _, v := range views {
		if preview, _, err := c.attempt(v); preview != nil || err != nil {
			return preview, err
		}
	}
	return nil, nil
}

// attempt runs the query over a view. The preview is nil if it has too few rows, and rows is -1 if the view is not fit to try.
func (c *Composer) attempt(v view) (_ *Preview, rows int, err error) {
	preview, whole, pieces := &Preview{Exact: true}, true, map[*piece]bool{}
	for _, scan := range c.scansBelow(c.Query.Root, v) {
		in, ok := v.inputs[scan]
		if !ok || !in.whole && c.shape.roles[scan] == invents {
			return nil, -1, nil
		}
		whole, pieces[in.piece] = whole && in.whole, true
		preview.Exact = preview.Exact && (in.whole || c.shape.roles[scan] == thins)
	}
	preview.Rows, err = c.local(v, rewrite.Fragment{Root: algebra.Limit(c.Query.Root, c.MinRows), Cols: c.Query.Result, Names: c.Names})
	if err != nil {
		return nil, 0, err
	}
	if rows = length(preview.Rows); rows < c.MinRows && rows != c.shape.most && !whole {
		return nil, rows, nil
	}
	for p := range pieces {
		if p.key != (lineagecache.Key{}) {
			preview.Hits++
			c.Cache.Touch(p.key)
		}
	}
	return preview, rows, nil
}

func (c *Composer) isSample(scan *algebra.Node) bool { return !c.samples.inputs[scan].whole }

func length(rows *duck.Relation) int {
	count, _ := rows.Len()
	return int(count)
}

// scansBelow returns the remote scans that root reads, given the tests that a view has passed.
func (c *Composer) scansBelow(root *algebra.Node, v view) (scans []*algebra.Node) {
	q, originals := c.clone(root, v)
	q.Walk(func(n *algebra.Node) {
		if isRemote(n) {
			scans = append(scans, originals[n])
		}
	})
	return scans
}

// clone copies the query below root, less the tests that a view has passed, and returns the original of each node.
func (c *Composer) clone(root *algebra.Node, v view) (*algebra.Query, map[*algebra.Node]*algebra.Node) {
	originals := map[*algebra.Node]*algebra.Node{}
	return c.Query.Clone(root, func(n, clone *algebra.Node) {
		if originals[clone] = n; slices.Contains(v.passed, n) {
			*clone = algebra.Node{Op: algebra.OpFilter, In: clone.In[:1]}
		}
	}), originals
}

// local runs a fragment of the query over a view.
func (c *Composer) local(v view, f rewrite.Fragment) (_ *duck.Relation, err error) {
	q, originals := c.clone(f.Root, v)
	items := map[*algebra.Node]string{}
	// The tables of one piece meet again by its row numbers, so that no pair of their rows occurs twice.
	numbers := map[*algebra.Node]algebra.Col{}
	q.Walk(func(n *algebra.Node) {
		if in, ok := v.inputs[originals[n]]; ok && err == nil {
			for i, field := range n.Fields {
				n.Fields[i] = in.column(in.table, field)
			}
			if len(in.tables) > 1 {
				numbers[n] = q.NewColumn(algebra.Column{Type: "BIGINT"})
				n.Cols, n.Fields = append(n.Cols, numbers[n]), append(n.Fields, in.numberColumn())
			}
			items[n], err = c.bind(in.rows)
		}
		for i, in := range n.In {
			if right, ok := numbers[in]; ok && handsOn(n, i) {
				if left, ok := numbers[n]; ok {
					n.Conds = append(slices.Clip(n.Conds), algebra.Compare(algebra.Equal, algebra.Ref(left), algebra.Ref(right)))
				}
				numbers[n] = right
			}
		}
	})
	if err != nil {
		return nil, err
	}
	f.Root, f.Input = q.Root, func(n *algebra.Node) string { return items[n] }
	return c.Runner.Local(rewrite.SQL(q, f))
}

func (c *Composer) bind(rows *duck.Relation) (_ string, err error) {
	if c.items[rows] == "" {
		c.items[rows], err = c.Runner.Bind(algebra.Client, rows)
	}
	return c.items[rows], err
}

// with returns the samples' view, but with a re-created piece for the scans of its tables.
func (c *Composer) with(p *piece, scans []*algebra.Node, whole bool) view {
	v, r := view{inputs: maps.Clone(c.samples.inputs)}, c.shape.region(scans[0])
	for i, scan := range scans {
		v.inputs[scan] = input{p, i, whole}
	}
	for i, text := range r.describe(nil, r.tests) {
		if slices.Contains(p.passed, text) {
			v.passed = append(v.passed, r.tests[i])
		}
	}
	return v
}
