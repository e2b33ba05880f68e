package remote_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"math/big"
	"net"
	"testing"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
)

// near is slow enough for the packed encoding.
var near = link.Profile{RTT: 6 * time.Millisecond, Up: 400e6, Down: 400e6}

func TestEveryTypeCrossesBothWays(t *testing.T) {
	s, here := sitetest.Start(t), local(t)
	packed, _ := connectOver(t, s, near)
	const every = " FROM test_all_types()"
	for _, u := range []user{connect(t, s), packed} {
		for _, sql := range []string{
			"SELECT *" + every,
			"SELECT [COLUMNS(*), NULL]" + every,
			"SELECT (1, array_value(COLUMNS(*), NULL))" + every,
			"SELECT MAP {'k': union_value(m := COLUMNS(*))}" + every,
			"SELECT COLUMNS(*)::VARIANT" + every,
			"SELECT t.* EXCLUDE (medium_enum)" + every + " t, range(1500) r ORDER BY r.range, bool",
			"SELECT i, [i, NULL][:i % 3], 'w' || i % 7, md5(i::VARCHAR), nullif(i % 1000, 3) * 100000, i / 7 FROM range(70000) t(i)",
			`SELECT INTERVAL 3000000 HOUR, '{"w": 1}'::JSON, NULL, chr(0), union_value(s := NULL::VARCHAR)::UNION(n INT, s VARCHAR)`,
			"SELECT *" + every + " WHERE false",
		} {
			const shown = "SELECT COLUMNS(*)::VARCHAR, typeof(COLUMNS(*)) FROM "
			st, back := u.start(reading), duck.NewRelation(duck.Options{})
			st.Upload(1, relationOf(t, here, sql))
			st.Query(remote.Query{SQL: "FROM hybridduck_input(1)", Last: true}, back)
			here.SetInput(1, back)
			require.Equal(t, valuesOf(t, relationOf(t, here, shown+"("+sql+")")), valuesOf(t, relationOf(t, here, shown+"hybridduck_input(1)")), sql)
		}
	}
}

func TestStepsShareInputsAndASnapshot(t *testing.T) {
	s, here := sitetest.Start(t), local(t)
	u, other := connect(t, s), connect(t, s)
	u.exec("CREATE TABLE t AS FROM range(100) r(i)")
	st, first, second := u.start(reading), duck.NewRelation(duck.Options{Once: true}), duck.NewRelation(duck.Options{})
	up := st.Upload(1, relationOf(t, here, "FROM range(95, 200)"))
	kept := st.Keep(2, remote.Query{SQL: "SELECT i FROM t JOIN hybridduck_input(1) ON i = c0", Fragment: true})
	st.Query(remote.Query{SQL: "SELECT count(*) FROM hybridduck_input(2) a, hybridduck_input(2) b", Fragment: true}, first)
	require.Equal(t, table{{int64(25)}}, valuesOf(t, first))
	other.exec("DELETE FROM t")
	st.Upload(3, relationOf(t, here, "SELECT 7"))
	st.Query(remote.Query{SQL: "SELECT count(*) FROM t, hybridduck_input(3) WHERE i < c0", Last: true}, second)
	require.Equal(t, table{{int64(7)}}, valuesOf(t, second))

	stats, err := up.Wait(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 105, stats.Rows)
	require.Greater(t, stats.Sent, int64(105*8))
	stats, err = kept.Wait(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 5, stats.Rows)
	_, err = st.Query(remote.Query{SQL: "SELECT 1"}, nil).Wait(t.Context())
	require.ErrorContains(t, err, "follows the last")
}

