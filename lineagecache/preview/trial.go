package preview

import (
	"fmt"
	"maps"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// These let a benchmark build the choosers that ByLineage is compared with.

// Size returns the rows of the group's smallest piece, and whether the query filters any of its pieces.
func (g *Group) Size() (rows int64, filtered bool) {
	for i, scan := range g.scans {
		if n, _ := g.composer.pieces[scan].rows.Len(); i == 0 || n < rows {
			rows = n
		}
		parent := g.composer.shape.parents[scan]
		filtered = filtered || parent != nil && parent.Op == algebra.OpFilter
	}
	return rows, filtered
}

// RowsFrom counts the preview's rows when only a part of the group, above 0 and at most 1, is used.
func (g *Group) RowsFrom(part float64) (int, error) {
	c, scan := g.composer, g.scans[0]
	smaller, pieces := *c.pieces[scan], maps.Clone(c.pieces)
	size, _ := smaller.rows.Len()
	pieces[scan], c.items[&smaller] = &smaller, fmt.Sprintf("(FROM %s LIMIT %d)", c.items[c.pieces[scan]], int64(part*float64(size)))
	q := c.over(c.Query.Root, pieces)
	rows, err := c.Runner.Local(rewrite.SQL(q, rewrite.Fragment{Root: q.Root}))
	count, _ := rows.Len()
	return int(count), err
}

// Suffices fetches the group again, keeps nothing, and reports whether that gave enough rows.
func (g *Group) Suffices() (bool, error) {
	preview, _, err := g.fetch(1)
	return preview != nil, err
}
