package preview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/rewrite"
)

// recreatedRows is how many times the rows of a preview are fetched again, so that tighter filters still find enough.
const recreatedRows = 10

// A Failure is a preview that has too few rows.
type Failure struct {
	Rows, Wanted int
	// Groups holds what could be fetched again.
	Groups []*Group
}

// A Group is a sample in a preview's lineage, or several that hold the same keys and are joined on them:
// fetching only one of those again would add no row.
type Group struct {
	// Share is how much of its tables it holds.
	Share float64

	composer *Composer
	scans    []*algebra.Node
}

// A Chooser returns the group to fetch again, or nil to give up.
type Chooser func(Failure) (*Group, error)

// ByLineage chooses the group that gave the fewest rows for what is needed: one that gave none,
// or else the one that holds the least of its tables. It gives up if that is unlikely to be enough.
func ByLineage(f Failure) (*Group, error) {
	var empty []*Group
	for _, g := range f.Groups {
		if len(f.Groups) > 1 && f.Rows == 0 {
			passing, err := g.Passing(1)
			if err != nil {
				return nil, err
			}
			if passing == 0 {
				empty = append(empty, g)
			}
		}
	}
	best := slices.MinFunc(f.Groups, func(a, b *Group) int { return cmp.Compare(a.Share, b.Share) })
	switch {
	case len(empty) > 1:
		return nil, nil
	case len(empty) == 1:
		best = empty[0]
	}
	// No rows shows only that about half a row was to be expected, or less.
	const margin = 1.2
	if expected := max(float64(f.Rows), 0.25) / best.Share; expected < margin*float64(f.Wanted) {
		return nil, nil
	}
	return best, nil
}

// Passing counts the rows of the group's scarcest piece that pass its own filter.
func (g *Group) Passing(atMost int) (int, error) {
	c := g.composer
	fewest := atMost
	for _, scan := range g.scans {
		filtered := scan
		if parent := c.shape.parents[scan]; parent != nil && parent.Op == algebra.OpFilter && !parent.Is(algebra.Volatile) {
			filtered = parent
		}
		q := c.over(filtered, c.pieces)
		rows, err := c.Runner.Local(rewrite.SQL(q, rewrite.Fragment{Root: algebra.Limit(q.Root, atMost)}))
		if err != nil {
			return 0, err
		}
		count, _ := rows.Len()
		fewest = min(fewest, int(count))
	}
	return fewest, nil
}

// groups returns the incomplete pieces, together where they were chosen by the same keys.
func (c *Composer) groups() (groups []*Group) {
	var conds []*algebra.Expr
	c.Query.Walk(func(n *algebra.Node) { conds = append(conds, n.Conds...) })
	classes := rewrite.Classes(c.Query, conds)
	hashedClass := func(scan *algebra.Node) int {
		i := slices.Index(scan.Fields, c.pieces[scan].hashed)
		return slices.IndexFunc(classes, func(class algebra.Set) bool { return i >= 0 && class.Has(scan.Cols[i]) })
	}
	for _, scan := range c.shape.scans {
		p := c.pieces[scan]
		if p.share == 1 {
			continue
		}
		i := slices.IndexFunc(groups, func(g *Group) bool {
			other := g.scans[0]
			together := p.chosenBy != nil && slices.Equal(p.chosenBy, c.pieces[other].chosenBy) ||
				hashedClass(scan) >= 0 && hashedClass(scan) == hashedClass(other)
			return together && c.shape.core(scan) == c.shape.core(other)
		})
		if i < 0 {
			i, groups = len(groups), append(groups, &Group{Share: 1, composer: c})
		}
		groups[i].scans, groups[i].Share = append(groups[i].scans, scan), min(groups[i].Share, p.share)
	}
	return groups
}

// recreate fetches the chosen group again, and keeps it if that makes the preview.
func (c *Composer) recreate(rows int) (*Preview, error) {
	for _, scan := range c.shape.scans {
		if c.pieces[scan].share < 1 && c.shape.roles[scan] != thins {
			return nil, nil // rows picked by the query's own conditions would be no fair sample to aggregate or sort
		}
	}
	g, err := c.Choose(Failure{Rows: rows, Wanted: c.MinRows, Groups: c.groups()})
	if g == nil || err != nil {
		return nil, err
	}
	preview, results, err := g.fetch(rows)
	if preview != nil {
		for i, r := range results {
			c.Cache.Add(r)
			c.pieces[g.scans[i]] = r.Value.(*piece)
		}
	}
	return preview, err
}

// fetch runs the joins around the group with its tables in place of their samples, and tries the preview with the rows that they gave.
func (g *Group) fetch(rows int) (*Preview, []lineagecache.Result, error) {
	c, start := g.composer, time.Now()
	core, limit := c.shape.core(g.scans[0]), recreatedRows*c.MinRows
	// The site has the whole tables too, so only the other samples' keys need to travel.
	samples := maps.Clone(c.pieces)
	maps.DeleteFunc(samples, func(scan *algebra.Node, p *piece) bool { return p.share == 1 || slices.Contains(g.scans, scan) })
	q := c.over(core, samples)
	cols := map[*algebra.Source][]algebra.Col{}
	q.Walk(func(n *algebra.Node) {
		if i := slices.IndexFunc(g.scans, func(scan *algebra.Node) bool { return scan.Source == n.Source }); i >= 0 {
			cols[n.Source] = widen(q, n, c.pieces[g.scans[i]].fields)
		}
	})
	q.Root, q.Result = algebra.Limit(q.Root, limit), nil
	for _, scan := range g.scans {
		q.Result = append(q.Result, cols[scan.Source]...)
	}
	joined, lineage, err := c.Runner.Fetch(q)
	if joined == nil || err != nil {
		return nil, nil, err
	}

	var parents []lineagecache.Key
	for _, p := range samples {
		parents = append(parents, p.key)
	}
	fetched, _ := joined.Len()
	item, pieces, column := c.Runner.Bind(joined), maps.Clone(c.pieces), 0
	var results []lineagecache.Result
	for _, scan := range g.scans {
		p := &piece{fields: c.pieces[scan].fields, hashed: -1, chosenBy: c.conditions(core), key: recreatedKey(scan.Source),
			share: min(0.99, g.Share*float64(fetched)/float64(max(1, rows)))}
		var names []string
		for range p.fields {
			names, column = append(names, fmt.Sprint("c", column)), column+1
		}
		// A join repeats rows, and each may be kept only as often as the table has it.
		if p.rows, err = c.Runner.Local("SELECT DISTINCT " + strings.Join(names, ", ") + " FROM " + item); err != nil {
			return nil, nil, err
		}
		pieces[scan] = p
		results = append(results, lineagecache.Result{Key: p.key, Label: "rows of " + scan.Source.Label + " where " + strings.Join(p.chosenBy, " AND "),
			Rows: p.rows, Sample: true, Sources: lineage, Parents: parents, Cost: time.Since(start), Value: p})
	}
	preview, _, err := c.attempt(pieces)
	return preview, results, err
}

// widen makes a scan give more fields, and returns their columns.
func widen(q *algebra.Query, scan *algebra.Node, fields []int) (cols []algebra.Col) {
	for _, f := range fields {
		if !slices.Contains(scan.Fields, f) {
			scan.Fields, scan.Cols = append(scan.Fields, f), append(scan.Cols, q.NewColumn(scan.Source.Columns[f]))
		}
		cols = append(cols, scan.Cols[slices.Index(scan.Fields, f)])
	}
	return cols
}
