package sites_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"testing"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/rowset"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/rewrite"
	"github.com/hybridduck/hybridduck/sites"
)

var (
	ctx = context.Background()
	wan = cost.Link{RoundTrip: 0.04, Up: 2.5e6, Down: 12.5e6}
	// On crawl every reducer pays, even for tiny tables.
	crawl = cost.Link{RoundTrip: 0.0001, Up: 50, Down: 50}
)

// A world is one DuckDB that stands in for every site, so plans run with no network.
type world struct {
	t         testing.TB
	conn      *duck.Conn
	siteOf    func(table string) algebra.Site
	summaries map[string]*survey.Summary
	inputs    int
	careful   bool
}

func newWorld(t testing.TB, dsn, setup string) *world {
	connector, err := duckdb.NewConnector(dsn, nil)
	require.NoError(t, err)
	raw, err := connector.Connect(ctx)
	require.NoError(t, err)
	conn, err := duck.Wrap(raw.(*duckdb.Conn))
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, conn.Close())
		require.NoError(t, connector.Close())
	})
	_, err = conn.ExecContext(ctx, setup, nil)
	require.NoError(t, err)
	return &world{t: t, conn: conn, summaries: map[string]*survey.Summary{}, siteOf: siteByPrefix}
}

// siteByPrefix puts tables whose names start with r_ on site 1 and with s_ on site 2.
func siteByPrefix(table string) algebra.Site {
	return algebra.Site(slices.Index([]string{"r_", "s_"}, table[:min(2, len(table))]) + 1)
}

func siteName(s algebra.Site) string { return []string{"client", "r", "s"}[s] }

func (w *world) values(query string, args ...any) [][]driver.Value {
	w.t.Helper()
	rows, err := w.conn.Values(ctx, query, args...)
	require.NoError(w.t, err, query)
	return rows
}

func (w *world) newInput() int {
	w.inputs++
	return w.inputs
}

func (w *world) Table(path []string) *algebra.Source {
	if len(path) < 3 {
		return nil
	}
	sources, err := survey.Tables(ctx, w.conn, [][]string{path})
	require.NoError(w.t, err)
	sources[0].Site = w.siteOf(sources[0].Label)
	return sources[0]
}

func (w *world) Remote(string, []string) *algebra.Source { return nil }

func (w *world) Function(name string) (rewrite.Function, error) {
	builtins, err := survey.Builtins()
	return builtins[name], err
}

func (w *world) Fold(call string) (value, typ string, err error) {
	row := w.values(fmt.Sprintf("SELECT %s::VARCHAR, typeof(%[1]s)", call))[0]
	return row[0].(string), row[1].(string), nil
}

func (w *world) parse(query string) (*algebra.Query, error) {
	w.t.Helper()
	w.values("SET enable_optimizer = false")
	canonical := w.values("EXPLAIN (SQL) " + query)[0][1]
	w.values("SET enable_optimizer = true")
	return rewrite.Parse(w.values(rewrite.SyntaxSQL(canonical.(string)))[0][0].(string), w)
}

// prepare returns the normalized query, with its tables dealt to their sites, and its measured statistics.
func (w *world) prepare(query string, placement sites.Placement) (*algebra.Query, map[*algebra.Node]cost.ScanStats) {
	w.t.Helper()
	q, err := w.parse(query)
	require.NoError(w.t, err, query)
	q.Careful = w.careful
	rewrite.Normalize(q)
	if placement == sites.Cost {
		rewrite.Thin(q)
		rewrite.WidenDomains(q, func(n *algebra.Node) float64 { return 1 })
	}
	summaries := map[*algebra.Source]*survey.Summary{}
	q.Walk(func(n *algebra.Node) {
		if s := n.Source; s != nil && s.Table {
			summaries[s] = w.summary(s)
		}
	})
	stats, err := survey.NewProber().Measure(ctx, w.conn, q, summaries, w.newInput)
	require.NoError(w.t, err)
	return q, stats
}

func (w *world) summary(s *algebra.Source) *survey.Summary {
	key := fmt.Sprint(s.SQL, s.Site)
	if w.summaries[key] == nil {
		summary := survey.ParseSummary(s, w.values(survey.SummarySQL(s)))
		summary.MeasureText(s, w.values(survey.TextSQL(s)))
		if s.Site != algebra.Client {
			summary.Sample = duck.NewRelation(duck.Options{})
			_, err := w.conn.Run(ctx, survey.SampleSQL(s), nil, summary.Sample)
			require.NoError(w.t, err)
		}
		w.summaries[key] = summary
	}
	return w.summaries[key]
}

func (w *world) plan(query string, o sites.Options) *sites.Plan {
	w.t.Helper()
	q, stats := w.prepare(query, o.Placement)
	o.Estimator, o.Version = cost.NewEstimator(stats, nil), survey.Version()
	tree, err := sites.Search(q, o)
	require.NoError(w.t, err)
	return tree.Cut(nil, w.newInput)
}

// run executes a plan, after checking that each operator reads only what is at its own site.
func (w *world) run(plan *sites.Plan) ([][]driver.Value, error) {
	plan.Query.Walk(func(n *algebra.Node) {
		for _, in := range n.In {
			require.Equal(w.t, n.Op == algebra.OpTransfer, in.Site != n.Site)
		}
		switch {
		case n.Op == algebra.OpShared:
			require.Equal(w.t, n.Shared.Body.Site, n.Site)
		case n.Op == algebra.OpScan && n.Source.Site != algebra.Anywhere:
			require.Equal(w.t, n.Source.Site, n.Site)
		case n.Is(algebra.Pinned):
			require.Equal(w.t, algebra.Client, n.Site)
		}
	})
	defer w.conn.ClearInputs()
	var out *duck.Relation
	for _, f := range plan.Fragments {
		out = duck.NewRelation(duck.Options{})
		if _, err := w.conn.Run(ctx, f.SQL, nil, out); err != nil {
			return nil, err
		}
		w.conn.SetInput(f.Input, out)
	}
	return out.Values(ctx)
}

// check requires that query's plan gives the rows that plain DuckDB gives, and returns the plan's text.
func (w *world) check(query string, o sites.Options) string {
	w.t.Helper()
	plan := w.plan(query, o)
	text := plan.Explain(siteName, nil).Text(false)
	got, err := w.run(plan)
	require.NoError(w.t, err, "%s\n%s", query, text)
	require.Equal(w.t, rowset.Sorted(w.values(query)), rowset.Sorted(got), "%s\n%s", query, text)
	return text
}
