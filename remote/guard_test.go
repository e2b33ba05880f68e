package remote_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

func TestOrdinarySQLIsAllowed(t *testing.T) {
	u := connect(t, sitetest.Start(t))
	for _, inTx := range []bool{false, true} {
		if inTx {
			u.Begin(false)
		}
		for sql := range strings.SplitSeq(`CREATE SCHEMA s
CREATE TABLE s.t(id INT PRIMARY KEY, copy VARCHAR, query VARCHAR, glob_ INT);
CREATE TABLE s.query(query INT)
ALTER TABLE s.query ADD COLUMN r DOUBLE DEFAULT random()
ALTER TABLE s.query ADD COLUMN n INT NOT NULL DEFAULT 1
INSERT INTO s.query(query) VALUES (1)
CREATE SEQUENCE s.q
CREATE TYPE s.mood AS ENUM ('a;b')
CREATE OR REPLACE MACRO s.m(x) AS TABLE FROM range(x)
CREATE VIEW s.v AS SELECT count(copy) AS copy FROM s.t
CREATE UNIQUE INDEX i ON s.t(copy)
CREATE TRIGGER tr AFTER INSERT ON s.t FOR EACH STATEMENT INSERT INTO s.query(query) VALUES (2)
COMMENT ON TABLE s.t IS 'COPY; read_csv('
/* first */ INSERT INTO s.t VALUES (nextval('s.q'), 'x', 'read_blob(''x'')', 1) -- ; COMMIT
DROP TRIGGER tr ON s.t
UPDATE s.t SET query = 'a' || chr(160) || ' ' WHERE copy = 'x'
MERGE INTO s.t USING (SELECT 2 AS id) n ON t.id = n.id WHEN NOT MATCHED THEN INSERT (id) VALUES (n.id)
WITH gone AS (DELETE FROM s.t WHERE id = 2 RETURNING id) SELECT count(*) FROM gone
PIVOT s.t ON copy USING sum(id)
CREATE TABLE s.p AS PIVOT s.t ON copy USING sum(id)
INSERT INTO s.p PIVOT s.t ON copy USING sum(id)
UNPIVOT s.t ON id, glob_
(SELECT 1) UNION (FROM s.v)
DESCRIBE s.t
SUMMARIZE s.t
SHOW ALL TABLES
PRAGMA table_info('s.t')
CALL pragma_table_info('s.t')
EXPLAIN ANALYZE FROM s.t
EXPLAIN (FORMAT json) (SELECT 1)
EXPLAIN (SELECT 1) UNION (SELECT 2)
SELECT stats(id)::VARCHAR, current_setting('TimeZone') FROM s.t TABLESAMPLE 100%
SELECT count(*) FROM s.m(2), unnest([1]), json_each('[1]'), test_all_types(), generate_series(1), repeat(1, 1)
SELECT count(*) FROM duckdb_tables(), duckdb_indexes(), information_schema.columns, information_schema.schemata, pg_catalog.pg_class
FROM query_table('s.t'), query('SELECT ''a'' FROM query_table(''s.v'')')
FROM histogram(s.t, id)
SELECT 1 AS show FROM s.t WHERE copy IN ('/a/b.csv', E'\n') AND query LIKE '/%.json'
SELECT 1, '/a.csv' FROM s.t WHERE copy IS DISTINCT FROM '/a.csv' UNION ALL SELECT 2, '/b.csv'
INSERT INTO s.t(id, copy, query) FROM (VALUES (7, '/a/b.db', '/a/b.csv'), (8, '/a/b.db.old', '/b.csv'))
ANALYZE s.t
VACUUM
TRUNCATE s.t
DROP SCHEMA s CASCADE`, "\n") {
			u.exec(sql)
		}
	}
	require.NoError(t, u.Rollback(t.Context()))
	u.exec("CREATE TABLE t AS SELECT 'x' AS k, 1 AS v")
	require.Equal(t, int64(1), u.value("SELECT x::BIGINT FROM (PIVOT t ON k USING sum(v))"))
	u.exec("CHECKPOINT")
}

