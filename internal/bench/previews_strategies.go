package bench

import (
	"slices"

	"github.com/hybridduck/hybridduck/lineagecache/preview"
)

// A Strategy is a way to choose what to fetch again when a preview has too few rows.
type Strategy struct {
	Name   string
	choose preview.Chooser // nil for the oracle, which repeats what its trials found
	// picks is set if its choice depends on the failure, so that it has a hit ratio.
	picks bool
}

// Strategies lists what can be compared. The first is the driver's.
var Strategies = []Strategy{
	{"lineage", preview.ByLineage, true},
	{"bottleneck", preview.Bottleneck, true},
	{"estimates", byEstimate, true},
	{"fit", byLinearFit, true},
	{"join", func(f *preview.Failure) (*preview.Group, error) { return f.Join, nil }, false},
	{"full", func(*preview.Failure) (*preview.Group, error) { return nil, nil }, false},
	{"oracle", nil, false},
}

// byEstimate chooses the group of which DuckDB's optimizer expects the fewest rows. With no statistics, it takes a filter to keep a fifth.
func byEstimate(f *preview.Failure) (*preview.Group, error) {
	expected := func(g *preview.Group) int {
		rows, filtered := g.Size()
		if filtered {
			rows /= 5
		}
		return rows
	}
	return slices.MinFunc(f.Groups, func(a, b *preview.Group) int { return expected(a) - expected(b) }), nil
}

// byLinearFit runs the joins on growing parts of each group, and chooses the one whose line reaches highest at the
// whole table. If no line rises, it chooses the least sampled.
func byLinearFit(f *preview.Failure) (best *preview.Group, err error) {
	most := -1.0
	for _, g := range f.Groups {
		var xy, xx float64
		for _, part := range []float64{0.25, 0.5, 0.75, 1} {
			rows, err := g.RowsFrom(part)
			if err != nil {
				return nil, err
			}
			xy, xx = xy+part*float64(rows), xx+part*part
		}
		if reach := xy / xx / g.Share; reach > most || reach == most && g.Share < best.Share {
			best, most = g, reach
		}
	}
	return best, nil
}
