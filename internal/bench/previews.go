package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/lineagecache/preview"
)

// PreviewSetup describes an editing workload.
type PreviewSetup struct {
	Seed            uint64
	Sessions, Edits int
	// Timed is how many of the sessions each strategy is timed on. Hit ratios come from them all.
	Timed      int
	CacheSize  int64
	Strategies []Strategy
}

// A previewRun is one comparison of strategies.
type previewRun struct {
	PreviewSetup
	texts    []string
	progress io.Writer

	// The trials find these. A failure is an edit to which the samples give too few rows, which no strategy changes.
	failures map[int]int    // by edit: the quickest of the choices that were enough, or -1
	fixable  int            // some one sample is enough to fetch again
	mattered int            // and some other is not
	alone    int            // of those that are fixable, the driver fetches one sample alone
	scores   []previewScore // by strategy
}

// A previewScore is how one strategy did.
type previewScore struct {
	hits, hitsThatMattered int
	trips                  int
	total, failing, local  time.Duration
	bytes                  int64
	times                  []float64
}

// choices lists all that a strategy can choose.
func choices(f *preview.Failure) []*preview.Group {
	if slices.Contains(f.Groups, f.Join) {
		return f.Groups
	}
	return append(slices.Clip(f.Groups), f.Join)
}

// ComparePreviews previews each edit of generated queries under each strategy, and prints how they did.
func (s *Stage) ComparePreviews(ctx context.Context, setup PreviewSetup, out, progress io.Writer) error {
	run := &previewRun{PreviewSetup: setup, progress: progress, failures: map[int]int{}, scores: make([]previewScore, len(setup.Strategies))}
	r := rand.New(rand.NewPCG(setup.Seed, setup.Seed))
	for range setup.Sessions {
		run.texts = append(run.texts, editingSession(r, setup.Edits)...)
	}
	if err := run.tryAll(ctx, *s); err != nil {
		return err
	}
	previews := len(run.texts)
	run.texts = run.texts[:min(setup.Timed, setup.Sessions)*setup.Edits]
	for i, st := range setup.Strategies {
		if err := run.time(ctx, s, st, &run.scores[i]); err != nil {
			return err
		}
	}
	fmt.Fprintf(progress, "\r%50s\r", "")
	fmt.Fprintf(out, "%s at scale %g, %d MB of cache. The samples gave too few rows for %d of %d previews.\n",
		s.Workload.Name, s.Scale, setup.CacheSize/1e6, len(run.failures), previews)
	fmt.Fprintf(out, "Fetching one again could fix %d, in %d it mattered which, and in %d the driver fetches one alone. The first %d are timed.\n\n",
		run.fixable, run.mattered, run.alone, len(run.texts))
	return run.print(out)
}

func (run *previewRun) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "strategy\thit ratio\twhere it mattered\ttotal ms\ton failures\tlocal ms\tmedian ms\tround trips\tMB\t")
	for i, score := range run.scores {
		ratio := func(hits, of int) string {
			if !run.Strategies[i].picks || of == 0 {
				return "-"
			}
			return fmt.Sprintf("%.1f%%", 100*float64(hits)/float64(of))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%.1f\t%d\t%.2f\t\n", run.Strategies[i].Name, ratio(score.hits, run.fixable), ratio(score.hitsThatMattered, run.mattered),
			score.total.Milliseconds(), score.failing.Milliseconds(), score.local.Milliseconds(), quantile(score.times, 0.5)*1e3, score.trips, float64(score.bytes)/1e6)
	}
	fmt.Fprintln(table)
	return table.Flush()
}

var errTried = errors.New("the preview was only a trial")

// tryAll fetches every choice of every failure, on a client of its own with no delay on the link, and keeps nothing.
func (run *previewRun) tryAll(ctx context.Context, s Stage) (err error) {
	profile := s.Link
	s.Link = link.Profile{}
	if s.link, err = link.Start(s.server.Addr(), s.Link); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.link.Close()) }()
	return run.edit(ctx, &s, "trials", &siteWaits{}, func(edit int, f *preview.Failure) (*preview.Group, error) {
		driver, err := preview.ByLineage(f) // This makes the counts, for which the first trial would otherwise pay.
		if err != nil {
			return nil, err
		}
		var enough []*preview.Group
		run.failures[edit] = -1
		quickest := math.Inf(1)
		for i, g := range choices(f) {
			up, down := s.link.Bytes()
			start := time.Now()
			if ok, err := g.Suffices(); err != nil {
				return nil, err
			} else if !ok {
				continue
			}
			upAfter, downAfter := s.link.Bytes()
			took := time.Since(start).Seconds() + sendingTime(upAfter-up, profile.Up) + sendingTime(downAfter-down, profile.Down)
			if enough = append(enough, g); took < quickest {
				run.failures[edit], quickest = i, took
			}
		}
		return nil, cmp.Or(run.judge(f, enough, driver), errTried)
	}, func(int, Run, hybridduck.Stats) {})
}