func TestNoStatementReachesFilesOrSharedState(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cloud.duckdb")
	db, err := sql.Open("duckdb", path)
	require.NoError(t, err)
	_, err = db.Exec(strings.ReplaceAll(`CREATE TABLE t AS SELECT 1 AS i;
		CREATE VIEW hidden AS FROM read_blob('PATH'); CREATE VIEW "über" AS FROM hidden; CREATE VIEW "ü" AS FROM hidden;
		CREATE MACRO peek(p) AS TABLE FROM read_text(p); CREATE MACRO indirect() AS (SELECT count(*) FROM peek('PATH'))`, "PATH", path))
	require.NoError(t, err)
	require.NoError(t, db.Close())
	s := sitetest.StartWith(t, server.Config{Databases: []server.Database{{Name: "cloud", Path: path}}})
	u := connect(t, s)
	before, err := os.ReadFile(path)
	require.NoError(t, err)

	const copyTo = "COPY (SELECT 1) TO 'PATH' (FORMAT csv, USE_TMP_FILE false)"
	refused := func() {
		for _, sql := range []string{
			copyTo, "WITH w AS (" + copyTo + ") SELECT 1", "WITH w AS NOT MATERIALIZED (/**/" + copyTo + ") SELECT 1",
			"EXPLAIN ANALYZE " + copyTo, "EXPLAIN (ANALYZE) " + copyTo, "EXPLAIN ANALYZE WITH w AS (" + copyTo + ") SELECT 1",
			"WITH w AS\u00a0(\u00a0" + copyTo + ") SELECT 1", "FROM query('WITH w AS (" + strings.ReplaceAll(copyTo, "'", "''") + ") SELECT 1')",
			"FROM read_blob('PATH')", `FROM system.main."READ_blob" /**/ ('PATH')`, "FROM read_blob\u00a0('PATH')", "CALL read_text('PATH')", "SELECT 1from read_csv('PATH')",
			"INSERT INTO t SELECT size FROM read_blob('PATH')", "CREATE TABLE x AS FROM glob('*')", "DESCRIBE FROM sniff_csv('PATH')",
			"CREATE MACRO m(p) AS TABLE FROM read_blob(p)", "CREATE MACRO m(p) AS TABLE FROM query(p)", "CREATE VIEW v AS FROM read_blob('PATH')",
			"FROM query('FROM read_' || 'blob(''PATH'')')", "FROM query('FROM read_blob(''PATH'')')", "FROM query_table('hidden')",
			"FROM json_execute_serialized_sql(json_serialize_sql('SELECT 1'))", "PRAGMA json_execute_serialized_sql('x')", "SELECT json_serialize_plan('FROM t')",
			"FROM hidden", "FROM 'hidden'", "FROM über", "FROM peek('PATH')", "SELECT indirect()",
			"FROM `read_blob`('PATH')", `CALL E'read\x5fblob'('PATH')`, "FROM `hidden`", "FROM $$hidden$$", "SHOW 'main.hidden'", "FROM (SHOW allowed_paths)",
			"FROM histogram('hid' || 'den', size)", "FROM pragma_table_info('hid' || 'den')", "PRAGMA show('hid' || 'den')", "FROM 'PATH'",
			"FROM '/[.csv?t]mp/..PATH'", `FROM t, (t AS u JOIN "/[.csv?t]mp/..PATH" ON true)`, "FROM query_table('\"/[.csv?t]mp/..PATH\"')",
			"COMMIT; INSERT INTO t VALUES (2)", "SELECT 1; SELECT 2", "COMMIT", "BEGIN", "EXPLAIN ANALYZE COMMIT",
			"SET GLOBAL TimeZone = 'Asia/Tokyo'", "EXPLAIN ANALYZE SET GLOBAL TimeZone = 'Asia/Tokyo'", "RESET TimeZone", "SET VARIABLE x = 1", "USE system",
			"DETACH cloud", "ATTACH ':memory:' AS m", "ALTER DATABASE cloud SET ALIAS TO x", "EXPORT DATABASE 'x'", "IMPORT DATABASE 'x'", "PRAGMA import_database('x')",
			"INSTALL x", "LOAD json", "UPDATE EXTENSIONS", "CREATE SECRET (TYPE http)", "CREATE OR REPLACE TEMP SECRET (TYPE http)", "PREPARE p AS SELECT 1",
			"CALL enable_logging()", "PRAGMA enable_profiling", "SELECT write_log('x')", "FROM duckdb_logs", "FROM duckdb_settings()", "FROM pg_settings",
			"SELECT current_setting('allowed_paths')", "SELECT ('allowed_paths').current_setting()", "SHOW allowed_paths", "CALL dbgen(sf = 0)", "FORCE CHECKPOINT",
		} {
			_, err := u.try(writing, strings.ReplaceAll(sql, "PATH", path))
			requireType(t, duckdb.ErrorTypePermission, err, sql)
		}
	}
	refused()
	_, err = u.try(reading, `FROM "ü"`)
	requireType(t, duckdb.ErrorTypePermission, err)
	// These are left for DuckDB to refuse.
	for _, sql := range []string{
		"CREATE TABLE x AS " + copyTo, "WITH w AS (SET GLOBAL TimeZone = 'Asia/Tokyo') SELECT 1", "WITH w AS (DETACH cloud) SELECT 1", "WITH w AS (COMMIT) SELECT 1",
		"CREATE TABLE x AS EXPLAIN ANALYZE " + copyTo, "CREATE MACRO memory.main.m() AS 1", "CREATE MACRO system.main.m() AS 1",
		"DROP FUNCTION system.main.typeof", "SELECT 1 \x00", "SELECT " + strings.Repeat("(", 100000) + "1" + strings.Repeat(")", 100000),
		"SELECT 1" + strings.Repeat("+1", 100000), "SELECT " + strings.Repeat("- ", 100000) + "1", "SELECT NULL::INT" + strings.Repeat("[]", 100000),
	} {
		_, err := u.try(writing, strings.ReplaceAll(sql, "PATH", path))
		require.Error(t, err, "%.100s", sql)
	}
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)

	// Without the name that holds no word, the guard takes its quick path.
	u.exec(`DROP VIEW "ü"`)
	u.exec(`CREATE VIEW "ü" AS SELECT 1`)
	u.exec(`DROP VIEW "ü"`)
	refused()

	u.exec("CREATE TEMP TABLE t AS SELECT 99")
	u.exec("CREATE TEMP MACRO abs(x) AS 0")
	require.Equal(t, int32(1), u.value("SELECT abs(i) FROM t"))
}

