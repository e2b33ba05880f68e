package conn

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/lineagecache/preview"
	"github.com/hybridduck/hybridduck/remote"
)

const (
	// maxNeighbours is the most tables that a schema may have for a preview of one to have them all sampled.
	maxNeighbours = 12
	// A table's sample is fetched again no sooner than this many times as long as the last fetch took,
	// so a table that is written all the time cannot keep the link busy.
	restFactor = 20
	// failureRest is the pause after a sample could not be fetched or kept.
	failureRest = time.Minute
)

// A sampler fills the cache with samples of the tables that previews read, in the background.
type sampler struct {
	summaries *summaries // whose context and goroutines it shares

	mu      sync.Mutex
	queue   []sampleJob // full samples, which are fetched one at a time
	working bool
	rest    map[sampleStage]sampleRest
	widths  map[summaryKey]float64 // the bytes of a row, where they were far more than expected
	schemas map[summaryKey]bool    // whose tables have all been asked for
}

type sampleStage struct {
	summaryKey
	full bool
}

// A sampleRest is a time in which a sample is not fetched.
type sampleRest struct {
	until time.Time
	// paces is set if the rest only keeps writes from causing fetch after fetch, so that a new column need not wait for it.
	paces bool
}

type sampleJob struct {
	preview.Want
	site    *site
	header  remote.Header
	summary *summaryEntry
}

func newSampler(s *summaries) *sampler {
	return &sampler{summaries: s, rest: map[sampleStage]sampleRest{}, widths: map[summaryKey]float64{}, schemas: map[summaryKey]bool{}}
}

// want asks for samples that have the given fields of each table. The next edit
// is likely to join one more table, so it asks for those of a small schema too.
func (s *sampler) want(r *run, tables map[*remoteTable][]int) {
	for t, fields := range tables {
		s.ask(r, t, fields, true)
	}
	for t := range tables {
		s.mu.Lock()
		schema := summaryKey{siteID(t.site), t.Database + "\x00" + t.Schema}
		seen := s.schemas[schema]
		s.schemas[schema] = true
		s.mu.Unlock()
		if seen {
			continue
		}
		for _, name := range neighbours(r.catalogs[t.site.index].Catalog, t) {
			if other, ok := r.table(mirror.TableFunction, []string{t.Database, t.Schema, name}); ok {
				s.ask(r, other, nil, false)
			}
		}
	}
}

// neighbours names the tables of t's schema, if there are few.
func neighbours(catalog *remote.Catalog, t *remoteTable) (names []string) {
	for _, database := range catalog.Databases {
		for _, schema := range database.Schemas {
			for _, table := range schema.Tables {
				if database.Name == t.Database && schema.Name == t.Schema && len(schema.Tables) <= maxNeighbours && !table.View {
					names = append(names, table.Name)
				}
			}
		}
	}
	return names
}

func (s *sampler) ask(r *run, t *remoteTable, fields []int, urgent bool) {
	job := sampleJob{Want: preview.Want{Cache: r.pool.cache, Table: t.source(), Fields: fields},
		site: t.site, header: r.header(t.site), summary: s.summaries.request(r, t)}
	s.mu.Lock()
	defer s.mu.Unlock()
	job.RowBytes = s.widths[job.stage(true).summaryKey]
	if head := job.Head(); head != nil && urgent && s.claim(job.stage(false), head) {
		s.summaries.spawn(func() { s.fetch(job, head, false) })
	}
	if i := slices.IndexFunc(s.queue, func(j sampleJob) bool { return j.stage(true) == job.stage(true) }); i >= 0 && urgent {
		s.queue = slices.Insert(slices.Delete(s.queue, i, i+1), 0, job)
	} else if i < 0 {
		s.queue = append(s.queue, job)
	}
	if !s.working {
		s.working = true
		s.summaries.spawn(s.work)
	}
}

func (j sampleJob) stage(full bool) sampleStage {
	return sampleStage{summaryKey{j.Table.Site, j.Table.SQL}, full}
}

// claim reports whether a fetch may start, and if so keeps others from it. s.mu is held.
func (s *sampler) claim(stage sampleStage, request *preview.Request) bool {
	if rest := s.rest[stage]; time.Now().Before(rest.until) && (!rest.paces || !request.Widens) {
		return false
	}
	s.rest[stage] = sampleRest{until: time.Now().Add(failureRest)}
	return true
}

func (s *sampler) work() {
	for {
		s.mu.Lock()
		if s.working = len(s.queue) > 0 && s.summaries.ctx.Err() == nil; !s.working {
			s.mu.Unlock()
			return
		}
		job := s.queue[0]
		s.queue = s.queue[1:]
		s.mu.Unlock()

		if summary := s.summaries.await(s.summaries.ctx, job.summary); summary != nil {
			s.mu.Lock()
			job.RowBytes = s.widths[job.stage(true).summaryKey]
			request := job.Sample(summary)
			claimed := request != nil && s.claim(job.stage(true), request)
			s.mu.Unlock()
			if claimed {
				s.fetch(job, request, true)
			}
		}
	}
}

var errSampleTooLarge = errors.New("the sample is over its budget")

// download counts the rows against the cache's size while they arrive, and stops once there is no room for them.
func (j sampleJob) download(ctx context.Context, request *preview.Request, rows *duck.Relation) (remote.StepStats, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	fill, size := j.Cache.Start(ctx, lineagecache.Key{}, false), int64(0)
	admit := func(more int64) bool {
		if size += more; size > request.MaxBytes || !fill.Admit(more) {
			stop(errSampleTooLarge)
		}
		return ctx.Err() == nil
	}
	stats, err := aside(ctx, j.site, j.header, func(ctx context.Context, statement *remote.Statement) (remote.StepStats, error) {
		reuse := &remote.Reuse{Admit: admit, Done: func(remote.StepStats, *duck.Relation) { fill.Cancel() }}
		return statement.Query(remote.Query{SQL: request.SQL, Last: true, Fragment: true, Reuse: reuse}, rows).Wait(ctx)
	})
	return stats, cmp.Or(context.Cause(ctx), err)
}

func (s *sampler) fetch(job sampleJob, request *preview.Request, full bool) {
	start, rows := time.Now(), duck.NewRelation(duck.Options{})
	stats, err := job.download(s.summaries.ctx, request, rows)
	took, stage := time.Since(start), job.stage(full)
	s.mu.Lock()
	defer s.mu.Unlock()
	count, _ := rows.Len()
	switch width := float64(rows.Size()) / float64(max(1, count)); {
	case isStale(err):
		delete(s.rest, stage)
	case errors.Is(err, errSampleTooLarge) && width > 1.5*job.RowBytes:
		s.widths[stage.summaryKey] = max(width, s.widths[stage.summaryKey])
		delete(s.rest, stage)
	case err != nil:
	// A full sample may have overtaken the head.
	case !full && job.Head() == nil, request.Store(job.Cache, rows, stats.Lineage, took):
		if !full {
			took /= restFactor
		}
		s.rest[stage] = sampleRest{until: time.Now().Add(restFactor * took), paces: true}
	}
}
