package remote_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

// A disk is a folder with the open folder "files" in it, beside a database and a file that are not to be read.
type disk struct {
	t    *testing.T
	root string
}

func newDisk(t *testing.T) disk {
	d := disk{t, t.TempDir()}
	d.write("files/a.csv", "i\n1\n")
	d.write("files/deep/b.csv", "i\n2\n")
	d.write("files/c.json", `{"i": 3}`)
	d.write("files-beside/secret.csv", "i\n99\n")
	return d
}

func (d disk) path(name string) string { return filepath.Join(d.root, name) }

// fill puts the open folder in place of DIR.
func (d disk) fill(sql string) string { return strings.ReplaceAll(sql, "DIR", d.path("files")) }

func (d disk) write(name, text string) {
	require.NoError(d.t, os.MkdirAll(filepath.Dir(d.path(name)), 0o700))
	require.NoError(d.t, os.WriteFile(d.path(name), []byte(text), 0o600))
}

func (d disk) link(name, target string) {
	require.NoError(d.t, os.Symlink(d.path(target), d.path(name)))
}

func (d disk) serve() *server.Server {
	return sitetest.StartWith(d.t, server.Config{
		AllowDirs: []string{d.path("files")}, Databases: []server.Database{{Name: "cloud", Path: d.path("cloud.duckdb")}, {Name: "other", Path: ":memory:"}},
	})
}

func TestAnOpenFolderCanOnlyBeRead(t *testing.T) {
	d := newDisk(t)
	s := d.serve()
	u := connect(t, s)
	require.NoError(t, s.Exec(t.Context(), d.fill("COPY (SELECT 4 AS i) TO 'DIR/d.parquet'")))
	d.link("files/inner.tsv", "files/a.csv")
	d.link("files/deep/loop", "files")
	u.exec(d.fill("CREATE VIEW listed AS FROM read_csv(['DIR/a.csv', 'DIR/deep/b.csv'], header = true)"))
	u.exec(d.fill("CREATE VIEW matched AS FROM read_csv('DIR/*.csv')"))
	u.exec(d.fill("CREATE MACRO bare() AS TABLE FROM 'DIR/*.csv'"))
	u.exec("CREATE VIEW outer_view AS FROM matched")
	for from, sum := range map[string]int64{
		"read_csv('DIR/a.csv')": 1, "read_csv_auto('DIR/**/b.csv', header = true)": 2, "read_json('DIR/c.json')": 3, "read_parquet($$DIR/*.parquet$$)": 4,
		"'DIR/d.parquet'": 4, `"DIR/./inner.tsv"`: 1, "listed": 3, "outer_view": 1, "bare()": 1, "query('FROM ''DIR/a.csv''')": 1,
		"read_csv('DIR/a.csv', store_rejects = true)": 1, "(SELECT count(*) AS i FROM glob('DIR/*.json'))": 1,
	} {
		rows, stats, err := u.fetch(t.Context(), reading, d.fill("SELECT sum(i)::BIGINT FROM "+from))
		require.NoError(t, err, from)
		require.Equal(t, table{{sum}}, valuesOf(t, rows), from)
		require.Nil(t, stats.Lineage, from)
	}
	u.cached("SELECT 1")

	d.link("files/db.csv", "cloud.duckdb")
	d.link("files/deep/out", "files-beside")
	for _, sql := range []string{
		"FROM read_csv('DIR/../files-beside/secret.csv')", "FROM read_csv('DIR-beside/secret.csv')", "FROM 'DIR-beside/secret.csv'", "FROM read_csv('a.csv')",
		"FROM read_blob('DIR/../cloud.duckdb')", `FROM read_blob('DIR/deep\..\..\cloud.duckdb')`, "FROM read_blob('DIR/db.csv')", "FROM 'DIR/db.csv'",
		"FROM read_blob('DIR/d?.*')", "FROM read_blob('DIR/[d]b.csv')", "FROM glob('DIR/deep/*/*')", "FROM glob('DIR/deep/**')", "FROM read_csv('DIR/deep')",
		"FROM read_blob(['DIR/a.csv', 'DIR/../cloud.duckdb'])", "FROM read_blob('DIR/' || '../cloud.duckdb')", "FROM read_blob(['DIR/a.csv'] || ['x'])",
		"FROM matched", "FROM outer_view", "FROM bare()", "FROM query_table('matched')", "FROM pragma_table_info('mat' || 'ched')",
		"FROM read_duckdb('DIR/x.duckdb')", "FROM 'DIR/x.duckdb'", "CREATE MACRO m(p) AS TABLE FROM read_blob(p)", "CREATE MACRO list_value(p) AS '/'",
		"COPY (SELECT 1) TO 'DIR/new.csv'", "WITH w AS (COPY (SELECT 1) TO 'DIR/a.csv') SELECT 1", "EXPORT DATABASE 'DIR/new'", "ATTACH 'DIR/new.duckdb'",
	} {
		_, err := u.try(writing, d.fill(sql))
		requireType(t, duckdb.ErrorTypePermission, err, sql)
	}
	require.Equal(t, int64(3), u.value("SELECT sum(i)::BIGINT FROM listed"))
	require.Equal(t, int64(3), u.value(d.fill("FROM read_json('DIR/*.json')")))

	scoped := dial(t, s.Addr(), newToken(t, s, server.Grant{Name: "scoped", Databases: []string{"cloud"}}))
	require.Equal(t, int64(3), scoped.value("SELECT sum(i)::BIGINT FROM listed"))
	for _, sql := range []string{"FROM read_csv('DIR/a.csv')", "FROM listed, x: 'DIR/a.csv'", "CREATE VIEW v AS FROM 'DIR/a.csv'", "FROM matched"} {
		_, err := scoped.try(writing, d.fill(sql))
		requireType(t, duckdb.ErrorTypePermission, err, sql)
	}
}

