package conn

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/lineagecache/preview"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/rewrite"
)

type chooserKey struct{}

// WithChooser makes previews use another way to choose what to fetch again, for benchmarks to compare with.
func WithChooser(ctx context.Context, choose preview.Chooser) context.Context {
	return context.WithValue(ctx, chooserKey{}, choose)
}

// preview runs PREVIEW <text>: from the cache if it can, and otherwise as the query with a limit.
func (r *run) preview(text string, args []driver.NamedValue) (result, error) {
	st := sqltext.Parse(text)
	b, err := st.Bind(args)
	if err != nil {
		return result{}, err
	}
	q, err := r.previewable(b)
	var p *preview.Preview
	if q != nil && err == nil && len(q.Tables) > 0 && r.pool.cache != nil && !r.inTransaction() && !r.careful {
		p, err = r.compose(q)
		if _, failed := errors.AsType[*duckdb.Error](err); failed && r.ctx.Err() == nil && !isStale(err) {
			return result{}, errCareful // Only the query itself can show whether the error is the user's.
		}
	}
	if _, refused := errors.AsType[declinedError](err); err != nil && !refused {
		return result{}, err
	}
	if p != nil {
		r.route(RoutePlanned, "")
		r.stats.Exact, r.cached.pieces = p.Exact, p.Hits
		return result{relation: p.Rows}, nil
	}

	list := "*"
	if q != nil && repeats(q.Columns) { // A subquery would rename them.
		var items []string
		for i, name := range q.Columns {
			items = append(items, fmt.Sprintf("#%d AS %s", i+1, duck.QuoteName(name)))
		}
		list = strings.Join(items, ", ")
	}
	b = b.Compose(sqltext.SQL("SELECT "+list+" FROM ("), b.All(), sqltext.SQL(fmt.Sprint(") LIMIT ", r.pool.options.PreviewRows)))
	return r.dispatch(request{Statement: b.Statement, args: b.Args, wantRows: true})
}

// previewable returns the canonical form of a query, or nil if it has none. A query that does not bind fails later.
func (r *run) previewable(b sqltext.Bound) (*read, error) {
	all, err := r.siteObjects(b.Statement)
	if err != nil || all.any(object.siteOnly) {
		return nil, err
	}
	r.leaveLocal()
	return r.canonical(b.Replace(r.standIns(b, all)...))
}

func (r *run) compose(q *read) (p *preview.Preview, err error) {
	catalog := newPlanCatalog(r)
	query, err := r.normalized(q, catalog)
	if err != nil {
		return nil, err
	}
	wanted := map[*remoteTable][]int{}
	query.Walk(func(n *algebra.Node) {
		if t := catalog.remote[n.Source]; t != nil && !t.View && !t.rowid {
			wanted[t] = append(wanted[t], n.Fields...)
		}
	})
	r.pool.planner.get().samples.want(r, wanted)

	choose, ok := r.ctx.Value(chooserKey{}).(preview.Chooser)
	if !ok {
		choose = preview.ByLineage
	}
	span := r.span.start(TraceCache, nil, q.SQL)
	defer func() { span.end(TraceEnd{Err: err, Hit: p != nil}) }()
	return (&preview.Composer{Query: query, Names: q.Columns, MinRows: r.pool.options.PreviewRows, Settings: fmt.Sprint(r.settings.shared),
		KeepLocal: !r.shareLocal, Cache: r.pool.cache, Runner: previewRunner{r, q}, Choose: choose}).Compose()
}

func (r *run) normalized(q *read, catalog *planCatalog) (query *algebra.Query, err error) {
	defer r.planning(q.SQL)(&err)
	if query, err = catalog.parse(q.SQL); err != nil {
		return nil, err
	}
	if !rewrite.Rerunnable(query) {
		return nil, declined("a volatile query cannot be tried more than once")
	}
	query.Careful = true
	rewrite.Normalize(query)
	return query, nil
}

// A previewRunner implements preview.Runner.
type previewRunner struct {
	*run
	read *read
}

func (r previewRunner) Bind(at algebra.Site, rows *duck.Relation) (_ string, err error) {
	n := r.newInput()
	if at == algebra.Client {
		r.local().SetInput(n, rows)
	} else {
		_, err = r.upload(r.siteByID(at), n, rows)
	}
	return inputCall(n), err
}

func (r previewRunner) Local(sql string) (*duck.Relation, error) {
	rows := duck.NewRelation(duck.Options{})
	return rows, r.runFragment(remote.Query{SQL: sql, Fragment: !repeats(r.read.Columns)}, rows)
}

// Fetch goes past the cache, in which the composer keeps the rows itself.
func (r previewRunner) Fetch(at algebra.Site, sql string) (*duck.Relation, *remote.Lineage, error) {
	r.noteQuery()
	rows := duck.NewRelation(duck.Options{})
	st, err := r.issue(r.siteByID(at), sql, rows, func(st *remote.Statement) *remote.Step {
		return st.Query(remote.Query{SQL: sql, Fragment: true}, rows)
	})
	if err != nil {
		return nil, nil, err
	}
	stats, err := st.Wait(r.ctx)
	return rows, stats.Lineage, err
}

func (r previewRunner) TripBytes(at algebra.Site) float64 {
	const unnoticed = 20 * time.Millisecond
	link := r.siteByID(at).client.Link()
	return link.Down * max(link.RTT, unnoticed).Seconds()
}
