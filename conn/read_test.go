package conn_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"math/big"
	"testing"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
)

func TestRoutes(t *testing.T) {
	p := crates(t, "")
	p.Script(`
		CREATE VIEW hidden AS FROM cloud.crate;
		CREATE MACRO twice(x) AS x * 2;
		CREATE TABLE qty(n INT);
		SET search_path = 'memory.main,cloud.main';
	`)
	for query, route := range map[string]hybridduck.Route{
		"SELECT id AS crate FROM pick":                         hybridduck.RouteLocal,
		"WITH crate AS (SELECT 1) FROM crate":                  hybridduck.RouteLocal,
		"SELECT qty, extract(year FROM seen) FROM crate":       hybridduck.RouteOneSite,
		"WITH pick AS (FROM crate) FROM pick, range(2)":        hybridduck.RouteOneSite,
		"SELECT rowid, * FROM crate":                           hybridduck.RouteOneSite,
		"FROM hidden":                                          hybridduck.RoutePlanned,
		"SELECT twice(qty), qty.twice() FROM crate":            hybridduck.RoutePlanned,
		"SELECT current_database(), id FROM crate":             hybridduck.RoutePlanned,
		"SELECT c.rowid, p.rowid FROM crate c, pick p":         hybridduck.RoutePlanned,
		"FROM crate JOIN pick USING (id)":                      hybridduck.RoutePlanned,
		"PIVOT (FROM crate JOIN pick USING (id)) ON qty":       hybridduck.RoutePlainScan,
		"SELECT id, id, 'a' || chr(0) FROM crate, qty, hidden": 0,
	} {
		if p.Same(query).Err == nil {
			require.Equal(t, route, p.Stats.Route, "%s: %s", query, p.Stats.Reason)
			require.Equal(t, route != hybridduck.RouteLocal, p.Stats.BytesReceived > 0, query)
		}
	}
	p.Query("FROM crate WHERE id = ?", 1)
	require.Equal(t, 1, p.Stats.RoundTrips)
	require.Contains(t, oracle.Fetch(context.Background(), p.Hybrid, "EXPLAIN ANALYZE FROM crate").Rows[0], "3 rows")
}

func TestWhatThePlannerMustNotSee(t *testing.T) {
	p := crates(t, "")
	p.Exec("CREATE SECURE VIEW sealed(a, b) AS SELECT id, qty FROM cloud.crate")
	for _, query := range []string{"SELECT b, tag FROM sealed JOIN pick ON a = id", "SELECT current_query() FROM cloud.crate"} {
		p.Query(query)
		require.Equal(t, hybridduck.RoutePlainScan, p.Stats.Route)
		require.Contains(t, oracle.Fetch(context.Background(), p.Hybrid, "EXPLAIN "+query).Rows[0], "plain scan")
	}
	p.Refuses("another text", "INSERT INTO cloud.crate(id, tag) VALUES (9, current_query())")
	p.Refuses("aggregate states", "CREATE TABLE cloud.states AS SELECT sum(id) EXPORT_STATE FROM pick")
}

func TestNames(t *testing.T) {
	p := crates(t, "", "cloud", "lake")
	p.Script(`
		CREATE SCHEMA cloud.attic;
		CREATE TABLE cloud.attic.crate AS SELECT 5 AS id;
		CREATE TABLE lake."a.b"("x""y" INT);
		INSERT INTO lake."a.b" VALUES (1);
		CREATE TABLE lake.crate AS SELECT 6 AS id;
		CREATE TABLE crate AS SELECT 7 AS id;
	`)
	for _, path := range []string{"", "cloud", "cloud.attic", "lake,cloud", "memory,cloud.attic", "cloud.attic,lake,memory"} {
		p.Exec("SET search_path = '" + path + "'")
		for _, table := range []string{"crate", "main.crate", "attic.crate", `"CLOUD".Crate`, "cloud.main.crate", `"a.b"`, "'crate'", "pick", "nope.crate"} {
			p.Same("SELECT #1 FROM " + table)
			p.Same("SELECT #1 FROM " + table + ", memory.pick p")
		}
		p.Exec("CREATE OR REPLACE TABLE made AS SELECT '" + path + "' AS path")
		p.Query("SELECT table_catalog, table_schema, table_name FROM information_schema.tables")
	}
	p.Exec("CREATE TEMP TABLE crate AS SELECT 8 AS id")
	p.Query("FROM crate")
	p.Query("FROM query_table('cloud.main.crate')")
}

type label string

