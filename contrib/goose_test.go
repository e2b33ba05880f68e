package contrib_test

import (
	"context"
	"database/sql"
	"testing"
	"testing/fstest"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/contrib/gooseduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
)

func migration(up, down string) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte("-- +goose Up\n" + up + "\n-- +goose Down\n" + down + "\n")}
}

func rowsOf(t *testing.T, db *sql.DB, query string) []string {
	t.Helper()
	var texts []string
	rows, err := db.Query("SELECT concat_ws(' ', *COLUMNS(*)) FROM (" + query + ")")
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var text string
		require.NoError(t, rows.Scan(&text))
		texts = append(texts, text)
	}
	require.NoError(t, rows.Err())
	return texts
}

const allTables = `SELECT database_name, table_name FROM duckdb_tables() ORDER BY ALL`

func TestGoose(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *sql.DB) {
		ctx := t.Context()
		files := fstest.MapFS{
			"1_users.sql": migration("CREATE TABLE users (id INTEGER PRIMARY KEY);\nINSERT INTO users VALUES (1);", "DROP TABLE users;"),
			"3_names.sql": migration("ALTER TABLE users ADD COLUMN name VARCHAR DEFAULT 'none';", "ALTER TABLE users DROP COLUMN name;"),
		}
		inGo := goose.NewGoMigration(4, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "UPDATE users SET name = ?", "Ada")
			return err
		}}, nil)
		provide := func() *goose.Provider {
			p, err := gooseduck.NewProvider(db, files, goose.WithGoMigrations(inGo), goose.WithAllowOutofOrder(true))
			require.NoError(t, err)
			return p
		}
		for _, want := range []int{3, 0} {
			applied, err := provide().Up(ctx)
			require.NoError(t, err)
			require.Len(t, applied, want)
		}
		require.Equal(t, []string{"1 Ada"}, rowsOf(t, db, "FROM users"))
		status, err := provide().Status(ctx)
		require.NoError(t, err)
		require.Equal(t, goose.StateApplied, status[0].State)
		require.WithinDuration(t, time.Now(), status[0].AppliedAt, time.Hour)

		files["2_late.sql"] = migration("CREATE TABLE late (i INTEGER);", "DROP TABLE late;")
		files["5_bad.sql"] = migration("CREATE TABLE half (i INTEGER);\nINSERT INTO users VALUES (1, 'again');", "")
		_, err = provide().Up(ctx)
		require.ErrorContains(t, err, "Duplicate key")
		require.Equal(t, []string{"cloud goose_db_version", "cloud late", "cloud users"}, rowsOf(t, db, allTables))
		version, err := provide().GetDBVersion(ctx)
		require.NoError(t, err)
		require.EqualValues(t, 4, version)

		undone, err := provide().Down(ctx)
		require.NoError(t, err)
		require.EqualValues(t, 2, undone.Source.Version, "the last to be applied")
		_, err = provide().DownTo(ctx, 0)
		require.NoError(t, err)
		require.Equal(t, []string{"cloud goose_db_version"}, rowsOf(t, db, allTables))
	})
}

func TestGooseWithAQualifiedTable(t *testing.T) {
	pair := oracle.New(t, "")
	store, err := gooseduck.NewStore(`cloud.my "versions"`)
	require.NoError(t, err)
	files := fstest.MapFS{"1_users.sql": migration("CREATE TABLE cloud.users (id INTEGER);", "")}
	provider, err := goose.NewProvider(goose.DialectCustom, pair.HybridDB, files, goose.WithStore(store))
	require.NoError(t, err)
	_, err = provider.Up(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{`cloud my "versions"`, "cloud users"}, rowsOf(t, pair.Other().HybridDB, allTables))
}