func TestTheDriverSeesEachChangeToASitesFiles(t *testing.T) {
	d := newDisk(t)
	db := oracle.Open(t, "hybridduck", "?max_staleness=1h&remote="+d.serve().URL())
	_, err := db.Exec(d.fill("CREATE VIEW cloud.v AS FROM read_csv('DIR/*.csv'); CREATE TABLE here AS SELECT range AS i FROM range(9)"))
	require.NoError(t, err)
	for want := int64(1); want < 4; want++ {
		for _, query := range []string{
			"SELECT sum(i) FROM cloud.v", "SELECT sum(i) FROM cloud.v JOIN here USING (i)",
			"FROM site_query('cloud', $$SELECT sum(i) FROM 'DIR/*.csv'$$)",
		} {
			var sum int64
			require.NoError(t, db.QueryRow(d.fill(query)).Scan(&sum), query)
			require.Equal(t, want, sum, query)
		}
		d.write("files/"+strings.Repeat("n", int(want))+".csv", "i\n1\n")
	}
}

func TestAFolderWithTheServersOwnFilesIsRefused(t *testing.T) {
	d := newDisk(t)
	d.link("alias", "files")
	d.write("state/tokens/x", "")
	memory := []server.Database{{Name: "cloud", Path: ":memory:"}}
	for want, config := range map[string]server.Config{
		"holds the database cloud": {AllowDirs: []string{d.path("files")}, Databases: []server.Database{{Name: "cloud", Path: d.path("alias/deep/new.duckdb")}}},
		"holds the state folder":   {AllowDirs: []string{d.path("alias")}, Databases: memory, StateDir: d.path("files/new/state")},
		"holds the tokens":         {AllowDirs: []string{d.path("state/tokens")}, Databases: memory, StateDir: d.path("state")},
		"holds the temporary":      {AllowDirs: []string{os.TempDir()}, Databases: memory},
		"holds the working":        {AllowDirs: []string{"."}, Databases: memory},
		"no such file":             {AllowDirs: []string{d.path("absent")}, Databases: memory},
		"not a folder":             {AllowDirs: []string{d.path("files/a.csv")}, Databases: memory},
	} {
		config.Listen = "127.0.0.1:0"
		_, err := server.Start(config)
		require.ErrorContains(t, err, want)
	}
}

func TestADatabaseInTheWorkingFolderIsNoTable(t *testing.T) {
	t.Chdir(t.TempDir())
	u := connect(t, sitetest.StartWith(t, server.Config{Databases: []server.Database{{Name: "cloud", Path: "data.duckdb"}}}))
	_, err := u.try(reading, "FROM data.duckdb")
	requireType(t, duckdb.ErrorTypePermission, err)
}