func (l label) Value() (driver.Value, error) { return "as" + string(l), nil }

func TestParameters(t *testing.T) {
	p := crates(t, "")
	p.Exec("CREATE TABLE cloud.typed(d DATE, ts TIMESTAMP, tz TIMESTAMPTZ, ns TIMESTAMP_NS, l INT[], s STRUCT(a INT), u UUID, h HUGEINT, j JSON, b BLOB)")
	p.Exec("SET TimeZone = 'Asia/Tokyo'")
	when := time.Date(2026, 3, 1, 23, 30, 0, 1234, time.FixedZone("", 3600))
	args := []any{when, when, when, when, []int32{1, 2}, map[string]any{"a": int32(1)}, uuid.MustParse("00000000-0000-0000-0000-000000000007"),
		big.NewInt(5), []byte(`{"k":1}`), []byte{0, 255}}
	p.Exec("INSERT INTO cloud.typed VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", args...)
	for _, placement := range allPlacements {
		p := p.With(placement)
		for _, from := range []string{"cloud.typed", "cloud.typed, pick"} {
			for i, column := range []string{"d", "ts", "tz", "ns", "l", "s", "u", "h", "j", "b"} {
				p.Same("SELECT "+column+" = ? FROM "+from, args[i])
				p.Same("SELECT count(*) FROM "+from+" WHERE "+column+" = ?", args[i])
			}
			p.Query("SELECT $2, $1, typeof($1), $1 FROM "+from, 1, "it's ?; --\x00")
			p.Query("SELECT $b, h + $a FROM "+from, sql.Named("a", 1), sql.Named("b", 0.1))
			p.Query("SELECT ? IS NULL, ?, ? FROM "+from+" LIMIT ?", nil, when, duckdb.Typed(when, duckdb.TYPE_DATE), 1)
			p.Fails("SELECT ?, ? FROM "+from, 1)
		}
		p.Query("FROM cloud.crate c, pick WHERE c.tag = ? AND c.id = ANY(?)", label("h"), []int32{1, 3})
		p.Query("FROM cloud.crate c, pick WHERE c.seen < ? AND list_contains(?::INT[], c.id)", when, []int32{1, 3})
		require.Equal(t, hybridduck.RoutePlanned, p.Stats.Route, p.Stats.Reason)
		p.Fails("FROM cloud.crate c, pick WHERE c.id = ?", "seven")
	}
}

func TestPreparedStatements(t *testing.T) {
	p, ctx := crates(t, ""), context.Background()
	count := func(query string) func(arg any) int {
		stmt, err := p.Hybrid.PrepareContext(ctx, query)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, stmt.Close()) })
		return func(arg any) (n int) {
			require.NoError(t, stmt.QueryRow(arg).Scan(&n))
			return n
		}
	}
	local, remote := count("SELECT count(*) FROM pick WHERE id > ?"), count("SELECT count(*) FROM cloud.crate WHERE id > ?")
	mixed := count("SELECT count(*) FROM cloud.crate JOIN pick USING (id) WHERE id > ?")
	require.Equal(t, []int{3, 3, 2}, []int{local(0), remote(0), mixed(0)})
	p.Other().Exec("CREATE OR REPLACE TABLE cloud.crate AS SELECT 'x' AS first, 9 AS id")
	require.Equal(t, []int{2, 1, 1}, []int{local(1), remote(1), mixed(1)})

	for _, bad := range []string{"SELEC 1", "SELECT nope FROM cloud.crate", "FROM nope", "INSERT INTO cloud.crate VALUES ("} {
		_, err := p.Hybrid.PrepareContext(ctx, bad)
		require.Error(t, err, bad)
	}

	p.Script(`
		PREPARE add AS INSERT INTO cloud.crate VALUES ($1, $2);
		PREPARE find AS SELECT $k, id + $k FROM cloud.crate JOIN pick USING (id);
		EXECUTE add('y', 1);
		EXECUTE add(DATE '2026-01-01', 2.6);
	`)
	p.Query("FROM cloud.crate")
	p.Query("EXECUTE find(k := 1)")
	p.Fails("EXECUTE add(1)")
	p.Exec("DEALLOCATE add")
	p.Fails("EXECUTE add('z', 3)")
}

