package conn_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

// A cacheUser is one connection of a pool of its own.
type cacheUser struct {
	t *testing.T
	*sql.Conn
}

func cacheDB(t *testing.T, s *server.Server, options string) *sql.DB {
	return oracle.Open(t, "hybridduck", "?remote="+s.URL()+"&"+options)
}

func newCacheUser(t *testing.T, s *server.Server, options string) cacheUser {
	return cacheUser{t, oracle.Connect(t, cacheDB(t, s, options))}
}

func (u cacheUser) run(script string) {
	u.t.Helper()
	_, err := u.ExecContext(u.t.Context(), script)
	require.NoError(u.t, err, script)
}

// read returns the first column of the last row.
func (u cacheUser) read(query string, args ...any) (value string, stats hybridduck.Stats) {
	u.t.Helper()
	rows, err := u.QueryContext(hybridduck.WithStats(u.t.Context(), &stats), query, args...)
	require.NoError(u.t, err, query)
	for rows.Next() {
		require.NoError(u.t, rows.Scan(&value))
	}
	require.NoError(u.t, rows.Err())
	require.NoError(u.t, rows.Close())
	return value, stats
}

// want checks a query's answer, and that its repeat comes from the cache.
func (u cacheUser) want(value, query string, args ...any) {
	u.t.Helper()
	got, _ := u.read(query, args...)
	require.Equal(u.t, value, got, query)
	got, stats := u.read(query, args...)
	require.Equal(u.t, value, got, query)
	require.Positive(u.t, stats.CacheHits, query)
}

func TestACachedResultIsNeverStale(t *testing.T) {
	s := sitetest.Start(t)
	u, other := newCacheUser(t, s, ""), newCacheUser(t, s, "")
	other.run(`USE cloud; CREATE TABLE t(n INT); CREATE TABLE "Far Away"(n INT); CREATE TABLE source(n INT); INSERT INTO t VALUES (1);
		CREATE VIEW inner_view AS FROM t; CREATE VIEW v AS FROM inner_view; CREATE MACRO total() AS (SELECT coalesce(sum(n), 0) FROM cloud.v);
		CREATE TRIGGER copies AFTER INSERT ON source FOR EACH STATEMENT INSERT INTO t VALUES (100)`)
	for _, change := range [][2]string{
		{"SELECT 1", "1"},
		{"INSERT INTO cloud.main.T VALUES (2)", "3"},
		{`UPDATE "t" AS x SET n = n + 1`, "5"},
		{"WITH gone AS (DELETE FROM t WHERE n = 2 RETURNING n) FROM gone", "3"},
		{"MERGE INTO t USING (SELECT 3 AS m) ON n = m WHEN MATCHED THEN UPDATE SET n = 4", "4"},
		{"INSERT INTO source VALUES (0)", "104"},
		{"BEGIN; DELETE FROM t; ROLLBACK", "104"},
		{"BEGIN; DELETE FROM t WHERE n = 100; COMMIT", "4"},
		{"TRUNCATE t", "0"},
		{"BEGIN; DROP TRIGGER copies ON source; CREATE TABLE fresh AS SELECT 7 AS n; ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t; COMMIT", "7"},
	} {
		other.run(change[0])
		for _, query := range []string{"SELECT coalesce(sum(n), 0) FROM cloud.t", "SELECT coalesce(sum(n), 0) FROM cloud.v", "SELECT cloud.total()"} {
			u.want(change[1], "SELECT ("+query+")::INT")
		}
	}

	const query = "SELECT max(n) / ? FROM cloud.t"
	u.want("3.5", query, 2)
	other.run(`INSERT INTO "Far Away" FROM t`)
	_, stats := u.read(query, 2)
	require.Equal(t, []int{1, 1}, []int{stats.CacheHits, stats.RoundTrips}, "a write to another table")
	u.want("7", query, 1)
	u.run("SET integer_division = true")
	u.want("3", query, 2)
	require.NoError(t, s.Exec(t.Context(), "UPDATE t SET n = 8"))
	u.want("4", query, 2)

	u.run("BEGIN; UPDATE cloud.t SET n = 10")
	got, _ := u.read(query, 2)
	require.Equal(t, "5", got)
	u.run("ROLLBACK")
	u.want("4", query, 2)
}

