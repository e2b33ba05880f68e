package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/conn"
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
	trials   trials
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

// ComparePreviews previews each edit of generated queries under each strategy, and prints how they did.
func (s *Stage) ComparePreviews(ctx context.Context, setup PreviewSetup, out, progress io.Writer) error {
	setup.Timed = min(setup.Timed, setup.Sessions)
	run := &previewRun{PreviewSetup: setup, progress: progress, scores: make([]previewScore, len(setup.Strategies))}
	r := rand.New(rand.NewPCG(setup.Seed, setup.Seed))
	for range setup.Sessions {
		run.texts = append(run.texts, editingSession(r, setup.Edits)...)
	}
	if err := run.tryAll(ctx, *s); err != nil {
		return err
	}
	if err := run.timeAll(ctx, s); err != nil {
		return err
	}
	fmt.Fprintf(progress, "\r%50s\r", "")
	fmt.Fprintf(out, "%s at scale %g, %d MB of cache. The samples gave too few rows for %d of %d previews.\n",
		s.Workload.Name, s.Scale, setup.CacheSize/1e6, len(run.trials.quickest), len(run.texts))
	fmt.Fprintf(out, "Fetching one again could fix %d, in %d it mattered which, and in %d the driver fetches one alone. The first %d are timed.\n\n",
		run.trials.fixable, run.trials.mattered, run.trials.alone, setup.Timed*setup.Edits)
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%.1f\t%d\t%.2f\t\n", run.Strategies[i].Name,
			ratio(score.hits, run.trials.fixable), ratio(score.hitsThatMattered, run.trials.mattered),
			score.total.Milliseconds(), score.failing.Milliseconds(), score.local.Milliseconds(),
			quantile(score.times, 0.5)*1e3, score.trips, float64(score.bytes)/1e6)
	}
	fmt.Fprintln(table)
	return table.Flush()
}

// timeAll gives each strategy a client of its own. They take each session in turn, so that a slow spell of the machine falls on all alike.
func (run *previewRun) timeAll(ctx context.Context, s *Stage) (err error) {
	editors := make([]*editor, len(run.Strategies))
	for i := range editors {
		if editors[i], err = s.newEditor(ctx, run.CacheSize); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, editors[i].db.Close()) }()
	}
	for session := range run.Timed {
		fmt.Fprintf(run.progress, "\r%s: timing session %d/%d        ", s.Workload.Name, session+1, run.Timed)
		for turn := range editors {
			i := (session + turn) % len(editors)
			for edit := session * run.Edits; edit < (session+1)*run.Edits; edit++ {
				if err := run.time(ctx, editors[i], i, edit); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (run *previewRun) time(ctx context.Context, e *editor, strategy, edit int) error {
	choose := run.Strategies[strategy].choose
	if choose == nil {
		choose = run.trials.oracle(edit)
	}
	var stats hybridduck.Stats
	e.waited.Store(0)
	took, err := e.preview(hybridduck.WithStats(ctx, &stats), run.texts[edit], choose)
	score := &run.scores[strategy]
	score.total, score.local = score.total+took.Time, score.local+took.Time-time.Duration(e.waited.Load())
	score.bytes, score.trips, score.times = score.bytes+took.Bytes, score.trips+stats.RoundTrips, append(score.times, took.Time.Seconds())
	if _, failed := run.trials.quickest[edit]; failed {
		score.failing += took.Time
	}
	return err
}

// An editor is a client, and its tracer.
type editor struct {
	stage  *Stage
	db     *sql.DB
	waited atomic.Int64 // nanoseconds, for the site
}

// newEditor returns one whose samples have arrived.
func (s *Stage) newEditor(ctx context.Context, cacheSize int64) (e *editor, err error) {
	e = &editor{stage: s}
	if e.db, err = s.open(cacheSize, e); err != nil {
		return nil, err
	}
	for _, subject := range subjects {
		if _, err := fetch(ctx, e.db, subject.firstLook()); err != nil {
			return nil, errors.Join(err, e.db.Close())
		}
	}
	s.settle(ctx)
	return e, nil
}

func (e *editor) preview(ctx context.Context, text string, choose preview.Chooser) (Run, error) {
	took, err := e.stage.Time(conn.WithChooser(ctx, choose), e.db, "PREVIEW "+text)
	if err != nil {
		err = fmt.Errorf("%s: %w", text, err)
	}
	return took, err
}

type waitKey struct{}

func (e *editor) TraceStart(ctx context.Context, start hybridduck.TraceStart) context.Context {
	if start.Kind == hybridduck.TraceFragment && start.Progress != nil {
		return context.WithValue(ctx, waitKey{}, time.Now())
	}
	return ctx
}

func (e *editor) TraceEnd(ctx context.Context, _ hybridduck.TraceEnd) {
	if since, ok := ctx.Value(waitKey{}).(time.Time); ok {
		e.waited.Add(int64(time.Since(since)))
	}
}
