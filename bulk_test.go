package hybridduck_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
)

func TestQueryArrow(t *testing.T) {
	p, ctx := oracle.New(t, ""), context.Background()
	p.Script(`
		CREATE TABLE near AS SELECT range AS i, (range / 4)::DECIMAL(9, 2) AS d, DATE '2026-01-01' AS day, [nullif(range, 1)::VARCHAR] AS l, range % 2 = 0 AS b FROM range(300000);
		CREATE TABLE cloud.far AS FROM near;
	`)
	for _, query := range []string{"FROM near", "FROM cloud.far", "FROM cloud.far SEMI JOIN near USING (i) ORDER BY i", "FROM cloud.far WHERE i >= $least"} {
		reader, err := hybridduck.QueryArrow(ctx, p.Hybrid, query, sql.Named("least", 0))
		require.NoError(t, err, query)
		var types []string
		for _, field := range reader.Schema().Fields() {
			types = append(types, field.Name+" "+field.Type.Name())
		}
		require.Equal(t, []string{"i int64", "d decimal", "day date32", "l list", "b bool"}, types)
		var rows, sum int64
		for reader.Next() {
			batch := reader.RecordBatch()
			if rows == 0 {
				first := batch.NewSlice(1, 2)
				text, err := first.MarshalJSON()
				first.Release()
				require.NoError(t, err)
				require.JSONEq(t, `[{"i": 1, "d": "0.25", "day": "2026-01-01", "l": [null], "b": false}]`, string(text))
				p.Exec("SELECT 1") // The connection stays usable.
			}
			rows += batch.NumRows()
			for _, i := range batch.Column(0).(*array.Int64).Int64Values() {
				sum += i
			}
		}
		require.NoError(t, reader.Err())
		require.Equal(t, [2]int64{300000, 300000 * 299999 / 2}, [2]int64{rows, sum}, query)
		reader.Release()

		reader, err = hybridduck.QueryArrow(ctx, p.Hybrid, query, 0)
		require.NoError(t, err)
		require.True(t, reader.Next())
		reader.Release()
	}

	for _, table := range []string{"near", "cloud.far"} {
		_, err := hybridduck.QueryArrow(ctx, p.Hybrid, "SELECT nope FROM "+table)
		require.ErrorContains(t, err, "Binder Error")
		reader, err := hybridduck.QueryArrow(ctx, p.Hybrid, "SELECT CASE WHEN i < 290000 THEN i ELSE error('late') END FROM "+table)
		if err == nil {
			for reader.Next() {
			}
			err = reader.Err()
			reader.Release()
		}
		require.ErrorContains(t, err, "late")
	}

	reader, err := hybridduck.QueryArrow(ctx, p.Hybrid, "FROM range(100000000)")
	require.NoError(t, err)
	defer reader.Release()
	require.NoError(t, p.Hybrid.Close())
	require.False(t, reader.Next())
	require.ErrorIs(t, reader.Err(), sql.ErrConnDone)
}

func TestAppender(t *testing.T) {
	for _, database := range []string{"cloud", "memory"} {
		p, ctx := oracle.New(t, ""), context.Background()
		table := database + `.main."a.B"`
		p.Exec("CREATE TABLE " + table + `(id BIGINT PRIMARY KEY, next AS (id + 1), note VARCHAR DEFAULT 'none', seen TIMESTAMP, tags VARCHAR[], box STRUCT(w DOUBLE), mood ENUM('low', 'high'))`)
		row := func(i int) []driver.Value {
			if i%7 == 0 {
				return []driver.Value{int64(i), nil, nil, nil, nil, nil}
			}
			return []driver.Value{int64(i), strings.Repeat("é", i%40), time.Unix(int64(i), 0), []string{"a", "b"}[:i%3], map[string]any{"w": 0.5}, "high"}
		}
		require.NoError(t, p.Plain.Raw(func(raw any) error {
			a, err := duckdb.NewAppender(raw.(driver.Conn), database, "main", "a.B")
			require.NoError(t, err)
			for i := range 5000 {
				require.NoError(t, a.AppendRow(row(i)...))
			}
			return a.Close()
		}))
		a, err := hybridduck.NewAppender(ctx, p.Hybrid, table)
		require.NoError(t, err)
		for i := range 5000 {
			require.NoError(t, a.AppendRow(row(i)...))
			if i%1500 == 0 {
				require.ErrorContains(t, a.AppendRow(int64(-1), nil, nil, nil, nil, "angry"), `"mood"`)
				require.ErrorContains(t, a.AppendRow(int64(-1), "\xff", nil, nil, nil, nil), "UTF-8")
				require.ErrorContains(t, a.AppendRow(int64(-1)), "1 values for 6 columns")
			}
		}
		require.NoError(t, a.Close())
		require.ErrorContains(t, a.AppendRow(row(1)...), "closed")
		p.Ordered("FROM " + table)

		// A flush is atomic, and a transaction takes back several.
		tx, err := p.Hybrid.BeginTx(ctx, nil)
		require.NoError(t, err)
		a, err = hybridduck.NewAppender(ctx, p.Hybrid, table, "ID")
		require.NoError(t, err)
		require.NoError(t, a.AppendRow(int64(-1)))
		require.NoError(t, a.Flush())
		var note string
		require.NoError(t, tx.QueryRow("SELECT note FROM "+table+" WHERE id = -1").Scan(&note))
		require.Equal(t, "none", note)
		require.NoError(t, tx.Rollback())
		require.NoError(t, a.AppendRow(int64(-2)))
		require.NoError(t, a.AppendRow(int64(1)))
		require.ErrorContains(t, a.Flush(), "Constraint Error")
		require.ErrorContains(t, a.Close(), "Constraint Error")
		p.Ordered("FROM " + table)

		p.Exec("CREATE VIEW " + database + ".seen AS SELECT 1")
		for want, args := range map[string][]string{"does not exist": {database + ".nope"}, "no column": {table, "nope"}, "not a table": {database + ".seen"}} {
			_, err := hybridduck.NewAppender(ctx, p.Hybrid, args[0], args[1:]...)
			require.ErrorContains(t, err, want)
		}
	}
}

