package hybridduck_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

func mustExec(t *testing.T, db *sql.DB, script string) {
	t.Helper()
	_, err := db.Exec(script)
	require.NoError(t, err, script)
}

func countOf(t *testing.T, db *sql.DB, from string) (n int, stats hybridduck.Stats) {
	t.Helper()
	require.NoError(t, db.QueryRowContext(hybridduck.WithStats(context.Background(), &stats), "SELECT count(*) FROM "+from).Scan(&n), from)
	return n, stats
}

func requireCount(t *testing.T, db *sql.DB, want int, from string) {
	t.Helper()
	got, _ := countOf(t, db, from)
	require.Equal(t, want, got, from)
}

func siteWithTable(t *testing.T) *server.Server {
	site := sitetest.Start(t)
	require.NoError(t, site.Exec(context.Background(), "CREATE TABLE cloud.far AS FROM range(10) t(i)"))
	return site
}

func TestWithoutSites(t *testing.T) {
	db := oracle.Open(t, "hybridduck", ":memory:?threads=1")
	require.NoError(t, db.Ping())
	mustExec(t, db, "CREATE TABLE t AS FROM range(3); PREPARE p AS SELECT $1")
	requireCount(t, db, 3, "t WHERE current_setting('threads') = 1")
	_, err := db.Exec(" -- nothing")
	require.ErrorContains(t, err, "empty query")

	c, err := hybridduck.Driver{}.Open("")
	require.NoError(t, err)
	require.NoError(t, c.Close())
}

func TestConnector(t *testing.T) {
	site := siteWithTable(t)
	connector, err := hybridduck.NewConnector(hybridduck.Config{
		Remotes:  []hybridduck.Remote{{Addr: site.Addr(), TokenFunc: func(context.Context) (string, error) { return site.Token(), nil }}},
		Database: "cloud",
		Init: func(ctx context.Context, c driver.ExecerContext) error {
			_, err := c.ExecContext(ctx, "CREATE TEMP TABLE odd AS FROM far WHERE i % 2 = 1", nil)
			return err
		},
	})
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	defer db.Close()
	db.SetMaxIdleConns(0)
	mustExec(t, db, "CREATE TABLE made AS FROM odd")
	requireCount(t, db, 5, "made JOIN odd USING (i)")

	t.Setenv("HYBRIDDUCK_TOKEN", site.Token())
	requireCount(t, oracle.Open(t, "hybridduck", "?remote=quic://"+site.Addr()), 5, "cloud.made")
}

func TestErrorsAtConnect(t *testing.T) {
	site, twin := sitetest.Start(t), sitetest.Start(t)
	ping := func(dsn string) error { return oracle.Open(t, "hybridduck", dsn).Ping() }
	err := ping("?remote=quic://" + twin.Token() + "@" + site.Addr())
	require.ErrorIs(t, err, hybridduck.ErrUnauthorized)
	require.NotContains(t, err.Error(), twin.Token())
	require.ErrorContains(t, ping("?remote="+site.URL()+"&remote="+twin.URL()), "name clash")
	require.ErrorContains(t, ping(filepath.Join(t.TempDir(), "cloud.duckdb")+"?remote="+site.URL()), "name clash")
	require.ErrorContains(t, ping("?database=nope&remote="+site.URL()), "option database")
}