func sendingTime(bytes int64, bitsPerSecond float64) float64 {
	if bitsPerSecond == 0 {
		return 0
	}
	return 8 * float64(bytes) / bitsPerSecond
}

// judge counts a hit for each strategy whose choice is enough, provided that some single group is.
func (run *previewRun) judge(f *preview.Failure, enough []*preview.Group, driver *preview.Group) error {
	wrong := slices.DeleteFunc(slices.Clone(f.Groups), func(g *preview.Group) bool { return slices.Contains(enough, g) })
	if len(wrong) == len(f.Groups) {
		return nil
	}
	mattered := len(wrong) > 0
	if run.fixable++; mattered {
		run.mattered++
	}
	if slices.Contains(f.Groups, driver) {
		run.alone++
	}
	for i, st := range run.Strategies {
		if !st.picks {
			continue
		}
		g, err := st.choose(f)
		if err != nil {
			return err
		}
		if score := &run.scores[i]; slices.Contains(enough, g) {
			if score.hits++; mattered {
				score.hitsThatMattered++
			}
		}
	}
	return nil
}

// time runs the edits under one strategy. The oracle starts as cold as the rest, and pays for the one fetch that it chooses.
func (run *previewRun) time(ctx context.Context, s *Stage, st Strategy, score *previewScore) error {
	choose := func(edit int, f *preview.Failure) (*preview.Group, error) {
		if st.choose != nil {
			return st.choose(f)
		}
		all := choices(f)
		switch quickest, tried := run.failures[edit]; {
		case !tried || quickest >= len(all): // This client has lost a sample that the trials had.
			return f.Join, nil
		case quickest >= 0:
			return all[quickest], nil
		}
		return nil, nil
	}
	waits := &siteWaits{}
	return run.edit(ctx, s, st.Name, waits, choose, func(edit int, took Run, stats hybridduck.Stats) {
		score.total, score.local = score.total+took.Time, score.local+took.Time-time.Duration(waits.total.Swap(0))
		score.bytes, score.trips, score.times = score.bytes+took.Bytes, score.trips+stats.RoundTrips, append(score.times, took.Time.Seconds())
		if _, failed := run.failures[edit]; failed {
			score.failing += took.Time
		}
	})
}

// edit previews every text on a new client whose samples have arrived.
func (run *previewRun) edit(ctx context.Context, s *Stage, name string, waits *siteWaits,
	choose func(edit int, f *preview.Failure) (*preview.Group, error), done func(edit int, took Run, stats hybridduck.Stats)) (err error) {
	db, err := s.open(run.CacheSize, waits)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	for _, subject := range subjects {
		if _, err := fetch(ctx, db, subject.firstLook()); err != nil {
			return err
		}
	}
	s.settle(ctx)
	waits.total.Store(0)

	for i, text := range run.texts {
		fmt.Fprintf(run.progress, "\r%s: %s %d/%d        ", s.Workload.Name, name, i+1, len(run.texts))
		var stats hybridduck.Stats
		ctx := conn.WithChooser(hybridduck.WithStats(ctx, &stats), func(f *preview.Failure) (*preview.Group, error) { return choose(i, f) })
		took, err := s.Time(ctx, db, "PREVIEW "+text)
		if err != nil && !errors.Is(err, errTried) {
			return fmt.Errorf("%s: %w", text, err)
		}
		done(i, took, stats)
	}
	return nil
}

// siteWaits is a tracer that adds up the nanoseconds for which statements wait for the site.
type siteWaits struct{ total atomic.Int64 }

type waitKey struct{}

func (w *siteWaits) TraceStart(ctx context.Context, start hybridduck.TraceStart) context.Context {
	if start.Kind == hybridduck.TraceFragment && start.Progress != nil {
		return context.WithValue(ctx, waitKey{}, time.Now())
	}
	return ctx
}

func (w *siteWaits) TraceEnd(ctx context.Context, _ hybridduck.TraceEnd) {
	if since, ok := ctx.Value(waitKey{}).(time.Time); ok {
		w.total.Add(int64(time.Since(since)))
	}
}