func TestAReadOnlyTokenCannotWrite(t *testing.T) {
	s := sitetest.Start(t)
	require.NoError(t, s.Exec(t.Context(), "CREATE TABLE t AS SELECT 1 AS i; CREATE SEQUENCE q"))
	token, err := s.State().CreateToken(server.Grant{Name: "reader", ReadOnly: true})
	require.NoError(t, err)
	u := dial(t, s.Addr(), token.Text())
	for _, sql := range []string{
		"INSERT INTO t VALUES (2)", "WITH w AS (DELETE FROM t RETURNING i) FROM w", "WITH n AS (SELECT 2) INSERT INTO t FROM n", "EXPLAIN ANALYZE DELETE FROM t",
		"SELECT nextval('q')", "SELECT setval('q', 5)", "DROP TABLE t", "COMMENT ON TABLE t IS 'x'", "CHECKPOINT", "FROM query('WITH w AS (DELETE FROM t RETURNING i) FROM w')",
	} {
		_, err := u.try(writing, sql)
		require.Error(t, err, sql)
		u.Begin(false)
		_, err = u.try(reading, sql)
		require.Error(t, err, sql)
		require.NoError(t, u.Rollback(t.Context()))
	}
	require.Equal(t, table{{int32(1)}}, u.must(reading, "FROM t"))
	require.Equal(t, int64(1), connect(t, s).must(writing, "SELECT nextval('q')")[0][0])
}
