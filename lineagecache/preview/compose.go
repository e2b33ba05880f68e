// Package preview composes the first rows of a query from cached pieces of remote tables, with no round trip.
//
// Each remote table is replaced by a piece: the whole table if it is small, else a sample. Where fewer rows of a
// table could mean a row that is not in the true result, as on the inner side of an outer join, only the whole will do.
//
// Filters and joins on samples can leave too few rows. The composer then finds the one piece that is the bottleneck,
// fetches it again under the present filters and join keys, and keeps it for the edits that follow. If that
// is not enough, or not worth a try, it gives up, and the caller runs the query itself.
package preview

import (
	"fmt"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A Runner runs queries for a composer.
type Runner interface {
	// Bind makes rows readable on the client, as the FROM item that it returns.
	Bind(rows *duck.Relation) string
	// Local runs SQL on the client.
	Local(sql string) (*duck.Relation, error)
	// Fetch plans and runs a query that reads sites, and returns the lineage of all that it read there.
	Fetch(q *algebra.Query) (*duck.Relation, []*remote.Lineage, error)
}

// A Preview is the first rows of a query.
type Preview struct {
	Rows *duck.Relation
	// Exact is false if its values or order come from a sample.
	Exact  bool
	Pieces int
}

// A Composer makes one preview.
type Composer struct {
	Query   *algebra.Query // normalized
	Names   []string
	MinRows int
	Cache   *lineagecache.Cache
	Runner  Runner
	// Choose picks what to fetch again when there are too few rows. Nil means that nothing is.
	Choose Chooser

	shape  *shape
	pieces map[*algebra.Node]*piece // by scan
	items  map[*piece]string
}

// Compose returns nil if the cache cannot give the preview.
func (c *Composer) Compose() (*Preview, error) {
	c.shape, c.pieces, c.items = analyze(c.Query), map[*algebra.Node]*piece{}, map[*piece]string{}
	conds := c.conditions(c.Query.Root)
	for _, scan := range c.shape.scans {
		p := lookUp(c.Cache, sampleKey(scan.Source))
		whole := p.covers(scan.Fields) && p.share == 1
		// A piece fetched under conditions that all still apply has more of the right rows than a sample has.
		if again := lookUp(c.Cache, recreatedKey(scan.Source)); !whole && again.covers(scan.Fields) &&
			!slices.ContainsFunc(again.chosenBy, func(cond string) bool { return !slices.Contains(conds, cond) }) {
			p = again
		}
		if !p.covers(scan.Fields) || p.share < 1 && c.shape.roles[scan] == invents {
			return nil, nil
		}
		c.pieces[scan] = p
	}

	preview, rows, err := c.attempt(c.pieces)
	if err == nil && preview == nil && c.Choose != nil {
		preview, err = c.recreate(rows)
	}
	if preview != nil {
		for _, p := range c.pieces {
			c.Cache.Touch(p.key)
		}
	}
	return preview, err
}

// attempt runs the query over pieces. The preview is nil if it has too few rows.
func (c *Composer) attempt(pieces map[*algebra.Node]*piece) (_ *Preview, rows int, err error) {
	q := c.over(c.Query.Root, pieces)
	result, err := c.Runner.Local(rewrite.SQL(q, rewrite.Fragment{Root: algebra.Limit(q.Root, c.MinRows), Cols: q.Result, Names: c.Names}))
	if err != nil {
		return nil, 0, err
	}
	preview, whole := &Preview{Rows: result, Exact: true, Pieces: len(pieces)}, true
	for scan, p := range pieces {
		whole = whole && p.share == 1
		preview.Exact = preview.Exact && (p.share == 1 || c.shape.roles[scan] == thins)
	}
	count, _ := result.Len()
	if rows = int(count); rows < c.MinRows && rows != c.shape.most && !whole {
		return nil, rows, nil
	}
	return preview, rows, nil
}

// over returns a copy of the query below root in which the scans that have a piece read it.
func (c *Composer) over(root *algebra.Node, pieces map[*algebra.Node]*piece) *algebra.Query {
	return c.Query.Clone(root, func(scan, clone *algebra.Node) {
		if p := pieces[scan]; p != nil {
			if c.items[p] == "" {
				c.items[p] = c.Runner.Bind(p.rows)
			}
			clone.Source = p.source(scan.Source, c.items[p])
		}
	})
}

// conditions returns the filters and join conditions below root, as text that is the same in every statement.
func (c *Composer) conditions(root *algebra.Node) (conds []string) {
	names := map[algebra.Col]string{}
	(&algebra.Query{Root: root}).Walk(func(n *algebra.Node) {
		for i, f := range n.Fields {
			if n.Op == algebra.OpScan {
				names[n.Cols[i]] = fmt.Sprint(n.Source.SQL, ".", f)
			}
		}
		for _, cond := range n.Conds {
			conds = append(conds, cond.SQL(func(col algebra.Col) string { return names[col] }))
		}
	})
	return conds
}
