package duck

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t testing.TB, db *duckdb.Connector) *Conn {
	t.Helper()
	raw, err := db.Connect(t.Context())
	require.NoError(t, err)
	c, err := Wrap(raw.(*duckdb.Conn))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func openDB(t testing.TB) *duckdb.Connector {
	t.Helper()
	db, err := duckdb.NewConnector("", nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func open(t testing.TB) *Conn { return connect(t, openDB(t)) }

func query(t testing.TB, c *Conn, sql string) [][]driver.Value {
	t.Helper()
	rows, err := c.Values(t.Context(), sql)
	require.NoError(t, err, sql)
	return rows
}

func relationOf(t testing.TB, c *Conn, sql string) *Relation {
	t.Helper()
	r := NewRelation(Options{})
	_, err := c.Run(t.Context(), sql, nil, r)
	require.NoError(t, err, sql)
	return r
}

// revalidated copies r through the checks that a peer's batches get.
func revalidated(t testing.TB, r *Relation) *Relation {
	t.Helper()
	columns, err := r.Columns(t.Context())
	require.NoError(t, err)
	out := NewRelation(Options{Columns: columns})
	for _, b := range r.batches {
		require.NoError(t, out.Append(t.Context(), b, nil))
	}
	out.Finish(nil)
	return out
}

// requireSurvives checks the types, values and order of a query's rows after a trip through a relation.
func requireSurvives(t *testing.T, c *Conn, sql string) {
	t.Helper()
	c.SetInput(1, revalidated(t, relationOf(t, c, sql)))
	for _, shown := range []string{"COLUMNS(*)::VARCHAR", "typeof(COLUMNS(*))"} {
		require.Equal(t, query(t, c, "SELECT "+shown+" FROM ("+sql+")"), query(t, c, "SELECT "+shown+" FROM hybridduck_input(1)"), sql)
	}
}

func TestEveryTypeSurvivesAtAnyDepth(t *testing.T) {
	c := open(t)
	query(t, c, "CREATE TABLE every AS FROM test_all_types()")
	for _, expr := range []string{
		"COLUMNS(*)",
		"[COLUMNS(*), NULL]",
		"{'a b': COLUMNS(*), 'select': 1}",
		"(1, [COLUMNS(*)])",
		"array_value(COLUMNS(*), NULL)",
		"MAP {'k': COLUMNS(*)}",
		"union_value(m := COLUMNS(*))",
		"CASE WHEN bool THEN {'x': [COLUMNS(* EXCLUDE (bool))]} END",
		"COLUMNS(*)::VARIANT",
		"[COLUMNS(*)::VARIANT]",
	} {
		requireSurvives(t, c, "SELECT "+expr+" FROM every")
	}
	for _, sql := range []string{
		`SELECT INTERVAL 3000000 HOUR, '{"w": 1}'::JSON, ['1'::JSON], NULL, [NULL], 'a' || chr(0) || 'b', 'POINT(1 2)'::GEOMETRY('OGC:CRS84')`,
		`SELECT union_value(s := NULL::VARCHAR)::UNION(n INT, s VARCHAR), 'o''clock'::ENUM('low', 'o''clock'), {'é"x': 1}`,
		`SELECT i, range(i % 5), CASE WHEN i % 3 > 0 THEN repeat('é', i % 20) END, CASE WHEN i % 7 > 0 THEN [[i, NULL], NULL]::BIGINT[2][] END FROM range(10000) t(i)`,
		`SELECT l[2:], m FROM (SELECT range(i % 9) AS l, ['constant string, not inlined'] AS m FROM range(9000) t(i)) WHERE len(l) % 2 = 1`,
		`SELECT repeat(i::VARCHAR, 20000) FROM range(600) t(i)`,
		`FROM every WHERE false`,
	} {
		requireSurvives(t, c, sql)
	}
}

func TestAggregateStatesTravelAsTheirStorage(t *testing.T) {
	c := open(t)
	c.SetInput(1, revalidated(t, relationOf(t, c, "SELECT count(*) EXPORT_STATE FROM range(7)")))
	require.Equal(t, [][]driver.Value{{int64(7)}}, query(t, c, "SELECT finalize(to_aggregate_state(c0, 'count_star', [])) FROM hybridduck_input(1)"))
}

func describe(t *testing.T, rows driver.Rows) (out []string) {
	t.Helper()
	defer rows.Close()
	out = append(out, fmt.Sprint(rows.Columns(),
		rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(0),
		rows.(driver.RowsColumnTypeScanType).ColumnTypeScanType(0)))
	for row := make([]driver.Value, 1); ; {
		if err := rows.Next(row); err != nil {
			return append(out, fmt.Sprint(errors.Is(err, io.EOF)))
		}
		out = append(out, fmt.Sprintf("%T %v", row[0], row[0]))
	}
}

func TestRowsMatchDuckDBGo(t *testing.T) {
	c := open(t)
	query(t, c, `CREATE TABLE every AS SELECT *, '{"a": [1]}'::JSON AS doc, 1::VARIANT AS v FROM test_all_types()`)
	queries := []string{"SELECT NULL", "SELECT range::VARCHAR FROM range(5000)", "SELECT 1 WHERE false"}
	for _, column := range query(t, c, "DESCRIBE every") {
		queries = append(queries, "SELECT "+QuoteName(column[0].(string))+" FROM every")
	}
	for _, sql := range queries {
		want, err := c.QueryContext(t.Context(), sql, nil)
		require.NoError(t, err)
		got, err := relationOf(t, c, sql).Rows(t.Context(), nil)
		require.NoError(t, err)
		require.Equal(t, describe(t, want), describe(t, got), sql)
	}
}

func TestDirectValuesEqualDuckDBGos(t *testing.T) {
	c := open(t)
	const sql = `SELECT i::INT, i, i / 3, nullif(i % 5, 1)::VARCHAR, DATE '1970-01-01' + (i * 997)::INT, (i / 100)::DECIMAL(9, 2),
		nullif(i, 7)::DECIMAL(18, 12), [i] FROM range(-3000, 3000) t(i)`
	got := query(t, c, sql)
	rows, err := c.QueryContext(t.Context(), sql, nil)
	require.NoError(t, err)
	defer rows.Close()
	require.Len(t, got, 6000)
	for _, row := range got {
		want := make([]driver.Value, len(row))
		require.NoError(t, rows.Next(want))
		require.Equal(t, want, row)
	}
}

func TestInputsBelongToOneConnection(t *testing.T) {
	db := openDB(t)
	a, b, other := connect(t, db), connect(t, db), open(t)
	a.SetInput(1, relationOf(t, a, "SELECT 1, 'x'"))
	other.SetInput(1, relationOf(t, a, "SELECT 2, 'y'"))
	require.Equal(t, [][]driver.Value{{"x", int64(1)}}, query(t, a, "SELECT c1, (SELECT count(*) FROM hybridduck_input(1)) FROM hybridduck_input(1)"))
	require.Equal(t, [][]driver.Value{{"y"}}, query(t, other, "SELECT c1 FROM hybridduck_input(1)"))
	_, err := b.Values(t.Context(), "FROM hybridduck_input(1)")
	require.ErrorContains(t, err, "there is no hybridduck_input(1)")
}

func TestScanReportsTheProducersFailureAndCancellation(t *testing.T) {
	c := open(t)
	for _, failure := range []error{errors.New("link lost"), fmt.Errorf("link: %w", io.EOF)} {
		r := NewRelation(Options{Columns: []Column{{"n", "BIGINT"}}})
		c.SetInput(1, r)
		go r.Finish(failure)
		_, err := c.Values(t.Context(), "SELECT count(*) FROM hybridduck_input(1)")
		require.EqualError(t, err, failure.Error())
	}
	ctx, cancel := context.WithCancel(t.Context())
	require.NoError(t, c.Register("stuck", 0, func(context.Context, []string) (Table, error) {
		columns := []Column{{"n", "BIGINT"}}
		return Table{Columns: columns, Scan: func(context.Context, []int) (*Relation, func(), error) {
			go cancel()
			return NewRelation(Options{Columns: columns}), nil, nil
		}}, nil
	}))
	_, err := c.Values(ctx, "SELECT count(*) FROM stuck()")
	require.ErrorIs(t, err, context.Canceled)
}

func TestLateErrorKeepsItsType(t *testing.T) {
	_, err := open(t).Run(t.Context(), "SELECT CASE WHEN i < 4000000 THEN '1' ELSE 'x' END::INT FROM range(4000001) t(i)", nil, nil)
	e, ok := errors.AsType[*duckdb.Error](err)
	require.True(t, ok, err)
	require.Equal(t, duckdb.ErrorTypeConversion, e.Type)
}

func TestOnceStreamsAndATransactionSurvivesAnEarlyClose(t *testing.T) {
	c := open(t)
	query(t, c, "BEGIN")
	query(t, c, "CREATE TABLE t AS SELECT 1")
	r := NewRelation(Options{Once: true})
	done := make(chan error)
	go func() {
		_, err := c.Run(t.Context(), "FROM range(1000000000000)", nil, r)
		done <- err
	}()
	rows, err := r.Rows(t.Context(), nil)
	require.NoError(t, err)
	row := make([]driver.Value, 1)
	for i := range int64(2_000_000) {
		if err := rows.Next(row); err != nil || row[0] != i {
			t.Fatal(i, row, err)
		}
	}
	require.Less(t, r.Held(), int64(2*maxUnread))
	require.NoError(t, rows.Close())
	require.ErrorIs(t, <-done, ErrAbandoned)
	query(t, c, "COMMIT")
	require.Len(t, query(t, c, "FROM t"), 1)
	_, err = r.NewReader()
	require.ErrorContains(t, err, "second scan")
}

func TestRegisteredFunction(t *testing.T) {
	db := openDB(t)
	c, side := connect(t, db), connect(t, db)
	var asked []int
	closed := 0
	require.NoError(t, c.Register("far", 1, func(_ context.Context, args []string) (Table, error) {
		return Table{
			Columns: []Column{{"a", "INTEGER"}, {args[0], "VARCHAR[]"}}, Rows: 12345,
			Scan: func(_ context.Context, projected []int) (*Relation, func(), error) {
				asked = projected
				if projected[0] == 0 {
					return relationOf(t, side, "SELECT 1"), nil, nil
				}
				return relationOf(t, side, "SELECT ['x']"), func() { closed++ }, nil
			},
		}, nil
	}))
	require.Equal(t, [][]driver.Value{{[]any{"x"}}}, query(t, c, "SELECT b FROM far('b')"))
	require.Equal(t, []int{1}, asked)
	require.Equal(t, [][]driver.Value{{int64(1)}}, query(t, c, "SELECT count(*) FROM far('b')"))
	require.Equal(t, 1, closed)
	require.Contains(t, fmt.Sprint(query(t, c, "EXPLAIN (FORMAT json) FROM far('b')")), "12345")
	require.Contains(t, fmt.Sprint(query(t, c, "EXPLAIN (SQL) SELECT a FROM far('b')")), "far")
	_, err := side.Values(t.Context(), "FROM far('b')")
	require.ErrorContains(t, err, "this connection has no far")
}

func TestTypeTextIsOnlyEverAType(t *testing.T) {
	for _, text := range []string{"INT) AS v, (SELECT 1", "DECIMAL(len(repeat('x', 9)),1)", "INT; SELECT 1", "INT -- ", `ENUM(e'\'')`, "", "TYPE", "nothing", "DECIMAL(39,1)"} {
		_, err := typeNamed(text)
		require.Error(t, err, text)
	}
}

func TestUnwrapTyped(t *testing.T) {
	value, typ := UnwrapTyped(duckdb.Typed(7, duckdb.TYPE_SMALLINT))
	require.Equal(t, 7, value)
	require.Equal(t, duckdb.TYPE_SMALLINT, typ)
}

func TestFragmentsKeepOrderTypesAndErrors(t *testing.T) {
	c := open(t)
	for n := range 2 {
		c.SetInput(1, relationOf(t, c, fmt.Sprintf("SELECT hash(range, %d), NULL FROM range(5000)", n)))
		const sql = "WITH w AS (FROM hybridduck_input(1)) SELECT c0, c1, c0 FROM w ORDER BY c0 DESC"
		got := NewRelation(Options{Columns: []Column{{"a", "UBIGINT"}, {"b", `"NULL"`}, {"a", "UBIGINT"}}})
		require.NoError(t, c.RunFragment(t.Context(), sql, got))
		rows, err := got.Values(t.Context())
		require.NoError(t, err)
		require.Equal(t, query(t, c, sql), rows)
	}
	e, ok := errors.AsType[*duckdb.Error](c.RunFragment(t.Context(), "FROM missing", nil))
	require.True(t, ok)
	require.Equal(t, duckdb.ErrorTypeCatalog, e.Type)
}