func TestConnectionState(t *testing.T) {
	p := crates(t, "")
	both := func() {
		t.Helper()
		for _, from := range []string{"cloud.crate c", "cloud.crate c, (FROM pick LIMIT 1) p"} {
			p.Ordered("SELECT c.id, seen::DATE, qty / 2, c.tag = 'ash', getvariable('v') FROM " + from + " ORDER BY qty")
			p.Ordered("SELECT c.id, seen::DATE, qty / 2, c.tag = 'ash' FROM " + from + " ORDER BY qty")
		}
	}
	for _, set := range []string{
		"SET TimeZone = 'America/Lima'", "SET integer_division = true", "SET default_null_order = 'NULLS_FIRST'",
		"SET default_collation = 'nocase'", "SET VARIABLE v = (SELECT max(qty) FROM cloud.crate)", "RESET TimeZone",
	} {
		p.Exec(set)
		both()
		p.Exec("BEGIN")
		both()
		p.Exec("COMMIT")
	}
	p.Sibling().Exec("SET GLOBAL default_order = 'DESC'")
	both()
}

func TestLockingTheConfigurationLater(t *testing.T) {
	p := crates(t, "")
	p.Script("BEGIN;\nFROM cloud.crate, pick;\nCOMMIT;\nSET lock_configuration = true")
	for _, begin := range []string{"SELECT 1", "BEGIN"} {
		p.Exec(begin)
		p.Query("FROM cloud.crate JOIN pick USING (id)")
		p.Query("SELECT table_name FROM duckdb_tables()")
		p.Exec("UPDATE cloud.crate SET qty = 1 FROM pick WHERE pick.id = crate.id")
	}
}

func TestCollationsCrossSites(t *testing.T) {
	p := crates(t, "")
	p.Script(`
		CREATE TABLE cloud.word(w VARCHAR COLLATE NOCASE.NOACCENT);
		INSERT INTO cloud.word VALUES ('Élm'), ('oak');
		CREATE TABLE word AS FROM cloud.word;
		CREATE TABLE cloud.again AS FROM word;
		CREATE VIEW cloud.seen AS FROM cloud.word;
		MERGE INTO cloud.crate USING (SELECT tag COLLATE NOCASE AS t FROM pick WHERE id = 1) ON tag = t WHEN MATCHED THEN UPDATE SET qty = 0;
	`)
	for _, table := range []string{"cloud.word", "word", "cloud.again", "cloud.seen"} {
		p.Query("SELECT id FROM pick JOIN " + table + " ON w = tag")
	}
}

func TestSiteObjects(t *testing.T) {
	p := crates(t, "")
	p.Script(`
		CREATE SEQUENCE cloud.serial;
		CREATE TYPE cloud.mood AS ENUM ('low', 'o''k');
		CREATE MACRO cloud.plus(x, y := 1) AS x + y;
		CREATE MACRO cloud.heavy(n) AS TABLE FROM cloud.crate WHERE qty > n;
		CREATE TYPE size AS ENUM ('s', 'm');
		CREATE TABLE cloud.shirt(s size, sizes size[], both_ STRUCT(a size, b cloud.mood));
		CREATE TABLE feeling(m cloud.mood);
		INSERT INTO feeling VALUES ('low');
		INSERT INTO pick SELECT cloud.plus(id), tag FROM pick;
		INSERT INTO cloud.crate(id) SELECT 100 + nextval('cloud.serial') FROM pick;
	`)
	p.Query("SELECT nextval('cloud.serial'), 'low'::cloud.mood")
	p.Query("SELECT cloud.plus(p.id), h.tag FROM pick p JOIN cloud.heavy(1) h USING (id)")
	p.Query("SELECT nextval('cloud.serial') FROM pick")
	p.Query("CALL cloud.heavy(3)")
	p.Query("DESCRIBE cloud.shirt")
	p.Query("FROM feeling, cloud.crate")
	p.Exec("CREATE SEQUENCE mine")
	p.Fails("CREATE TABLE cloud.t(i INT DEFAULT nextval('mine'))")
	p.Fails("INSERT INTO cloud.crate(id) SELECT 200 + nextval('mine')")
	p.Fails("INSERT INTO pick(id) SELECT nextval('cloud.serial')")
	p.Exec("CREATE TEMP TABLE drawn AS SELECT nextval('cloud.serial') > 0")
	p.Fails("FROM cloud.nope, pick")
	require.Zero(t, p.Stats.BytesSent)
	p.Refuses("not on that site", "CREATE VIEW cloud.v AS FROM memory.pick")
}

type shout struct{}

func (shout) Config() duckdb.ScalarFuncConfig {
	varchar, _ := duckdb.NewTypeInfo(duckdb.TYPE_VARCHAR)
	return duckdb.ScalarFuncConfig{InputTypeInfos: []duckdb.TypeInfo{varchar}, ResultTypeInfo: varchar}
}