func TestSiteThatIsDown(t *testing.T) {
	dir := t.TempDir()
	config := server.Config{Listen: "127.0.0.1:0", StateDir: dir, Databases: []server.Database{{Name: "cloud", Path: filepath.Join(dir, "cloud.duckdb")}}}
	site, err := server.Start(config)
	require.NoError(t, err)
	dsn := "?connect_timeout=200ms&remote=" + site.URL()
	config.Listen = site.Addr()
	knew := oracle.Open(t, "hybridduck", dsn)
	mustExec(t, knew, "CREATE TABLE cloud.far AS FROM range(10)")
	require.NoError(t, site.Close())

	neverKnew := oracle.Open(t, "hybridduck", dsn)
	for _, db := range []*sql.DB{knew, neverKnew} {
		mustExec(t, db, "CREATE TABLE near AS FROM range(3); DROP TABLE IF EXISTS gone; SHOW TABLES")
		requireCount(t, db, 3, "memory.near")
		require.ErrorIs(t, db.Ping(), hybridduck.ErrUnavailable)
		for _, statement := range []string{"FROM cloud.far, near", "CREATE TABLE cloud.t AS FROM near", "DROP TABLE IF EXISTS cloud.far", "FROM information_schema.tables"} {
			_, err := db.Exec(statement)
			require.ErrorIs(t, err, hybridduck.ErrUnavailable, statement)
		}
	}
	_, err = oracle.Open(t, "hybridduck", dsn+"&database=cloud").Exec("CREATE TABLE t(i INT)")
	require.ErrorIs(t, err, hybridduck.ErrUnavailable)

	site, err = server.Start(config)
	require.NoError(t, err)
	defer site.Close()
	for _, db := range []*sql.DB{knew, neverKnew} {
		require.Eventually(t, func() bool { _, err := db.Exec("FROM cloud.far"); return err == nil }, 20*time.Second, 10*time.Millisecond)
		requireCount(t, db, 30, "cloud.far, near")
		requireCount(t, db, 2, "information_schema.tables")
	}
}

func TestRestrictedLocalDatabase(t *testing.T) {
	site, path := siteWithTable(t), filepath.Join(t.TempDir(), "app.duckdb")
	plain, err := sql.Open("duckdb", path)
	require.NoError(t, err)
	mustExec(t, plain, "CREATE TABLE near AS FROM range(3) t(i); CREATE MACRO twice(x) AS 2 * x")
	require.NoError(t, plain.Close())

	for _, options := range []string{"access_mode=read_only", "lock_configuration=true&enable_external_access=false", "lock_configuration=true&allowed_configs=[threads]"} {
		t.Run(options, func(t *testing.T) {
			db := oracle.Open(t, "hybridduck", path+"?"+options+"&remote="+site.URL())
			n, stats := countOf(t, db, "cloud.far JOIN near ON far.i = twice(near.i)")
			require.Equal(t, 3, n)
			require.Equal(t, hybridduck.RoutePlanned, stats.Route, stats.Reason)
			mustExec(t, db, "BEGIN; CREATE OR REPLACE TABLE cloud.copy AS FROM near; COMMIT")
			requireCount(t, db, 3, "cloud.copy WHERE twice(i) >= 0")
			_, err := db.Exec("INSERT INTO near FROM cloud.far LIMIT 0; SET default_order = 'DESC'")
			require.Error(t, err)
		})
	}
}

func TestPoolsOnOneFile(t *testing.T) {
	site, path := siteWithTable(t), filepath.Join(t.TempDir(), "app.duckdb")
	first, second := oracle.Open(t, "hybridduck", path+"?remote="+site.URL()), oracle.Open(t, "hybridduck", path+"?remote="+site.URL())
	siteless := oracle.Open(t, "hybridduck", path)
	mustExec(t, first, "CREATE TABLE near AS FROM range(3) t(i); CREATE TABLE cloud.made AS FROM near; USE cloud; USE app")
	requireCount(t, second, 9, "cloud.made, near")
	mustExec(t, second, "DROP TABLE cloud.made; CREATE VIEW seen AS FROM cloud.far")
	requireCount(t, first, 30, "seen, near")

	// A pool reaches a site only with a token of its own.
	requireCount(t, siteless, 3, "near")
	for _, statement := range []string{"FROM cloud.far", "FROM seen", "CREATE TABLE cloud.t(i INT)", "DROP VIEW cloud.far"} {
		_, err := siteless.Exec(statement)
		require.Error(t, err, statement)
	}
	require.ErrorContains(t, oracle.Open(t, "hybridduck", path+"?remote="+sitetest.Start(t).URL()).Ping(), "name clash")

	require.NoError(t, first.Close())
	requireCount(t, second, 30, "seen, near")
	require.NoError(t, second.Close())
	requireCount(t, siteless, 1, "duckdb_databases")
}