func TestAWriteCommitsWithItsLastStepOrNotAtAll(t *testing.T) {
	s, here := sitetest.Start(t), local(t)
	u := connect(t, s)
	u.exec("CREATE TABLE t(i BIGINT PRIMARY KEY)")

	st := u.start(writing)
	st.Query(remote.Query{SQL: "INSERT INTO t VALUES (1)"}, nil)
	st.Query(remote.Query{SQL: "INSERT INTO t VALUES (1)"}, nil)
	_, err := st.Query(remote.Query{SQL: "SELECT 1", Last: true}, nil).Wait(t.Context())
	requireType(t, duckdb.ErrorTypeConstraint, err)

	st = u.start(writing)
	_, err = st.Query(remote.Query{SQL: "INSERT INTO t VALUES (2)"}, nil).Wait(t.Context())
	require.NoError(t, err)
	st.Close()

	st, failing := u.start(writing), duck.NewRelation(duck.Options{Once: true})
	st.Upload(1, failing)
	insert := st.Query(remote.Query{SQL: "INSERT INTO t FROM hybridduck_input(1)", Last: true}, nil)
	_, runErr := here.Run(t.Context(), "SELECT CASE WHEN i < 3000000 THEN i + 10 ELSE error('late') END FROM range(3000001) r(i)", nil, failing)
	_, err = insert.Wait(t.Context())
	require.ErrorIs(t, err, runErr)
	require.NotErrorIs(t, err, remote.ErrOutcomeUnknown)
	require.Equal(t, int64(0), u.value("SELECT count(*) FROM t"))

	u.exec("CREATE TABLE big(i BIGINT)")
	st, large := u.start(writing), duck.NewRelation(duck.Options{Once: true})
	st.Upload(1, large)
	insert = st.Query(remote.Query{SQL: "INSERT INTO big FROM hybridduck_input(1)", Last: true}, nil)
	_, err = here.Run(t.Context(), "FROM range(4000000)", nil, large)
	require.NoError(t, err)
	stats, err := insert.Wait(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 4000000, stats.Changed)

	_, err = u.try(reading, "INSERT INTO t VALUES (3)")
	requireType(t, duckdb.ErrorTypeTransaction, err)
}

var errPanicked = errors.New("duckdb-go panicked")

type tags []string

func (tags) String() string { return "printed" }

func TestArgumentsBindAsInDuckDBGo(t *testing.T) {
	u, here := connect(t, sitetest.Start(t)), local(t)
	moment := time.Date(2026, 3, 1, 23, 30, 0, 123456789, time.FixedZone("", -5*3600))
	var ordered duckdb.OrderedMap
	ordered.Set("b", int32(1))
	ordered.Set("a", int32(2))
	bit, _ := duckdb.NewBitFromString("101")
	args := []any{
		nil, true, int8(-1), int16(-2), int32(-3), int64(-4), 5, uint8(6), uint16(7), uint32(8), uint64(1 << 63), float32(0.1), 0.7000000000000001,
		"a\x00b", "2026-03-02", []byte{0, 255}, []byte(nil), moment, new(big.Int).Lsh(big.NewInt(-1), 100), duckdb.Interval{Months: -1, Days: 2, Micros: 3},
		bit, &bit, uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff"), duckdb.UUID{1}, &duckdb.UUID{2}, duckdb.Typed(7, duckdb.TYPE_SMALLINT), duckdb.Typed(moment, duckdb.TYPE_DATE),
		[]int32{1, 2}, [2]int32{3, 4}, []any{"x", nil}, [][]string{{"a"}, nil}, []time.Time{moment}, []int32{}, []*int32{nil, new(int32(4))}, tags{"p"}, net.IP{1, 2, 3, 4},
		map[string]any{"a": int32(1)}, ordered, struct{}{},
	}
	for _, typ := range []string{"", "::VARCHAR", "::DATE", "::TIMETZ", "::TIMESTAMP_NS", "::HUGEINT", "::UUID", "::INT[]", "::VARCHAR[]", "::STRUCT(a INT)", "::MAP(VARCHAR, INT)"} {
		sql := "SELECT typeof(v), v::VARCHAR FROM (SELECT $1" + typ + " AS v)"
		for _, arg := range args {
			want, wantErr := func() (rows table, err error) {
				defer func() {
					if recover() != nil {
						err = errPanicked
					}
				}()
				return here.Values(t.Context(), sql, arg)
			}()
			got, err := u.try(reading, sql, arg)
			if errors.Is(wantErr, errPanicked) { // The site may do better; it has only to survive.
				continue
			}
			require.Equal(t, wantErr != nil, err != nil, "%s with %#v: %v, %v", sql, arg, wantErr, err)
			require.Equal(t, want, got, "%s with %#v", sql, arg)
		}
	}
	require.Equal(t, "ba", u.value("SELECT $b || $a", driver.NamedValue{Name: "a", Value: "a"}, driver.NamedValue{Name: "b", Value: "b"}))
}

func TestSettingsLastForOneStatement(t *testing.T) {
	u := connect(t, sitetest.Start(t, "cloud", "other"))
	const sql = "SELECT (7 / 2)::VARCHAR, hour('2026-01-01 00:00:00+00'::TIMESTAMPTZ), current_database(), 'a' = 'A'"
	before := u.must(reading, sql)
	require.Equal(t, "cloud", before[0][2])
	set := remote.Header{SearchPath: "other.main", Settings: map[string]string{"timezone": "Pacific/Marquesas", "integer_division": "true", "default_collation": "nocase"}}
	require.Equal(t, table{{"3", int64(14), "other", true}}, u.must(set, sql))
	require.Equal(t, before, u.must(reading, sql))

	all := remote.Header{Settings: map[string]string{}}
	for _, name := range remote.Settings {
		all.Settings[name] = u.value("SELECT current_setting('" + name + "')::VARCHAR").(string)
	}
	require.Equal(t, before, u.must(all, sql))
	require.Equal(t, before, u.must(reading, sql))
	_, err := u.try(remote.Header{Settings: map[string]string{"threads": "1"}}, sql)
	require.ErrorContains(t, err, "threads")
}