func (shout) Executor() duckdb.ScalarFuncExecutor {
	return duckdb.ScalarFuncExecutor{RowExecutor: func(values []driver.Value) (any, error) { return values[0].(string) + "!", nil }}
}

func TestGoFunctions(t *testing.T) {
	p := crates(t, "")
	require.NoError(t, hybridduck.RegisterScalarUDF(p.Hybrid, "Shout", shout{}))
	require.NoError(t, duckdb.RegisterScalarUDF(p.Plain, "Shout", shout{}))
	require.ErrorContains(t, hybridduck.RegisterScalarUDF(p.Plain, "other", shout{}), "another driver")
	for _, placement := range allPlacements {
		p := p.Sibling().With(placement)
		p.Query("SELECT shout(tag) FROM cloud.crate WHERE shout(tag) <> 'ash!'")
		p.Exec("UPDATE cloud.crate SET tag = shout(tag)")
	}
	p.Query("FROM cloud.crate")
}

func TestAnotherClientsChanges(t *testing.T) {
	p := crates(t, "")
	other := p.Other()
	p.Exec("CREATE VIEW hidden AS FROM cloud.crate")
	for _, begin := range []string{"SELECT 1", "BEGIN"} {
		for _, step := range [][2]string{
			{"CREATE TABLE cloud.fresh AS SELECT 1 AS id", "FROM cloud.fresh JOIN pick USING (id)"},
			{"ALTER TABLE cloud.crate ADD COLUMN extra INT DEFAULT 5", "SELECT extra FROM cloud.crate, pick"},
			{"ALTER TABLE cloud.crate DROP COLUMN extra", "FROM hidden"},
			{"CREATE OR REPLACE TABLE cloud.fresh AS SELECT 1.5 AS id", "PIVOT (FROM cloud.fresh, pick) ON tag"},
			{"CREATE SCHEMA cloud.attic; CREATE TABLE cloud.attic.t(i INT)", "SELECT table_name FROM duckdb_tables()"},
			{"CREATE SCHEMA cloud.loft", "USE cloud.loft; USE memory"},
			{"CREATE TYPE cloud.mood AS ENUM ('a')", "SELECT 'a'::cloud.mood FROM pick"},
			{"DROP TABLE cloud.fresh; DROP SCHEMA cloud.attic CASCADE; DROP SCHEMA cloud.loft; DROP TYPE cloud.mood", "FROM cloud.fresh, pick"},
		} {
			other.Exec(step[0])
			p.Exec(begin)
			p.Same(step[1])
			p.Same("COMMIT")
		}
	}
	p.Exec("SET search_path = 'memory.main,cloud.main'")
	other.Exec("CREATE TABLE cloud.late(i INT)")
	p.Exec("DROP TABLE IF EXISTS late")
	other.Fails("FROM cloud.late")
}

func TestOpenRowsDoNotBlockTheConnection(t *testing.T) {
	p, ctx := crates(t, ""), context.Background()
	p.Exec("CREATE TABLE cloud.big AS SELECT range AS i, md5(range::VARCHAR) AS note FROM range(400000)")
	for _, query := range []string{"SELECT i, note FROM cloud.big", "SELECT i, note FROM cloud.big, (FROM pick LIMIT 1)"} {
		tx, err := p.Hybrid.BeginTx(ctx, nil)
		require.NoError(t, err)
		require.NoError(t, tx.QueryRow(query).Scan(new(int), new(string)))
		rows, err := tx.Query(query)
		require.NoError(t, err)
		_, err = tx.Exec("DELETE FROM cloud.big")
		require.NoError(t, err)
		n := 0
		for rows.Next() {
			n++
		}
		require.NoError(t, rows.Err())
		require.Equal(t, 400000, n)
		require.NoError(t, tx.Rollback())
	}
}

func TestPlainScanOfALargeTable(t *testing.T) {
	p := crates(t, "")
	p.Script(`
		CREATE TABLE cloud.big AS SELECT range AS i FROM range(150000);
		CREATE VIEW cloud.endless AS SELECT range AS i FROM range(1000000000000);
		CREATE SECURE VIEW sealed AS FROM cloud.big;
		CREATE SECURE VIEW endless AS FROM cloud.endless;
	`)
	p.Query("SELECT count(*), sum(a.i) FROM sealed a JOIN sealed b USING (i)")
	p.Query("WITH RECURSIVE walk(n) AS (SELECT 1 UNION SELECT i * 7 FROM walk JOIN sealed ON i = n) FROM walk")
	p.Query("FROM endless LIMIT 3")
	require.Equal(t, hybridduck.RoutePlainScan, p.Stats.Route)
}

