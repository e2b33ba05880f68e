package preview

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// These let a benchmark build the choosers that ByLineage is compared with.

// Size returns the rows of the group's smallest sample, and whether the query filters any of its samples.
func (g *Group) Size() (rows int, filtered bool) {
	f := g.failure
	for i, scan := range g.scans {
		if n := length(f.composer.samples.inputs[scan].rows); i == 0 || n < rows {
			rows = n
		}
		filtered = filtered || len(within(f.region.conds, []*algebra.Node{scan})) > 0
	}
	return rows, filtered
}

// RowsFrom counts the rows of the joins when only a part of the group, above 0 and at most 1, is used.
func (g *Group) RowsFrom(part float64) (int, error) {
	c, r, scan := g.failure.composer, g.failure.region, g.scans[0]
	leaves := slices.Clone(r.leaves)
	leaves[slices.Index(leaves, scan)] = algebra.Limit(scan, int(part*float64(length(c.samples.inputs[scan].rows))))
	rows, err := c.local(c.samples, rewrite.Fragment{Root: join(leaves, r.conds, r.tests)})
	if err != nil {
		return 0, err
	}
	return length(rows), nil
}

// Suffices fetches the group again, keeps nothing, and reports whether that gave the preview.
func (g *Group) Suffices() (bool, error) {
	preview, err := g.recreate(false)
	return preview != nil, err
}