// TestShareLocalOff watches the link. The local rows are 400 kB that cannot be compressed, and joining them on the
// site is by far the cheapest plan.
func TestShareLocalOff(t *testing.T) {
	site := sitetest.Start(t)
	require.NoError(t, site.Exec(context.Background(), `
		CREATE TABLE cloud.far AS SELECT hash(range) AS k, md5(range::VARCHAR) AS note, 0 AS n FROM range(60000);
		CREATE MACRO cloud.same(x) AS x`))
	wire, err := link.Start(site.Addr(), link.Profile{Up: 1e9, Down: 1e9})
	require.NoError(t, err)
	defer wire.Close()
	open := func(options string) *sql.DB {
		db := oracle.Open(t, "hybridduck", "?remote=quic://"+site.Token()+"@"+wire.Addr()+options)
		mustExec(t, db, "CREATE TABLE secret AS SELECT hash(range + 59990) AS k, hash(range, 1) AS v FROM range(50000)")
		return db
	}
	sent := func(db *sql.DB, placement hybridduck.Placement, statement string) (frames, packets int64) {
		var stats hybridduck.Stats
		before, _ := wire.Bytes()
		_, err := db.ExecContext(hybridduck.WithPlacement(hybridduck.WithStats(context.Background(), &stats), placement), statement)
		require.NoError(t, err, statement)
		after, _ := wire.Bytes()
		return stats.BytesSent, after - before
	}
	const join = "SELECT max(note) FROM cloud.far JOIN secret USING (k)"
	frames, packets := sent(open(""), hybridduck.PlacementRemote, join)
	require.Greater(t, min(frames, packets), int64(300_000))

	db := open("&share_local=off")
	for _, placement := range []hybridduck.Placement{hybridduck.PlacementCost, hybridduck.PlacementGreedy, hybridduck.PlacementLocal, hybridduck.PlacementRemote} {
		for _, statement := range []string{
			join,
			"SELECT count(*) FROM cloud.far WHERE k NOT IN (SELECT k FROM secret)",
			"UPDATE cloud.far SET n = n + 1 FROM secret WHERE far.k = secret.k",
			"CREATE OR REPLACE TABLE cloud.found AS SELECT note FROM cloud.far SEMI JOIN secret USING (k)",
		} {
			frames, packets := sent(db, placement, statement)
			require.Less(t, frames, int64(4000), statement)
			require.Less(t, packets, int64(200_000), "%s: more than acknowledgements", statement)
		}
	}
	for _, statement := range []string{
		"SELECT cloud.same(k) FROM secret",
		"MERGE INTO cloud.far USING secret USING (k) WHEN MATCHED THEN DELETE",
		"WITH gone AS (DELETE FROM cloud.far WHERE k IN (SELECT k FROM secret) RETURNING k) FROM gone",
	} {
		_, err := db.Exec(statement)
		require.ErrorContains(t, err, "share_local is off", statement)
	}
	requireCount(t, db, 60000, "cloud.far")
}

func TestCancelledWriteChangesNothing(t *testing.T) {
	db := oracle.Open(t, "hybridduck", "?remote="+siteWithTable(t).URL())
	db.SetMaxOpenConns(1)
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	mustExec(t, db, "CREATE VIEW endless AS FROM range(1000000000000)")
	_, err := db.ExecContext(ctx, "INSERT INTO cloud.far FROM endless")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	requireCount(t, db, 10, "cloud.far")
}

func TestNewConnectionsStartAfresh(t *testing.T) {
	db := oracle.Open(t, "hybridduck", "?database=cloud&remote="+siteWithTable(t).URL())
	db.SetMaxIdleConns(0)
	const state = `far WHERE current_database() = 'cloud' AND getvariable('v') IS NULL AND 1 / 2 > 0
		AND NOT EXISTS (FROM duckdb_prepared_statements() WHERE name = 'p')`
	for _, statement := range []string{
		"FROM far", "USE memory", "SET VARIABLE v = 1", "SET SESSION integer_division = true", "CREATE TEMP TABLE far(i INT)",
		"PREPARE p AS SELECT 1", "BEGIN; DELETE FROM far",
	} {
		mustExec(t, db, statement)
		requireCount(t, db, 10, state)
	}
}
