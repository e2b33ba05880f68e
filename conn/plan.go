package conn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/rewrite"
	"github.com/hybridduck/hybridduck/sites"
)

// errCareful asks for the statement to be run again, by a plan that takes no chances with expressions that can fail.
var errCareful = errors.New("the plan evaluated an expression too early")

// Limits on the parse trees that a pool keeps for repeated queries.
const (
	maxParsed      = 64
	maxParsedBytes = 256 << 10
)

// poolPlanner is what a pool has learnt about its tables.
type poolPlanner struct {
	once      sync.Once
	summaries *summaries
	prober    *survey.Prober
	samples   *sampler
	observed  *lru.Cache[uint64, float64] // the rows that transfers turned out to have
	parsed    *lru.Cache[string, string]  // DuckDB's parse tree, by canonical SQL
	functions sync.Map                    // rewrite.Function by name, for those of extensions
}

func (p *poolPlanner) get() *poolPlanner {
	p.once.Do(func() {
		p.summaries, p.prober = newSummaries(), survey.NewProber()
		p.samples = newSampler(p.summaries)
		p.observed, _ = lru.New[uint64, float64](1 << 14) // These fail only for a size below 1.
		p.parsed, _ = lru.New[string, string](maxParsed)
	})
	return p
}

func (p *poolPlanner) close() { p.get().summaries.close() }

// runPlanner is what a statement has planned.
type runPlanner struct {
	executions []*execution
}

type publishedKey struct{}

// WithPublishedMethod makes the cost placement work as the published method does, for benchmarks to compare with:
// DuckDB's join order, no reducers, and a cost of the bytes moved plus perTransfer bytes for each transfer.
func WithPublishedMethod(ctx context.Context, perTransfer float64) context.Context {
	return context.WithValue(ctx, publishedKey{}, cost.Bytes{PerTransfer: perTransfer})
}

// planRead plans and runs a query.
func (r *run) planRead(q *read) (result, error) {
	e, err := r.plan(q, algebra.Client)
	if err != nil || r.dry {
		return result{}, err
	}
	return e.read()
}

// planDeliver plans and runs a query whose rows become input n on a site, or on the client if to is nil.
func (r *run) planDeliver(q *read, to *site, n int) error {
	e, err := r.plan(&read{SQL: q.SQL, Tables: q.Tables}, siteID(to))
	if err != nil || r.dry {
		return err
	}
	return e.deliver(n)
}

func siteID(s *site) algebra.Site {
	if s == nil {
		return algebra.Client
	}
	return algebra.Site(s.index + 1)
}

func (r *run) siteByID(id algebra.Site) *site {
	if id == algebra.Client {
		return nil
	}
	return r.pool.sites[id-1]
}

// plan readies a query to run, or declines it.
func (r *run) plan(q *read, target algebra.Site) (_ *execution, err error) {
	defer r.planning(q.SQL)(&err)
	for _, t := range q.Tables {
		r.pool.planner.get().summaries.request(r, t)
	}
	catalog := newPlanCatalog(r)
	query, err := catalog.parse(q.SQL)
	if err != nil {
		return nil, err
	}
	return r.place(q, query, catalog, target)
}

// planning accounts for the time until the function that it returns is called, which must be deferred.
func (r *run) planning(sql string) func(*error) {
	start, span := time.Now(), r.span.start(TracePlan, nil, sql)
	return func(err *error) {
		// Nothing has run yet, so a fault in the planner need cost only speed, and not the user's process.
		if fault := recover(); fault != nil {
			*err = declined(fmt.Sprint("the planner failed: ", fault))
		}
		r.stats.PlanTime += time.Since(start)
		span.end(TraceEnd{Err: *err})
	}
}

// place chooses the sites of a parsed query.
func (r *run) place(q *read, query *algebra.Query, catalog *planCatalog, target algebra.Site) (*execution, error) {
	planner := r.pool.planner.get()
	options := sites.Options{Placement: r.placement, Model: r.timeModel(), Target: target, Version: r.hashVersion(q.Tables), KeepLocal: !r.shareLocal}
	// A failure would abort the transaction, or the write that is to follow.
	query.Careful = r.careful || r.inTransaction() || q.Columns == nil || !rewrite.Rerunnable(query)
	if published, ok := r.ctx.Value(publishedKey{}).(cost.Bytes); ok && r.placement == sites.Cost {
		options.Model, options.FixedOrder = published, true
	}
	rewrite.Normalize(query)
	if r.placement == sites.Cost && !options.FixedOrder {
		rewrite.Thin(query)
	}
	summaries, err := catalog.summaries(query)
	if err != nil {
		return nil, err
	}
	stats, err := planner.prober.Measure(r.ctx, r.local(), query, summaries, r.newInput)
	if err != nil {
		return nil, err
	}
	estimator := cost.NewEstimator(stats, planner.observed.Get)
	rows := func(n *algebra.Node) float64 { return estimator.Of(n).Rows }
	switch {
	case r.placement == sites.Greedy || options.FixedOrder:
		if err := rewrite.OrderAsDuckDB(query, rows, r.optimizeStubs); err != nil {
			return nil, r.decline(err)
		}
	case r.placement == sites.Cost && rewrite.WidenDomains(query, rows):
		if stats, err = planner.prober.Measure(r.ctx, r.local(), query, summaries, r.newInput); err != nil {
			return nil, err
		}
	}
	e := &execution{run: r, query: query, stats: stats, options: options, names: q.Columns, tables: q.Tables}
	if err := e.search(); err != nil {
		return nil, r.decline(err)
	}
	r.planner.executions = append(r.planner.executions, e)
	return e, nil
}

// decline turns what kept the planner from a query into a refusal, unless the statement is over anyway.
func (r *run) decline(err error) error {
	if r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	return declined(err.Error())
}

// hashVersion is sites.Options.Version. It is empty if a table may be another engine's, which could not filter by DuckDB's hashes.
func (r *run) hashVersion(tables []*remoteTable) string {
	for _, t := range tables {
		if slices.ContainsFunc(r.catalogs[t.site.index].Databases, func(d remote.Database) bool { return d.Name == t.Database && d.ReadOnly }) {
			return ""
		}
	}
	return survey.Version()
}

func (r *run) timeModel() cost.Time {
	model := make(cost.Time, len(r.pool.sites))
	for i, s := range r.pool.sites {
		link := s.client.Link()
		model[i] = cost.Link{RoundTrip: link.RTT.Seconds(), Up: link.Up, Down: link.Down}
	}
	return model
}

// optimizeStubs implements rewrite.Optimizer.
func (r *run) optimizeStubs(query string, stubs []rewrite.Stub) (syntax string, err error) {
	err = r.side(true, func(c *duck.Conn) error {
		for i, stub := range stubs {
			columns := make([]duck.Column, stub.Columns)
			for k := range columns {
				columns[k].Type = "BIGINT"
			}
			c.SetInput(i, duck.NewRelation(duck.Options{Columns: columns, Estimate: estimate(stub.Rows)}))
		}
		rows, err := c.Ask(r.ctx, "EXPLAIN (SQL) "+query)
		if err == nil {
			syntax, err = syntaxOf(r.ctx, c, text(rows[0][1]))
		}
		return err
	})
	return syntax, err
}

func estimate(rows float64) int64 { return int64(min(rows, 1e15)) + 1 }