func TestCatalog(t *testing.T) {
	s := sitetest.Start(t)
	u, other := connect(t, s), connect(t, s)
	old, err := u.client.Catalog(t.Context())
	require.NoError(t, err)
	other.exec("CREATE TABLE t(i INT, w VARCHAR COLLATE nocase)")

	_, err = u.try(remote.Header{Write: true, CatalogVersion: old.Version}, "INSERT INTO t(i) VALUES (1)")
	stale, ok := errors.AsType[*remote.StaleError](err)
	require.True(t, ok, err)
	require.Equal(t, int64(0), u.value("SELECT count(*) FROM t"))
	for _, c := range []*remote.Client{u.client, other.client} {
		now, err := c.Catalog(t.Context())
		require.NoError(t, err)
		require.Equal(t, stale.Catalog, now)
	}
	u.must(remote.Header{Write: true, CatalogVersion: stale.Catalog.Version}, "INSERT INTO t(i) VALUES (1)")
	fresh, err := u.client.Refresh(t.Context())
	require.NoError(t, err)
	require.Equal(t, stale.Catalog.Version, fresh.Version)
	got := fresh.Databases[0].Schemas[0].Tables[0]
	require.EqualValues(t, 1, got.Rows)
	require.Equal(t, "nocase", got.Columns[1].Collation)
}

func TestTransactions(t *testing.T) {
	s := sitetest.Start(t)
	u, other := connect(t, s), connect(t, s)
	u.exec("CREATE TABLE t(i INT PRIMARY KEY)")
	tables := func(u user) int {
		c, err := u.Catalog(t.Context())
		require.NoError(t, err)
		return len(c.Databases[0].Schemas[0].Tables)
	}

	u.Begin(false)
	u.exec("INSERT INTO t VALUES (1)")
	u.exec("CREATE TABLE draft(i INT)")
	require.Equal(t, 2, tables(u))
	require.Equal(t, 1, tables(user{t, u.client, u.client.NewSession()}))
	require.Equal(t, int64(0), other.value("SELECT count(*) FROM t"))

	// A result closed early, and one left unread, neither abort nor block the transaction.
	for _, sql := range []string{"FROM range(1000000000000)", "FROM range(5000000)"} {
		st, result := u.start(reading), duck.NewRelation(duck.Options{Once: true})
		st.Query(remote.Query{SQL: sql, Last: true}, result)
		_, err := result.Rows(t.Context(), nil)
		require.NoError(t, err)
		if sql != "FROM range(5000000)" {
			st.Close()
		}
	}
	u.exec("INSERT INTO t VALUES (2)")
	require.NoError(t, u.Commit(t.Context()))
	require.Equal(t, 2, tables(u))
	require.Equal(t, int64(2), other.value("SELECT count(*) FROM t"))

	u.Begin(false)
	u.exec("DROP TABLE draft")
	require.NoError(t, u.Rollback(t.Context()))
	require.Equal(t, 2, tables(u))

	u.Begin(false)
	u.exec("INSERT INTO t VALUES (3)")
	_, err := u.try(writing, "INSERT INTO t VALUES (3)")
	requireType(t, duckdb.ErrorTypeConstraint, err)
	requireType(t, duckdb.ErrorTypeTransaction, u.Commit(t.Context()))

	u.Begin(true)
	require.Equal(t, int64(2), u.value("SELECT count(*) FROM t"))
	other.exec("INSERT INTO t VALUES (4)")
	require.Equal(t, int64(2), u.value("SELECT count(*) FROM t"))
	_, err = u.try(writing, "DELETE FROM t")
	requireType(t, duckdb.ErrorTypeTransaction, err)
	require.NoError(t, u.Rollback(t.Context()))

	u.Begin(false)
	require.NoError(t, u.Commit(t.Context()))
}

func TestCancellationInterruptsTheSite(t *testing.T) {
	s := sitetest.Start(t)
	u := connect(t, s)
	require.NoError(t, u.client.Ping(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, _, err := u.fetch(ctx, reading, "SELECT max(hash(range)) FROM range(100000000000000)")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	requireIdle(t, s)
}
