package conn_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

// TestWrites runs each statement with its target t and its source s in every pair of places.
func TestWrites(t *testing.T) {
	statements := []string{
		"INSERT INTO $t SELECT k + 10, v, 1 FROM $s WHERE k IS NOT NULL RETURNING *",
		"INSERT INTO $t BY NAME SELECT k + 20 AS id FROM $s WHERE k > 1",
		"INSERT INTO $t AS x (id, tag) (SELECT k, v FROM $s WHERE k > 0) ON CONFLICT (id) DO UPDATE SET tag = excluded.tag || x.tag",
		"INSERT OR IGNORE INTO $t(id) SELECT a.k FROM $s a JOIN $s b ON a.k = b.k",
		"WITH w AS (FROM $s WHERE k > 1) INSERT INTO $t(id) SELECT k + 30 FROM w",
		"INSERT INTO $t VALUES (40, DEFAULT, (SELECT max(k) FROM $s)), (41, 5, '6')",
		"INSERT INTO $t(id) SELECT k FROM $s",
		"INSERT INTO $t(id) SELECT v FROM $s",
		"INSERT INTO $t(id) SELECT nope FROM $s",
		"UPDATE $t SET tag = v, qty = DEFAULT FROM $s WHERE id = k RETURNING id, tag",
		"UPDATE $t x SET qty = (SELECT count(*) FROM $s WHERE k < x.id), tag = 'set'",
		"UPDATE $t SET qty = qty + 1 WHERE $t.id IN (SELECT k FROM $s) AND tag IS DISTINCT FROM 'x'",
		"UPDATE $t SET (qty, tag) = (k, v) FROM $s WHERE id = k",
		"UPDATE $t SET qty = -k FROM $s WHERE id = k",
		"WITH w AS (FROM $s) UPDATE $t SET tag = (SELECT min(v) FROM w)",
		"DELETE FROM $t AS x USING $s WHERE x.id = k + 10 RETURNING *",
		"DELETE FROM $t WHERE id NOT IN (SELECT k FROM $s WHERE k > 0) AND id > 30",
		"MERGE INTO $t USING $s ON id = k + 50 WHEN NOT MATCHED AND k > 0 THEN INSERT (id, tag) VALUES (k + 50, v)",
		"MERGE INTO $t x USING (SELECT k AS id, v FROM $s WHERE k > 0) y USING (id) WHEN MATCHED THEN UPDATE SET tag = v WHEN NOT MATCHED BY SOURCE AND x.id > 52 THEN DELETE RETURNING merge_action, id",
		"WITH gone AS (DELETE FROM $t WHERE id IN (SELECT k FROM $s) RETURNING id) SELECT count(*), max(v) FROM gone, $s",
		"CREATE TABLE $t_copy AS SELECT k, k, NULL AS n, [v] FROM $s; FROM $t_copy",
		"CREATE OR REPLACE TABLE $t_copy(a) AS FROM $s WITH NO DATA; FROM $t_copy",
		"CREATE TYPE $t_enum AS ENUM (SELECT v FROM $s ORDER BY v); SELECT enum_range(NULL::$t_enum)::VARCHAR",
		"TRUNCATE $t",
	}
	for i, places := range [][2]string{{"cloud", "memory"}, {"memory", "cloud"}, {"cloud", "lake"}, {"cloud", "cloud"}} {
		t.Run(places[0]+" from "+places[1], func(t *testing.T) {
			p := crates(t, "", "cloud", "lake").With(allPlacements[i])
			names := strings.NewReplacer("$t", places[0]+".t", "$s", places[1]+".s")
			p.Script(names.Replace(`
				CREATE TABLE $t(id INT PRIMARY KEY, tag VARCHAR DEFAULT 'new', qty INT DEFAULT 3 CHECK (qty >= 0));
				INSERT INTO $t VALUES (1, 'a', 1), (2, NULL, NULL), (3, 'c', 3);
				CREATE TABLE $s AS FROM (VALUES (1, 'x'), (NULL, 'y'), (3, 'z'), (4, 'w')) t(k, v);
			`))
			for _, statement := range statements {
				p.Exec("BEGIN")
				p.Same(names.Replace(statement))
				p.Same(names.Replace("FROM $t"))
				p.Exec("ROLLBACK")
				p.Same(names.Replace(statement))
				p.Query(names.Replace("FROM $t"))
			}
		})
	}
}

