package foreign_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

// A sealed engine describes one table, and counts the attempts to read it.
type sealed struct{ reads atomic.Int64 }

func (*sealed) Tables(context.Context) ([]*foreign.Table, error) {
	return []*foreign.Table{{Schema: "main", Name: "t", Columns: []foreign.Column{{Name: "k", Type: "BIGINT"}, {Name: "s", Type: "VARCHAR"}}}}, nil
}

func (*sealed) Statistics(context.Context, *foreign.Table) (foreign.Statistics, error) {
	return foreign.Statistics{Rows: 777, Columns: make([]foreign.ColumnStatistics, 2)}, nil
}

func (*sealed) Costs() foreign.Costs                    { return foreign.Costs{} }
func (e *sealed) Dialect(foreign.Query) foreign.Dialect { return e }
func (*sealed) Can(*algebra.Node) bool                  { return true }

func (e *sealed) Compile(*algebra.Node, []algebra.Col, map[*algebra.Node]foreign.Rows) (foreign.Fetch, error) {
	e.reads.Add(1)
	return nil, errors.New("the engine was read")
}

func serve(t *testing.T) (*server.Server, *sealed) {
	engine := new(sealed)
	return sitetest.StartWith(t, server.Config{Databases: []server.Database{{Name: "cloud", Path: ":memory:"}, {Name: "lake", Engine: engine}}}), engine
}

// If the driver came to ask for statistics in other words, planning would scan the engine's tables.
func TestPlanningReadsOnlyTheEnginesStatistics(t *testing.T) {
	s, engine := serve(t)
	c := oracle.Connect(t, oracle.Open(t, "hybridduck", "?placement=local&remote="+s.URL()))
	_, err := c.ExecContext(t.Context(), "CREATE TABLE here AS SELECT range AS k FROM range(100000)")
	require.NoError(t, err)
	var kind, plan string
	require.NoError(t, c.QueryRowContext(t.Context(), "EXPLAIN SELECT s FROM lake.t JOIN here USING (k)").Scan(&kind, &plan))
	require.Contains(t, plan, "777")
	require.Zero(t, engine.reads.Load())
}

func TestOnlyATokenForTheEnginesDatabaseReachesIt(t *testing.T) {
	s, engine := serve(t)
	require.NoError(t, s.Exec(t.Context(), "CREATE VIEW cloud.v AS FROM lake.t"))
	ask := func(database string, queries ...string) (errs []error) {
		token, err := s.State().CreateToken(server.Grant{Name: database, Databases: []string{database}})
		require.NoError(t, err)
		db := oracle.Open(t, "hybridduck", "?remote=quic://"+token.Text()+"@"+s.Addr())
		for _, query := range queries {
			_, err := db.Exec("FROM site_query('" + database + "', $$" + query + "$$)")
			errs = append(errs, err)
		}
		return errs
	}
	for _, err := range ask("cloud", "FROM lake.t", "FROM v", "FROM hybridduck_foreign('lake', 'main', 't')", "FROM hybridduck_part('0')") {
		require.Error(t, err)
	}
	require.Zero(t, engine.reads.Load())
	require.ErrorContains(t, ask("lake", "FROM t")[0], "the engine was read")
}
