package conn

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

// A run is one attempt at one statement. It opens at most one remote statement on each site, so all that it
// reads there is one snapshot.
type run struct {
	ctx        context.Context // ends with the run, unless that would abort the user's transaction
	conn       *Conn
	pool       *Pool
	settings   settings
	catalogs   []*mirror.Index // by site; nil for one that has never been reached
	placement  sites.Placement
	shareLocal bool
	dry        bool // EXPLAIN without ANALYZE: plan, and run nothing
	explaining bool
	careful    bool // the planner has asked for a second attempt
	asRelation bool // every result must be a relation
	given      *duck.Relation
	history    attempts
	span       *traceSpan
	planner    runPlanner
	cached     runCache

	userCtx    context.Context
	cancel     context.CancelFunc
	doubted    []*site        // their catalogs may lack a name of the statement
	writes     *object        // the remote target
	hybrid     bool           // not all that can fail runs on the user's connection
	ownTx      bool           // the run has opened a local transaction
	asPlanned  bool           // a read has run by the planner's SQL
	asWritten  bool           // a read has gone to its site as it is
	unchecked  bool           // requests name no catalog version
	mirroring  bool           // functions are bound only to make views or macros over them
	declined   string         // why the planner has refused
	blank      bool           // remote tables are scanned as if they were empty
	pathOnly   bool           // only the search path's catalogs matter
	out        *duck.Relation // the result, while it streams
	background sync.WaitGroup
	afterEnd   string // tidies the local connection if the statement has succeeded
	ended      bool

	mu         sync.Mutex // table functions and the planner's goroutines use the rest
	stats      Stats
	statements map[*site]*remote.Statement
	steps      []*step
	awaited    []*duck.Relation // the results asked for in the present round trip
	answered   bool             // that round trip is known to be over
	inputs     int
	atEnd      []func()
	touched    []*site        // whose tables or functions have been bound
	bound      []*remoteTable // the mirror tables among them

	fetching sync.Mutex
	fetched  map[fetchKey]*duck.Relation
}

// attempts is what a run inherits from the earlier runs of its statement.
type attempts struct {
	count     int
	refreshed bool // the doubted catalogs have been fetched again
	careful   bool
	asked     []*site // those that stale attempts have sent requests to
	plain     string  // why the statement must go by the plain scan
}

// A step is one request of a run.
type step struct {
	site *site
	SQL  string // empty for an upload
	own  bool   // the planner did not make it
	*remote.Step
}

func (c *Conn) newRun(ctx context.Context, history attempts) (*run, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	history.count++
	p := c.pool
	r := &run{ctx: ctx, userCtx: ctx, conn: c, pool: p, placement: p.options.Placement, shareLocal: p.options.ShareLocal, history: history, careful: history.careful}
	r.stats.Exact = true
	if placement, ok := ctx.Value(placementKey{}).(sites.Placement); ok {
		r.placement = placement
	}
	if len(p.sites) > 0 || len(p.instance.mirror.Names()) > 0 {
		if !c.aborted() {
			if err := c.settings.refresh(ctx, c.local, p.instance); err != nil {
				return nil, err
			}
		}
		r.catalogs = make([]*mirror.Index, len(p.sites))
		for i, s := range p.sites {
			if r.catalogs[i] = c.pinned(s); r.catalogs[i] == nil && s.mirrored.Load() != nil {
				var err error
				if r.catalogs[i], err = p.reach(ctx, s); err != nil {
					return nil, err
				}
			}
		}
	}
	r.settings, c.run = c.settings, r
	return r, nil
}

// leaveLocal readies the run for work that must be stopped when it ends.
func (r *run) leaveLocal() {
	r.hybrid = true
	if r.cancel == nil && !r.inTransaction() {
		r.ctx, r.cancel = context.WithCancel(r.ctx)
	}
}

func (r *run) local() *duck.Conn { return r.conn.local }

func (r *run) inTransaction() bool { return r.conn.tx != nil }

func (r *run) isUDF(name string) bool {
	_, udf := r.pool.instance.function(sqltext.Fold(name))
	return udf
}