func TestSiteQuery(t *testing.T) {
	p, ctx := crates(t, ""), context.Background()
	got := oracle.Fetch(ctx, p.Hybrid, "SELECT q.*, p.tag FROM site_query('cloud', ?) q JOIN pick p USING (id) ORDER BY id", "SELECT id, qty, qty FROM cloud.crate;")
	require.NoError(t, got.Err)
	require.Equal(t, []string{"id INTEGER", "qty INTEGER", "qty_1 INTEGER", "tag VARCHAR"}, got.Columns)
	require.Equal(t, []string{"int32(1) int32(7) int32(7) string(ASH)", "int32(3) int32(2) int32(2) string(ash)"}, got.Rows)
	got = oracle.Fetch(ctx, p.Hybrid, "SELECT count(*) FROM site_query('cloud', 'FROM crate') q, cloud.crate")
	require.Equal(t, oracle.Result{Columns: []string{"count_star() BIGINT"}, Rows: []string{"int64(9)"}}, got)
	require.NoError(t, p.Hybrid.QueryRowContext(ctx, "FROM site_query('cloud', 'FROM range(1000000000000)')").Scan(new(int)), "it streams")
	p.Refuses("no site has a database", "FROM site_query('nope', 'SELECT 1')")
	p.Refuses("write nothing", "FROM site_query('cloud', 'DELETE FROM cloud.crate')")
	p.Refuses("nope", "FROM site_query('cloud', 'SELECT nope')")
	p.Query("FROM cloud.crate")
}

func TestIntrospection(t *testing.T) {
	p := crates(t, "", "cloud", "lake")
	p.Script(`
		CREATE SCHEMA lake.attic;
		CREATE TABLE lake.attic.part(id INT PRIMARY KEY, name VARCHAR NOT NULL DEFAULT 'x', price DECIMAL(9, 2), UNIQUE (name));
		CREATE TABLE lake.attic.line(part INT REFERENCES attic.part(id));
		CREATE INDEX by_qty ON cloud.crate(qty);
		CREATE VIEW cloud.heavy AS FROM cloud.crate WHERE qty > 2;
		CREATE SEQUENCE cloud.serial;
		CREATE TYPE cloud.mood AS ENUM ('low');
		CREATE MACRO cloud.plus(x) AS x + 1;
		COMMENT ON COLUMN cloud.crate.qty IS 'pieces';
	`)
	for _, query := range []string{
		"FROM information_schema.tables", "FROM information_schema.columns", "FROM information_schema.schemata",
		"FROM information_schema.key_column_usage", "FROM information_schema.referential_constraints", "FROM information_schema.views",
		"FROM sqlite_master", "SHOW ALL TABLES", "SHOW TABLES", "SHOW TABLES FROM lake.attic", "SHOW DATABASES", "SHOW threads",
		"SELECT relname, nspname, attname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid WHERE relkind = 'r'",
		"SELECT relname, description FROM pg_description JOIN pg_class c ON c.oid = objoid WHERE description IS NOT NULL",
		"SELECT function_name, database_name FROM duckdb_functions() WHERE NOT internal OR function_name LIKE 'hybridduck%'",
		"SELECT type_name, labels FROM duckdb_types() WHERE NOT internal", "SELECT sequence_name FROM duckdb_sequences()",
		"SELECT index_name, table_name FROM duckdb_indexes() JOIN duckdb_tables() USING (table_oid, table_name)",
		"DESCRIBE cloud.crate", "DESCRIBE FROM cloud.crate", "SHOW lake.attic.part", "PRAGMA table_info('cloud.crate')", "PRAGMA table_info(cloud.crate)",
		"CALL pragma_table_info('cloud.crate')", "FROM (DESCRIBE cloud.crate), pick", "FROM pragma_table_info('cloud.crate') a, pragma_table_info('pick')",
		"SELECT column_name, min, count FROM (SUMMARIZE cloud.crate)", "DESCRIBE FROM cloud.crate, pick, cloud.heavy",
		"SELECT key, \"default\" FROM (DESCRIBE SELECT p.name, p.id + 1, max(c.id) OVER (), p.id FROM lake.attic.part p, cloud.crate c LIMIT 1)",
		"SELECT table_name FROM duckdb_tables()",
	} {
		p.Same(query)
	}
}