func TestWriteParameters(t *testing.T) {
	p := crates(t, "")
	when := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	p.Exec("INSERT INTO cloud.crate SELECT id + ?, ?, 1, ? FROM pick WHERE id > ? ON CONFLICT DO UPDATE SET qty = ?", 2, "t", when, 0, 5)
	p.Exec("UPDATE cloud.crate SET seen = $3, qty = p.id + $1 FROM pick p WHERE p.id = crate.id AND p.id >= $2 - $1", 1, 2, when)
	p.Query("DELETE FROM cloud.crate USING pick p WHERE crate.id = p.id + ? RETURNING id", 2)
	p.Exec("INSERT INTO cloud.crate(id) VALUES (41); INSERT INTO cloud.crate(id) VALUES (?)", 42)
	p.Fails("INSERT INTO cloud.crate(id) VALUES (43); SELEC")
	p.Fails("INSERT INTO cloud.crate(id) VALUES (?); SELECT 1", 44)
	p.Query("FROM cloud.crate")
}

func TestRemoteToRemoteWriteMovesNoRows(t *testing.T) {
	p := crates(t, "placement=remote")
	p.Script(`
		CREATE TABLE cloud.big AS SELECT range AS i, md5(range::VARCHAR) AS note FROM range(100000);
		CREATE VIEW hidden AS FROM cloud.big;
	`)
	for _, statement := range []string{
		"CREATE TABLE cloud.again AS FROM cloud.big",
		"INSERT INTO cloud.again FROM hidden",
		"UPDATE cloud.again SET note = note || p.tag FROM pick p WHERE i % 10 = p.id",
	} {
		p.Exec(statement)
		require.Less(t, p.Stats.BytesReceived+p.Stats.BytesSent, int64(10000), statement)
	}
	p.Query("SELECT sum(hash(i, note)) FROM cloud.again")
}

func TestCopy(t *testing.T) {
	p := crates(t, "")
	file := filepath.Join(t.TempDir(), "rows.csv")
	p.Script(strings.ReplaceAll(`
		CREATE TABLE cloud.price(amount DECIMAL(30, 10), doubled AS (amount * 2), note VARCHAR DEFAULT 'none');
		COPY (SELECT '12345678901234567890.0123456789', '007') TO $f;
		COPY cloud.price FROM $f;
		COPY cloud.price(amount) TO $f (HEADER false);
		COPY cloud.price(amount) FROM $f;
		COPY (SELECT c.id, p.tag FROM cloud.crate c JOIN pick p USING (id) ORDER BY 1) TO $f (DELIMITER ';');
		BEGIN;
		COPY cloud.price FROM $f;
		COPY cloud.price FROM $f;
		COMMIT;
	`, "$f", "'"+file+"'"))
	p.Ordered("FROM cloud.price")
	p.Query("FROM read_csv(?) JOIN cloud.crate USING (id)", file)
	p.Fails("COPY cloud.crate(id, tag) FROM '" + file + "'")
	p.Fails("COPY cloud.crate FROM '" + file + ".missing'")
	p.Fails("COPY cloud.nope FROM '" + file + "'")
	p.Query("SELECT table_name FROM duckdb_tables()")
}

func TestCopyFromDatabase(t *testing.T) {
	p := crates(t, "", "cloud", "lake")
	p.Script(`
		CREATE SCHEMA attic;
		CREATE TYPE mood AS ENUM ('low', 'high');
		CREATE SEQUENCE serial;
		CREATE TABLE attic.part(id INT PRIMARY KEY DEFAULT nextval('serial'), m mood, next AS (id + 1));
		CREATE TABLE attic.line(part INT REFERENCES attic.part(id));
		INSERT INTO attic.part(m) VALUES ('low'), ('high');
		INSERT INTO attic.line VALUES (2);
		CREATE INDEX by_tag ON pick(tag);
		CREATE VIEW named AS SELECT tag FROM pick;
		COMMENT ON COLUMN pick.id IS 'it''s';
		COPY FROM DATABASE memory TO lake;
		ATTACH ':memory:' AS back;
		COPY FROM DATABASE lake TO back (SCHEMA);
		COPY FROM DATABASE lake TO back (DATA);
	`)
	for _, db := range []string{"lake", "back"} {
		p.Query(fmt.Sprintf("INSERT INTO %s.attic.part(m) VALUES ('low') RETURNING *", db))
		p.Query(fmt.Sprintf("FROM %[1]s.attic.part, %[1]s.attic.line, %[1]s.named", db))
	}
	p.Fails("COPY FROM DATABASE memory TO lake")
	p.Query("SELECT database_name, schema_name, table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal")
	p.Query("SELECT current_database(), database_name, index_name FROM duckdb_indexes()")
}

