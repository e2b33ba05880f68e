package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/lineagecache/preview"
)

// A strategy is a way to choose what to fetch again when a preview has too few rows.
type strategy struct {
	name   string
	choose preview.Chooser
}

const oracle = "oracle"

var strategies = []strategy{
	{"lineage", preview.ByLineage},
	{"estimates", byEstimate},
	{"linear fit", byLinearFit},
	{"full replacement", func(preview.Failure) (*preview.Group, error) { return nil, nil }},
	{oracle, byTrial},
}

// byEstimate chooses the group of which DuckDB's optimizer expects the fewest rows. With no statistics, it takes a filter to keep a fifth.
func byEstimate(f preview.Failure) (*preview.Group, error) {
	expected := func(g *preview.Group) int {
		rows, filtered := g.Size()
		if filtered {
			rows /= 5
		}
		return int(rows)
	}
	return slices.MinFunc(f.Groups, func(a, b *preview.Group) int { return expected(a) - expected(b) }), nil
}

// byLinearFit runs the preview on growing parts of each group, and chooses the one whose line reaches highest at the whole table.
func byLinearFit(f preview.Failure) (best *preview.Group, err error) {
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
		if reach := xy / xx / g.Share; reach > most {
			best, most = g, reach
		}
	}
	return best, nil
}

func byTrial(f preview.Failure) (*preview.Group, error) {
	for _, g := range f.Groups {
		if ok, err := g.Suffices(); ok || err != nil {
			return g, err
		}
	}
	return nil, nil
}

// PreviewSetup describes an editing workload.
type PreviewSetup struct {
	Seed            uint64
	Sessions, Edits int
	CacheSize       int64
}

// A previewScore is how one strategy did.
type previewScore struct {
	hits         int
	total, local time.Duration
	bytes        int64
	times        []float64
}

// ComparePreviews previews each edit of generated queries under each strategy, and prints how they did.
func (s *Stage) ComparePreviews(ctx context.Context, setup PreviewSetup, out, progress io.Writer) error {
	r := rand.New(rand.NewPCG(setup.Seed, setup.Seed))
	var texts []string
	for range setup.Sessions {
		texts = append(texts, editingSession(r, setup.Edits)...)
	}
	scores := make([]previewScore, len(strategies))

	// First, untimed, every strategy meets the same failures and every group is tried.
	var failures, fixable, choices int
	judge := func(f preview.Failure) (*preview.Group, error) {
		var enough []*preview.Group
		for _, g := range f.Groups {
			if ok, err := g.Suffices(); err != nil {
				return nil, err
			} else if ok {
				enough = append(enough, g)
			}
		}
		if failures++; len(enough) == 0 {
			return nil, nil
		}
		if fixable++; len(enough) < len(f.Groups) {
			choices++
		}
		for i, st := range strategies {
			g, err := enough[0], error(nil)
			if st.name != oracle {
				g, err = st.choose(f)
			}
			if err != nil {
				return nil, err
			}
			if slices.Contains(enough, g) {
				scores[i].hits++
			}
		}
		return enough[0], nil
	}
	if err := s.previewAll(ctx, setup, texts, strategy{"hit ratios", judge}, &previewScore{}, progress); err != nil {
		return err
	}
	for i, st := range strategies {
		if err := s.previewAll(ctx, setup, texts, st, &scores[i], progress); err != nil {
			return err
		}
	}

	fmt.Fprintf(progress, "\r%50s\r", "")
	fmt.Fprintf(out, "%s at scale %g, %d previews, %d MB of cache: %d had too few rows, one fetch could fix %d, and in %d the choice mattered\n\n",
		s.Workload.Name, s.Scale, len(texts), setup.CacheSize/1e6, failures, fixable, choices)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "strategy\thit ratio\ttotal ms\tchoosing ms\tmedian ms\tMB\t")
	for i, score := range scores {
		fmt.Fprintf(table, "%s\t%.1f%%\t%d\t%d\t%.1f\t%.2f\t\n", strategies[i].name, 100*float64(score.hits)/float64(max(1, fixable)),
			score.total.Milliseconds(), score.local.Milliseconds(), quantile(score.times, 0.5)*1e3, float64(score.bytes)/1e6)
	}
	fmt.Fprintln(table)
	return table.Flush()
}

// previewAll runs the edits on a new client whose samples have arrived. What the oracle's trials take is not counted.
func (s *Stage) previewAll(ctx context.Context, setup PreviewSetup, texts []string, st strategy, score *previewScore, progress io.Writer) (err error) {
	db, err := s.open(setup.CacheSize)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	for _, subject := range subjects {
		if _, err := fetch(ctx, db, "PREVIEW SELECT "+subject.columns[0]+" FROM "+subject.table); err != nil {
			return err
		}
	}
	s.settle(ctx)

	var choosing time.Duration
	var trialBytes int64
	ctx = conn.WithChooser(ctx, func(f preview.Failure) (*preview.Group, error) {
		start, before := time.Now(), s.bytes()
		defer func() { choosing, trialBytes = time.Since(start), s.bytes()-before }()
		return st.choose(f)
	})
	for i, text := range texts {
		fmt.Fprintf(progress, "\r%s: %s %d/%d        ", s.Workload.Name, st.name, i+1, len(texts))
		choosing, trialBytes = 0, 0
		run, err := s.Time(ctx, db, "PREVIEW "+text)
		if err != nil {
			return fmt.Errorf("%s: %w", text, err)
		}
		if st.name == oracle {
			run.Time, run.Bytes, choosing = run.Time-choosing, run.Bytes-trialBytes, 0
		}
		score.total, score.local, score.bytes = score.total+run.Time, score.local+choosing, score.bytes+run.Bytes
		score.times = append(score.times, run.Time.Seconds())
	}
	return nil
}
