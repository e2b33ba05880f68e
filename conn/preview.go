package conn

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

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
	if q != nil && err == nil && len(q.Tables) > 0 && r.pool.cache != nil && !r.inTransaction() {
		p, err = r.compose(q)
	}
	if _, refused := errors.AsType[declinedError](err); err != nil && !refused {
		return result{}, err
	}
	if p != nil {
		r.route(RoutePlanned, "")
		r.stats.Exact, r.stats.CacheHits = p.Exact, r.stats.CacheHits+p.Pieces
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
			wanted[t] = n.Fields
		}
	})
	r.pool.planner.get().samples.want(r, wanted)

	choose, ok := r.ctx.Value(chooserKey{}).(preview.Chooser)
	if !ok && r.shareLocal { // Otherwise the samples' keys could not be sent.
		choose = preview.ByLineage
	}
	span := r.span.start(TraceCache, nil, q.SQL)
	defer func() { span.end(TraceEnd{Err: err, Hit: p != nil}) }()
	return (&preview.Composer{Query: query, Names: q.Columns, MinRows: r.pool.options.PreviewRows, Cache: r.pool.cache,
		Runner: previewRunner{r, q, catalog}, Choose: choose}).Compose()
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
	read    *read
	catalog *planCatalog
}

func (r previewRunner) Bind(rows *duck.Relation) string {
	n := r.newInput()
	r.local().SetInput(n, rows)
	return inputCall(n)
}

func (r previewRunner) Local(sql string) (*duck.Relation, error) {
	rows := duck.NewRelation(duck.Options{})
	return rows, r.runFragment(remote.Query{SQL: sql, Fragment: !repeats(r.read.Columns)}, rows)
}

func (r previewRunner) Fetch(query *algebra.Query) (*duck.Relation, []*remote.Lineage, error) {
	e, err := r.planFetch(query)
	if err != nil {
		return nil, nil, err
	}
	first := len(r.steps)
	if err := e.deliver(r.newInput()); err != nil {
		return nil, nil, err
	}
	var lineage []*remote.Lineage
	for _, st := range r.steps[first:] {
		if st.SQL != "" && st.Step != nil {
			stats, err := st.Wait(r.ctx)
			if err != nil {
				return nil, nil, err
			}
			lineage = append(lineage, stats.Lineage)
		}
	}
	if len(lineage) == 0 || slices.Contains(lineage, nil) {
		return nil, nil, nil
	}
	rows := e.started[e.plan.Result()].rows
	return rows, lineage, rows.Wait(r.ctx)
}

func (r previewRunner) planFetch(query *algebra.Query) (_ *execution, err error) {
	defer r.planning(r.read.SQL)(&err)
	return r.place(&read{Tables: r.read.Tables}, query, r.catalog, algebra.Client)
}