func TestDefinitions(t *testing.T) {
	p := crates(t, "")
	p.Exec("SET search_path = 'memory.main,cloud.main'")
	for _, statement := range []string{
		"CREATE UNIQUE INDEX one ON crate(qty)", "INSERT INTO crate(id, qty) VALUES (9, 7)", "DROP INDEX one",
		"ALTER TABLE crate RENAME TO box", "COMMENT ON TABLE box IS 'wood'", "ALTER TABLE box ALTER tag TYPE VARCHAR USING upper(tag)",
		"CREATE TABLE cloud.log(n INT)", "CREATE TRIGGER note AFTER INSERT ON box FOR EACH STATEMENT INSERT INTO log VALUES (1)",
		"INSERT INTO box(id) SELECT id + 10 FROM pick WHERE id > 0", "FROM log", "DROP TRIGGER note ON box",
		"CREATE VIEW cloud.pick AS SELECT id FROM box", "CREATE VIEW cloud.outer_ AS FROM pick", "FROM cloud.outer_",
		"DROP TABLE outer_", "DROP VIEW outer_", "ANALYZE box", "CREATE MACRO cloud.f(x) AS 1", "CREATE MACRO f(x) AS 2",
		"SELECT f(0) FROM box", "SELECT cloud.f(0) FROM box", "DROP MACRO f", "SELECT f(0) FROM box", "DROP MACRO f", "SELECT f(0)",
		"CREATE SCHEMA cloud.a", "CREATE SCHEMA cloud.a.b", "CREATE TABLE cloud.a.b.t AS SELECT 1 AS id", "FROM cloud.a.b.t", "DROP SCHEMA cloud.a CASCADE",
		"DROP TABLE box", "SELECT table_catalog, table_name FROM information_schema.tables",
	} {
		p.Same(statement)
	}
}

func TestStatementsThatWouldChangeOnlyTheMirror(t *testing.T) {
	p := crates(t, "")
	p.Exec("USE cloud")
	dir := t.TempDir()
	for _, statement := range []string{
		"DETACH cloud", "ATTACH OR REPLACE ':memory:' AS cloud", "ALTER DATABASE cloud SET ALIAS TO sky", "CALL dbgen(sf = 0)",
		"EXPORT DATABASE '" + dir + "'", "IMPORT DATABASE '" + dir + "'", "PRAGMA copy_database('memory', 'cloud')",
	} {
		p.Refuses("a site's database", statement)
	}
	_, err := p.Hybrid.ExecContext(context.Background(), "EXPLAIN DELETE FROM crate USING memory.pick; EXPLAIN ANALYZE CREATE TABLE made AS FROM memory.pick")
	require.NoError(t, err)
	_, err = p.Plain.ExecContext(context.Background(), "CREATE TABLE made AS FROM memory.pick")
	require.NoError(t, err)
	p.Other().Query("FROM cloud.crate, cloud.made")
	p.Query("FROM memory.pick")
	require.Equal(t, hybridduck.RouteLocal, p.Stats.Route)
}

func TestALocalViewOfARemoteRowidSaysWhyItFails(t *testing.T) {
	crates(t, "").Refuses("a local view cannot use the rowid of a site's table", "CREATE VIEW v AS SELECT rowid FROM cloud.crate")
}

func TestACopiedDefinitionCannotReachTheClient(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "mine.csv")
	require.NoError(t, os.WriteFile(file, []byte("secret\n1\n"), 0o600))
	site := sitetest.StartWith(t, server.Config{AllowDirs: []string{dir}})
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec("CREATE TABLE cloud.node(id INT PRIMARY KEY, parent INT REFERENCES node(id), made TIMESTAMP DEFAULT now())")
	require.NoError(t, err)
	for _, body := range []string{"FROM read_csv('" + file + "')", "FROM node, read_text('" + file + "')", "FROM duckdb_tables()"} {
		_, err = db.Exec("CREATE OR REPLACE VIEW cloud.v AS " + body)
		require.NoError(t, err)
		_, err = db.Exec("COPY FROM DATABASE cloud TO memory")
		require.ErrorContains(t, err, "a definition from a site cannot use", body)
	}
	_, err = db.Exec("DROP VIEW cloud.v; COPY FROM DATABASE cloud TO memory; FROM memory.node")
	require.NoError(t, err)
}