func TestWhatMayVaryIsNotCached(t *testing.T) {
	u := newCacheUser(t, sitetest.Start(t), "")
	u.run(`CREATE TABLE cloud.t AS SELECT 1 AS n, 2 AS age; CREATE VIEW cloud.clock AS SELECT now() AS at_time; CREATE MACRO cloud.dice() AS random()`)
	for _, inner := range []string{
		"SELECT random()", "SELECT current_timestamp", "SELECT age(DATE '2000-01-01'::TIMESTAMP)", "SELECT ago(INTERVAL 1 DAY)", "FROM clock", "SELECT dice()",
		"SELECT count(*) FROM t USING SAMPLE 1", "SELECT rowid FROM t", "SELECT sum(estimated_size) FROM duckdb_tables()", "FROM query_table('t')",
	} {
		query := "SELECT count(*) FROM site_query('cloud', $$" + inner + "$$)"
		u.read(query)
		_, stats := u.read(query)
		require.Zero(t, stats.CacheHits, inner)
	}
	u.want("1", "SELECT count(*) FROM site_query('cloud', 'SELECT age FROM t')")
}

func TestFragmentsAndUploadsAreReused(t *testing.T) {
	u := newCacheUser(t, sitetest.Start(t), "placement=remote")
	u.run("CREATE TABLE cloud.sale AS SELECT range % 5000 AS shop FROM range(50000); CREATE TABLE shop AS SELECT range AS shop FROM range(5000)")
	const query = "SELECT count(*) FROM shop JOIN cloud.sale USING (shop)"
	_, first := u.read(query)
	require.Greater(t, first.BytesSent, int64(30000))
	got, repeat := u.read(query)
	require.Equal(t, "50000", got)
	require.Equal(t, []int{2, 1}, []int{repeat.CacheHits, repeat.RoundTrips})
	require.Less(t, repeat.BytesSent, int64(2000))

	u.run("INSERT INTO cloud.sale VALUES (1)")
	got, changed := u.read(query)
	require.Equal(t, "50001", got)
	require.Less(t, changed.BytesSent, int64(2000), "the site holds the upload")
	u.run("UPDATE shop SET shop = -1 WHERE shop = 2")
	u.want("49991", query)

	listed, _ := u.read("SELECT max(hits) || list_distinct(flatten(list(lineage[1].tables)))::VARCHAR FROM hybrid_cache() WHERE complete AND len(parents) = 1")
	require.Equal(t, "1[sale]", listed)

	off := newCacheUser(t, sitetest.Start(t), "cache=off")
	off.run("CREATE TABLE cloud.t AS SELECT 1")
	off.read("FROM cloud.t")
	_, stats := off.read("FROM cloud.t")
	require.Zero(t, stats.CacheHits)
	listed, _ = off.read("SELECT count(*) FROM hybrid_cache()")
	require.Equal(t, "0", listed)
}

func TestMaxStalenessNeedsNoTripButSeesOwnWritesAndRestarts(t *testing.T) {
	dir := t.TempDir()
	config := server.Config{StateDir: dir, Databases: []server.Database{{Name: "cloud", Path: filepath.Join(dir, "cloud.duckdb")}}}
	s := sitetest.StartWith(t, config)
	u := newCacheUser(t, s, "max_staleness=1h")
	u.run("CREATE TABLE cloud.t AS SELECT 0 AS n")
	const query = "SELECT n FROM cloud.t"
	require.Eventually(t, func() bool { _, stats := u.read(query); return stats.RoundTrips == 0 && stats.Age > 0 }, 30*time.Second, time.Millisecond)
	var stats hybridduck.Stats
	require.NoError(t, u.QueryRowContext(hybridduck.WithMaxStaleness(hybridduck.WithStats(t.Context(), &stats), 0), query).Scan(new(int)))
	require.Equal(t, 1, stats.RoundTrips)
	for n := 1; n < 20; n++ {
		u.run([]string{"UPDATE cloud.t SET n = n + 1", "BEGIN; UPDATE cloud.t SET n = n + 1; COMMIT"}[n%2])
		u.want(fmt.Sprint(n), query)
	}

	strict := newCacheUser(t, s, "")
	strict.want("19", query)
	config.Listen = s.Addr()
	require.NoError(t, s.Close())
	require.NoError(t, sitetest.StartWith(t, config).Exec(t.Context(), "UPDATE t SET n = 50"))
	strict.want("50", query)
	require.Eventually(t, func() bool { got, _ := u.read(query); return got == "50" }, 30*time.Second, time.Millisecond)
}