func (r *run) newInput() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inputs++
	return r.inputs
}

// spawn runs f in a goroutine that the run waits for when it ends.
func (r *run) spawn(f func()) { r.background.Go(f) }

// onEnd runs f when the run ends, before it waits for its goroutines.
func (r *run) onEnd(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.atEnd = append(r.atEnd, f)
}

// route records the way that the statement takes. A plain scan of any part is what the user needs to hear of.
func (r *run) route(route Route, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if route > r.stats.Route {
		r.stats.Route, r.stats.Reason = route, reason
	}
}

// header describes the connection's state to a site.
func (r *run) header(s *site) remote.Header {
	h := remote.Header{Settings: r.settings.shared}
	x := r.catalogs[s.index]
	if x == nil {
		return h
	}
	h.CatalogVersion = x.Version
	var path []string
	for _, p := range r.settings.path {
		// The site refuses a path with a schema that has since been dropped.
		if _, ok := x.Lookup(mirror.Key{Kind: sqltext.Schema, Database: p.database, Schema: p.schema}); ok {
			path = append(path, duck.QuoteName(p.database)+"."+duck.QuoteName(p.schema))
		}
	}
	h.SearchPath = strings.Join(path, ",")
	return h
}

// issue adds a step to the site's statement, which it opens if need be.
func (r *run) issue(s *site, sql string, into *duck.Relation, send func(*remote.Statement) *remote.Step) (*step, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil, duck.ErrAbandoned
	}
	st := &step{site: s, SQL: sql}
	if r.dry {
		r.steps = append(r.steps, st)
		return st, nil
	}
	statement := r.statements[s]
	if statement == nil {
		h := r.header(s)
		if h.Write = r.writes != nil && r.writes.site == s; r.unchecked || r.racing() {
			h.CatalogVersion = 0
		}
		var err error
		if statement, err = r.conn.session(s).Start(r.ctx, h); err != nil {
			return nil, err
		}
		if r.statements == nil {
			r.statements = map[*site]*remote.Statement{}
		}
		r.statements[s] = statement
	}
	r.countTrip(into)
	st.Step = send(statement)
	r.span.follow(r, st)
	r.steps = append(r.steps, st)
	return st, nil
}

// countTrip counts a request as a new round trip if it follows an answer.
func (r *run) countTrip(into *duck.Relation) {
	for _, earlier := range r.awaited {
		rows, complete := earlier.Len()
		r.answered = r.answered || rows > 0 || complete
	}
	if r.answered || r.stats.RoundTrips == 0 {
		r.stats.RoundTrips++
		r.awaited, r.answered = nil, false
	}
	if into != nil {
		r.awaited = append(r.awaited, into)
	}
}

func remoteStep(st *step, err error) (*remote.Step, error) {
	if err != nil {
		return nil, err
	}
	return st.Step, nil
}

// upload makes rel the site's input n.
func (r *run) upload(s *site, n int, rel *duck.Relation) (*remote.Step, error) {
	digest := r.cacheUpload(s, n, rel)
	return remoteStep(r.issue(s, "", nil, func(st *remote.Statement) *remote.Step { return st.UploadHeld(n, rel, digest) }))
}

// keep runs q on the site, where its result becomes input n.
func (r *run) keep(s *site, n int, q remote.Query) (*remote.Step, error) {
	q = r.cacheKeep(s, n, q)
	return remoteStep(r.issue(s, q.SQL, nil, func(st *remote.Statement) *remote.Step { return st.Keep(n, q) }))
}

// query runs q on the site and brings its result here.
func (r *run) query(s *site, q remote.Query, into *duck.Relation) (*remote.Step, error) {
	return remoteStep(r.cachedQuery(s, q, into))
}

// ownQuery is query for a step that EXPLAIN must show beside the planner's.
func (r *run) ownQuery(s *site, q remote.Query, into *duck.Relation) (*remote.Step, error) {
	st, err := r.cachedQuery(s, q, into)
	if err == nil {
		st.own = true
	}
	return remoteStep(st, err)
}

