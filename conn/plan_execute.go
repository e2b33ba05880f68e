package conn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/rewrite"
	"github.com/hybridduck/hybridduck/sites"
)

const (
	// misestimate is the factor by which a transfer's rows must exceed the estimate for the planner to think again.
	misestimate = 4
	maxReplans  = 2
)

// An execution plans one query and runs its fragments.
type execution struct {
	run     *run
	query   *algebra.Query
	stats   map[*algebra.Node]cost.ScanStats
	options sites.Options
	names   []string
	tables  []*remoteTable

	plan    *sites.Plan
	started map[*sites.Fragment]*startedFragment
	replans int
	closed  bool // a site has been told that no step follows
}

type startedFragment struct {
	rows *duck.Relation // nil if they stay on a site
	step *remote.Step   // nil if it needs no site
	took time.Duration  // on the client
}

func (e *execution) search() error {
	e.options.Estimator = cost.NewEstimator(e.stats, e.run.pool.planner.observed.Get)
	tree, err := sites.Search(e.query, e.options)
	if err != nil {
		return err
	}
	e.plan, e.started = tree.Cut(e.names, e.run.newInput), map[*sites.Fragment]*startedFragment{}
	return nil
}

// read runs the plan and gives its result to the user.
func (e *execution) read() (res result, err error) {
	r := e.run
	defer func() {
		if _, failed := errors.AsType[*duckdb.Error](err); failed && e.plan.Query.Speculative && r.ctx.Err() == nil {
			err = errCareful
		}
	}()
	last, err := e.prepare(true)
	if err != nil {
		return result{}, err
	}
	// An error that may be the plan's own has to come before the first row.
	whole := e.plan.Query.Speculative || last.Site == algebra.Client
	res.relation = duck.NewRelation(duck.Options{Once: !whole, Estimate: estimate(last.Rows)})
	if err = e.start(last, res.relation, true); err == nil && whole {
		err = res.relation.Wait(r.ctx)
	}
	return res, err
}

// deliver runs the plan, and makes its result input n at the plan's target.
func (e *execution) deliver(n int) error {
	last, err := e.prepare(false)
	if err != nil {
		return err
	}
	last.Input = n
	if err := e.start(last, duck.NewRelation(duck.Options{Estimate: estimate(last.Rows)}), false); err != nil {
		return err
	}
	return e.hand(last)
}

// prepare starts every fragment but the last, which it returns. If closing, no step follows the plan's own.
func (e *execution) prepare(closing bool) (*sites.Fragment, error) {
	e.run.onEnd(e.learn)
	e.run.onEnd(e.reportTransfers)
	for i := 0; i < len(e.plan.Fragments)-1; i++ {
		f := e.plan.Fragments[i]
		last := closing && !slices.ContainsFunc(e.plan.Fragments[i+1:], func(g *sites.Fragment) bool { return g.Site == f.Site })
		if err := e.start(f, duck.NewRelation(duck.Options{Estimate: estimate(f.Rows), Relevant: int64(math.Ceil(f.Relevant))}), last); err != nil {
			return nil, err
		}
		if e.tooLarge(f) {
			e.learn()
			e.replans, i = e.replans+1, -1
			if err := e.search(); err != nil {
				return nil, err
			}
		} else if err := e.hand(f); err != nil {
			return nil, err
		}
	}
	return e.plan.Result(), nil
}

// start runs a fragment of the client's to its end, or asks a site for one without waiting.
func (e *execution) start(f *sites.Fragment, into *duck.Relation, last bool) (err error) {
	r, s, started := e.run, e.run.siteByID(f.Site), &startedFragment{rows: into}
	e.started[f] = started
	// The quicker way to run a statement changes repeated column names.
	q := remote.Query{SQL: f.SQL, Last: last, Fragment: f != e.plan.Result() || !repeats(e.names)}
	switch {
	case s == nil:
		begun := time.Now()
		err = r.runFragment(q, into)
		started.took = time.Since(begun)
	case f.To == f.Site:
		started.rows = nil
		started.step, err = r.keep(s, f.Input, q)
	default:
		e.closed = e.closed || last
		started.step, err = r.query(s, q, into)
	}
	return err
}

// runFragment runs SQL on the client to its end.
func (r *run) runFragment(q remote.Query, into *duck.Relation) (err error) {
	span := r.span.start(TraceFragment, nil, q.SQL)
	if q.Fragment {
		err = r.local().RunFragment(r.ctx, q.SQL, into)
	} else {
		_, err = r.local().Run(r.ctx, q.SQL, nil, into)
	}
	rows, _ := into.Len()
	span.end(TraceEnd{Err: err, Rows: rows})
	return err
}

func repeats(names []string) bool {
	seen := map[string]bool{}
	for _, name := range names {
		seen[sqltext.Fold(name)] = true
	}
	return len(seen) < len(names)
}

// hand makes a started fragment's rows readable where they are wanted.
func (e *execution) hand(f *sites.Fragment) (err error) {
	switch started := e.started[f]; {
	case f.To == algebra.Client:
		e.run.local().SetInput(f.Input, started.rows)
	case f.Site == algebra.Client:
		started.step, err = e.run.upload(e.run.siteByID(f.To), f.Input, started.rows)
	}
	return err
}

// tooLarge reports whether an upload is so far beyond its estimate that planning again is better than sending it.
func (e *execution) tooLarge(f *sites.Fragment) bool {
	if f.Site != algebra.Client || f.To == algebra.Client || f.Key == 0 || e.options.Placement != sites.Cost || e.options.FixedOrder ||
		e.closed || e.replans >= maxReplans || !rewrite.Rerunnable(e.query) {
		return false
	}
	rows, _ := e.started[f].rows.Len()
	growth := float64(rows) / f.Rows
	extra := e.options.Model.Transfer(f.Site, f.To, cost.Volume{Values: float64(rows), Bytes: f.Bytes * growth})
	const worthwhile = 0.02 // seconds, above which another search costs little
	return growth > misestimate && extra > worthwhile+e.started[f].took.Seconds()
}

// learn remembers how many rows the finished transfers had.
func (e *execution) learn() {
	planner := &e.run.pool.planner
	for f, started := range e.started {
		if started.rows == nil || f.Key == 0 {
			continue
		}
		if rows, complete := started.rows.Len(); complete && started.rows.Wait(e.run.userCtx) == nil {
			planner.observed.Add(f.Key, float64(rows))
			if f.Site != algebra.Client && float64(rows) > misestimate*f.Rows+1000 {
				planner.summaries.expire(e.tables)
			}
		}
	}
}