func TestTheCacheKeepsItsSizeAndOnlyWholeResults(t *testing.T) {
	u := newCacheUser(t, sitetest.Start(t), "cache=1MB")
	u.run("CREATE TABLE cloud.t AS FROM range(3000000)")
	_, err := u.ExecContext(t.Context(), "CREATE TABLE here AS FROM site_query('cloud', 'SELECT if(range < 2900000, range, error(''late'')) FROM t WHERE range % 1000 = 0')")
	require.Error(t, err)
	require.NoError(t, u.QueryRowContext(t.Context(), "FROM cloud.t").Scan(new(int)))
	u.read("FROM cloud.t LIMIT 100000")
	listed, _ := u.read("SELECT count(*) FROM hybrid_cache()")
	require.Equal(t, "0", listed)
	for i := range 30 {
		u.want(fmt.Sprint(10000+i), "FROM cloud.t WHERE range <= ?", 10000+i)
	}
	listed, _ = u.read("SELECT sum(bytes) BETWEEN 800000 AND 1000000 FROM hybrid_cache()")
	require.Equal(t, "true", listed)
}

func TestIdenticalRequestsInFlightRunOnce(t *testing.T) {
	db := cacheDB(t, sitetest.Start(t), "")
	_, err := db.Exec("CREATE TABLE cloud.t AS FROM range(3000)")
	require.NoError(t, err)
	var hits atomic.Int64
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			var stats hybridduck.Stats
			assert.NoError(t, db.QueryRowContext(hybridduck.WithStats(t.Context(), &stats), "SELECT max(hash(a.range, b.range)) FROM cloud.t a, cloud.t b").Scan(new(uint64)))
			hits.Add(int64(stats.CacheHits))
		})
	}
	readers.Wait()
	require.EqualValues(t, 7, hits.Load())
}

func TestAWaitingRequestOutlivesTheOneThatItWaitsFor(t *testing.T) {
	db := cacheDB(t, sitetest.Start(t), "")
	_, err := db.Exec("CREATE TABLE cloud.t AS FROM range(6000)")
	require.NoError(t, err)
	const query = "SELECT count(*) FROM cloud.t a, cloud.t b WHERE hash(a.range, b.range) > 0"
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Millisecond)
	defer cancel()
	var first sync.WaitGroup
	first.Go(func() { _ = db.QueryRowContext(ctx, query).Scan(new(int)) }) // It may be cut short at any point.
	time.Sleep(10 * time.Millisecond)
	var count int
	require.NoError(t, db.QueryRow(query).Scan(&count))
	require.InDelta(t, 36_000_000, count, 6000)
	first.Wait()
}

func TestNoReadIsOlderThanAnAcknowledgedWrite(t *testing.T) {
	s := sitetest.Start(t)
	require.NoError(t, s.Exec(t.Context(), "CREATE TABLE t0 AS SELECT 0 AS n; CREATE TABLE t1 AS SELECT 0 AS n; CREATE VIEW v0 AS FROM t0; CREATE VIEW v1 AS FROM t1"))
	ctx, stop := context.WithCancel(t.Context())
	var acknowledged, seen [2]atomic.Int64
	var hits atomic.Int64
	var writers, readers sync.WaitGroup
	for table := range 2 {
		// A pool sees its own writes even if it allows staleness.
		writer := cacheDB(t, s, []string{"", "max_staleness=1h"}[table])
		writers.Go(func() {
			for n := range int64(150) {
				_, err := writer.Exec(fmt.Sprintf("UPDATE cloud.t%d SET n = ?", table), n)
				assert.NoError(t, err)
				acknowledged[table].Store(n)
				time.Sleep(time.Duration(n%8) * time.Millisecond)
			}
		})
		for i, db := range []*sql.DB{writer, cacheDB(t, s, ""), cacheDB(t, s, "placement=local"), cacheDB(t, s, "placement=remote")} {
			_, err := db.Exec("CREATE TABLE here AS FROM range(1000)")
			require.NoError(t, err)
			query := fmt.Sprintf("FROM cloud.v%d", table)
			if i > 1 { // These reuse fragments and uploads.
				query = fmt.Sprintf("SELECT n FROM cloud.t%d JOIN here ON n = range", table)
			}
			readers.Go(func() {
				for ctx.Err() == nil {
					floor, stats, n := acknowledged[table].Load(), hybridduck.Stats{}, int64(0)
					if i > 0 || table == 0 { // Nor may it be older than what any other read has already seen.
						floor = max(floor, seen[table].Load())
					}
					err := db.QueryRowContext(hybridduck.WithStats(t.Context(), &stats), query).Scan(&n)
					if !assert.NoError(t, err) || !assert.GreaterOrEqual(t, n, floor) {
						return
					}
					seen[table].Store(n)
					hits.Add(int64(stats.CacheHits))
				}
			})
		}
	}
	writers.Wait()
	stop()
	readers.Wait()
	require.Positive(t, hits.Load())
}