// begin opens a local transaction for the statement, unless the user has, so that all its local parts share
// one snapshot and one clock, and fail together.
func (r *run) begin() error {
	if r.inTransaction() || r.ownTx {
		return nil
	}
	if err := r.exec(context.WithoutCancel(r.ctx), "BEGIN"); err != nil {
		return err
	}
	r.ownTx = true
	return r.claim()
}

// perform runs a statement and gives what the user asked for. It ends the run, or leaves that to the rows.
func (r *run) perform(req request) (result, error) {
	if req.preparing == nil {
		r.span = traceStatement(r.userCtx, r.pool.options.Tracer, req.SQL)
	}
	if r.asRelation, r.given = req.asRelation, req.given; r.given != nil {
		r.local().SetInput(r.newInput(), r.given)
	}
	res, err := r.dispatch(req)
	r.out = res.relation
	switch {
	case err != nil:
	case !req.wantRows:
		res, err = result{changed: res.changed}, r.discard(res)
	case res.relation != nil:
		if req.asRelation {
			_, err = res.relation.Columns(r.ctx)
		} else {
			res.rows, err = res.relation.Rows(r.userCtx, r.closeRows)
		}
		if _, complete := res.relation.Len(); err == nil && !complete {
			return res, nil
		}
	}
	if endErr := r.end(err); err == nil {
		err = endErr
	}
	if err != nil && res.rows != nil {
		_ = res.rows.Close() // The first error explains the second.
		res.rows = nil
	}
	return res, err
}

// discard lets a result that nobody reads run to its end, since it may yet fail.
func (r *run) discard(res result) error {
	if res.relation != nil {
		if reader, readErr := res.relation.NewReader(); readErr == nil {
			reader.Close()
		}
		return res.relation.Wait(r.ctx)
	}
	if res.rows != nil {
		return res.rows.Close()
	}
	return nil
}

// closeRows ends a run whose rows the user has closed, perhaps before their end.
func (r *run) closeRows() error {
	r.out.Finish(duck.ErrAbandoned)
	err := r.out.Wait(context.Background())
	if errors.Is(err, duck.ErrAbandoned) {
		err = r.userCtx.Err()
	}
	return r.end(err)
}

// end stops whatever the run still has going, and commits or rolls back its local transaction.
func (r *run) end(failure error) (err error) {
	r.mu.Lock()
	ended := r.ended
	r.ended = true
	r.mu.Unlock()
	if ended {
		return nil
	}
	if r.out != nil {
		r.out.Finish(errors.Join(duck.ErrAbandoned, failure))
	}
	for _, f := range r.atEnd {
		f()
	}
	for _, statement := range r.statements {
		statement.Close()
	}
	if r.cancel != nil {
		r.cancel()
	}
	r.background.Wait()
	if r.inputs > 0 {
		r.local().ClearInputs()
	}
	ctx := context.WithoutCancel(r.ctx)
	if r.afterEnd != "" && failure == nil {
		err = r.exec(ctx, r.afterEnd)
	}
	if r.ownTx && failure == nil {
		err = errors.Join(err, r.exec(ctx, "COMMIT"))
	} else if r.ownTx {
		err = r.exec(ctx, "ROLLBACK")
	}
	if r.inTransaction() {
		err = errors.Join(err, r.updateTransaction(ctx, failure))
	}
	if stats := statsFrom(r.ctx); stats != nil {
		r.countBytes()
		stats.add(r.stats)
	}
	r.span.endStatement(r, errors.Join(failure, err))
	r.conn.run = nil
	return err
}

// countBytes totals the steps, which must be over.
func (r *run) countBytes() {
	r.stats.BytesSent, r.stats.BytesReceived, r.stats.CacheHits = 0, 0, r.cached.pieces
	for _, st := range r.steps {
		if st.Step != nil {
			stats, _ := st.Wait(context.WithoutCancel(r.ctx)) // A step that failed has moved bytes too.
			if stats.Unchanged {
				r.stats.CacheHits++
			}
			r.stats.BytesSent += stats.Sent
			r.stats.BytesReceived += stats.Received
		}
	}
}
