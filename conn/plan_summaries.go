package conn

import (
	"context"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/remote"
)

const (
	maxSummaries = 256 // each holds a sample of at most a few megabytes
	// summaryAge is how long a summary serves before a planned statement has it fetched again in the background.
	summaryAge = 5 * time.Minute
	// summaryDrift is the share of a table's rows that may change before its summary is no use.
	summaryDrift = 0.25
	// summaryPatience is how long a statement waits for a summary before it is planned without.
	summaryPatience = 2 * time.Second
	summaryTimeout  = time.Minute
)

// summaries holds the statistics and samples of a pool's tables, and fetches those of remote ones in the background.
type summaries struct {
	ctx      context.Context
	cancel   context.CancelFunc
	fetching sync.WaitGroup
	surveyed sync.Once // the client's tables

	mu      sync.Mutex
	entries *lru.Cache[summaryKey, *summaryEntry]
}

type summaryKey struct {
	site algebra.Site
	name string
}

// A summaryEntry's fields are guarded by summaries.mu.
type summaryEntry struct {
	columns []algebra.Column
	version uint64  // of the catalog in which the columns were last seen
	rows    float64 // as the catalog or a count gave them
	changed float64 // rows that this pool has written since

	summary *survey.Summary // nil until the first fetch succeeds
	asked   time.Time
	done    chan struct{} // closed when the latest fetch has ended
}

func newSummaries() *summaries {
	s := &summaries{}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.entries, _ = lru.New[summaryKey, *summaryEntry](maxSummaries) // It fails only for a size below 1.
	return s
}

func (s *summaries) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.fetching.Wait()
}

// spawn runs f in the background, unless the pool is closing.
func (s *summaries) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.fetching.Go(f)
	}
}

func (e *summaryEntry) describes(source *algebra.Source) bool {
	return slices.Equal(e.columns, source.Columns) && max(source.Rows-e.rows, e.rows-source.Rows) <= e.rows*summaryDrift
}

// noteTables hears of the remote tables that a statement reads. Their samples are fetched once it has
// ended, so that the first statement to need a plan does not wait for them.
func (r *run) noteTables(tables []*remoteTable) {
	known := r.pool.planner.get().summaries
	for _, t := range tables {
		if !t.View && !known.entries.Contains(summaryKey{siteID(t.site), t.Qualified()}) {
			r.onEnd(func() {
				known.request(r, t)
				known.surveyLocal(r.pool)
			})
		}
	}
}

// noteWrite hears that a statement has changed rows of a remote table.
func (p *poolPlanner) noteWrite(at *site, table string, rows int64) {
	s, key := p.get().summaries, summaryKey{siteID(at), table}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, ok := s.entries.Peek(key); ok && e.summary != nil {
		// A few rows make no difference to a plan, however small the table was.
		if e.changed += float64(rows); e.changed > 1000+e.summary.Rows*summaryDrift {
			s.entries.Remove(key)
		}
	}
}

// expire has the summaries of tables fetched again when they are next used.
func (s *summaries) expire(tables []*remoteTable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range tables {
		// An estimate can be wrong however fresh the summary is, so do not ask again and again.
		if e, ok := s.entries.Peek(summaryKey{siteID(t.site), t.Qualified()}); ok && time.Since(e.asked) > summaryAge/10 {
			e.asked = time.Time{}
		}
	}
}

// request starts to fetch a table's summary, unless there is a good one or it is on its way.
func (s *summaries) request(r *run, t *remoteTable) *summaryEntry {
	if t.View {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key, source := summaryKey{siteID(t.site), t.Qualified()}, t.source()
	if t.rowid {
		source.Columns = source.Columns[:len(source.Columns)-1]
	}
	e, ok := s.entries.Get(key)
	if !ok || e.version != t.Version && (e.summary == nil || !e.describes(source)) {
		e = &summaryEntry{columns: source.Columns, rows: source.Rows}
		s.entries.Add(key, e)
	}
	if e.version = t.Version; time.Since(e.asked) < summaryAge || s.ctx.Err() != nil {
		return e
	}
	header, done := r.header(t.site), make(chan struct{})
	header.CatalogVersion = 0 // The summary's own SQL fails if a column has gone.
	e.asked, e.done = time.Now(), done
	s.fetching.Go(func() {
		defer close(done)
		_, _ = survey.Builtins() // Whoever needs them sees the error.
		summary, err := aside(s.ctx, t.site, header, func(ctx context.Context, statement *remote.Statement) (*survey.Summary, error) {
			return fetchSummary(ctx, statement, source)
		})
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			e.summary, e.changed = summary, 0
		}
	})
	return e
}

// await returns a table's summary, or nil if it cannot be had soon.
func (s *summaries) await(ctx context.Context, e *summaryEntry) *survey.Summary {
	if e == nil {
		return nil
	}
	s.mu.Lock()
	summary, done, asked := e.summary, e.done, e.asked
	s.mu.Unlock()
	if summary != nil || done == nil {
		return summary
	}
	select {
	case <-done:
	case <-time.After(summaryPatience - time.Since(asked)):
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return e.summary
}

// aside lends f a remote statement in a session of its own, so that it cannot disturb a user's transaction.
func aside[T any](ctx context.Context, s *site, header remote.Header, f func(context.Context, *remote.Statement) (T, error)) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, summaryTimeout)
	defer cancel()
	session := s.client.NewSession()
	defer session.Close()
	statement, err := session.Start(ctx, header)
	if err != nil {
		return value, err
	}
	defer statement.Close()
	return f(ctx, statement)
}

func fetchSummary(ctx context.Context, statement *remote.Statement, source *algebra.Source) (*survey.Summary, error) {
	stats, texts, sample := duck.NewRelation(duck.Options{}), duck.NewRelation(duck.Options{}), duck.NewRelation(duck.Options{})
	statement.Query(remote.Query{SQL: survey.SummarySQL(source)}, stats)
	statement.Query(remote.Query{SQL: survey.TextSQL(source)}, texts)
	statement.Query(remote.Query{SQL: survey.SampleSQL(source), Last: true}, sample)
	rows, err := stats.Values(ctx)
	if err != nil {
		return nil, err
	}
	summary := survey.ParseSummary(source, rows)
	if rows, err := texts.Values(ctx); err == nil {
		summary.MeasureText(source, rows)
	}
	if sample.Wait(ctx) == nil && survey.Matches(ctx, sample, source) {
		summary.Sample = sample
	}
	return summary, nil
}