func TestProfiling(t *testing.T) {
	p := oracle.New(t, "")
	_, err := hybridduck.GetProfilingInfo(p.Hybrid)
	require.ErrorContains(t, err, "enable_profiling")
	p.Script("PRAGMA enable_profiling = 'no_output';\nSELECT sum(range) FROM range(100)")
	got, err := hybridduck.GetProfilingInfo(p.Hybrid)
	require.NoError(t, err)
	want, err := duckdb.GetProfilingInfo(p.Plain)
	require.NoError(t, err)
	require.NotEmpty(t, want.Children)
	require.Len(t, got.Children, len(want.Children))
	require.Len(t, got.Metrics, len(want.Metrics))
}

// squares is a table function with one column and three rows.
type squares struct {
	bigint duckdb.TypeInfo
	next   int64
}

func (s *squares) ColumnInfos() []duckdb.ColumnInfo {
	return []duckdb.ColumnInfo{{Name: "i", T: s.bigint}}
}

func (*squares) Cardinality() *duckdb.CardinalityInfo { return nil }

func (s *squares) Init() { s.next = 0 }

func (s *squares) FillRow(row duckdb.Row) (bool, error) {
	if s.next++; s.next > 3 {
		return false, nil
	}
	return true, row.SetRowValue(0, s.next*s.next)
}

func TestTableUDF(t *testing.T) {
	p := oracle.New(t, "")
	bigint, err := duckdb.NewTypeInfo(duckdb.TYPE_BIGINT)
	require.NoError(t, err)
	function := duckdb.RowTableFunction{BindArguments: func(map[string]any, ...any) (duckdb.RowTableSource, error) { return &squares{bigint: bigint}, nil }}
	require.NoError(t, hybridduck.RegisterTableUDF(p.Hybrid, "squares", function))
	require.NoError(t, duckdb.RegisterTableUDF(p.Plain, "squares", function))
	p.Exec("CREATE TABLE cloud.far AS FROM squares() UNION ALL SELECT 2")
	p.With(hybridduck.PlacementRemote).Query("FROM cloud.far JOIN squares() USING (i)")
}

// A long stream reuses the memory of the batches that have been read, which must not show in anything that is kept.
func TestStreamsLeaveCachedAndRetainedBatchesAlone(t *testing.T) {
	ctx := t.Context()
	db, err := sql.Open("hybridduck", "?remote="+sitetest.Start(t).URL())
	require.NoError(t, err)
	defer db.Close()
	c, err := db.Conn(ctx)
	require.NoError(t, err)
	defer c.Close()
	_, err = c.ExecContext(ctx, "CREATE TABLE cloud.t AS SELECT range AS i, repeat(range::VARCHAR, 3) AS s FROM range(200000)")
	require.NoError(t, err)

	var retained []arrow.RecordBatch
	for range 3 {
		for _, query := range []string{"FROM cloud.t", "SELECT i + (random() / 4)::BIGINT, s FROM cloud.t"} { // Only the first can be cached.
			reader, err := hybridduck.QueryArrow(ctx, c, query)
			require.NoError(t, err)
			for reader.Next() {
				reader.RecordBatch().Retain()
				retained = append(retained, reader.RecordBatch())
			}
			require.NoError(t, reader.Err())
			reader.Release()
			var wrong int
			_, err = c.ExecContext(ctx, "CREATE OR REPLACE TABLE mine AS "+query)
			require.NoError(t, err)
			require.NoError(t, c.QueryRowContext(ctx, "SELECT count(*) FROM mine m(i, s) WHERE i <> rowid OR s <> repeat(i::VARCHAR, 3)").Scan(&wrong))
			require.Zero(t, wrong)
		}
	}
	row := 0
	for _, batch := range retained {
		for k, i := range batch.Column(0).(*array.Int64).Values() {
			if s := batch.Column(1).(*array.String).Value(k); i != int64(row%200000) || s != strings.Repeat(strconv.FormatInt(i, 10), 3) {
				require.Failf(t, "a retained batch has changed", "row %d is %d, %q", row, i, s)
			}
			row++
		}
		batch.Release()
	}
	require.Equal(t, 6*200000, row)
}
