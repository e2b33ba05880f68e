// Package gooseduck lets goose migrate a DuckDB database, on a site or local.
package gooseduck

import (
	"database/sql"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"
)

// NewProvider is goose.NewProvider with the versions in goose_db_version, in the default database of db.
// To migrate a site's database, name it in the DSN's database option.
func NewProvider(db *sql.DB, migrations fs.FS, options ...goose.ProviderOption) (*goose.Provider, error) {
	store, err := NewStore(goose.DefaultTablename)
	if err != nil {
		return nil, err
	}
	return goose.NewProvider(goose.DialectCustom, db, migrations, append([]goose.ProviderOption{goose.WithStore(store)}, options...)...)
}

// NewStore returns a store for goose.WithStore that keeps the versions in the given table. Dots separate the
// table's name from its qualifiers. It must be in the database that the migrations change, since a transaction
// writes to one database.
func NewStore(table string) (database.Store, error) {
	return database.NewStoreFromQuerier(table, querier{})
}

type querier struct{}

// CreateTable makes the version the key, so that of two racing runs of a migration only one commits.
func (querier) CreateTable(table string) string {
	return on(table, `CREATE TABLE %s (version_id BIGINT PRIMARY KEY, is_applied BOOLEAN NOT NULL,
		tstamp TIMESTAMPTZ NOT NULL DEFAULT now(), id BIGINT NOT NULL)`)
}

// InsertVersion numbers the versions in the order in which they were applied, which is the order to undo them in.
func (querier) InsertVersion(table string) string {
	return on(table, `INSERT INTO %s (version_id, is_applied, id) SELECT ?, ?, coalesce(max(id), 0) + 1 FROM %[1]s`)
}

func (querier) DeleteVersion(table string) string {
	return on(table, `DELETE FROM %s WHERE version_id = ?`)
}

func (querier) GetMigrationByVersion(table string) string {
	return on(table, `SELECT tstamp, is_applied FROM %s WHERE version_id = ?`)
}

func (querier) ListMigrations(table string) string {
	return on(table, `SELECT version_id, is_applied FROM %s ORDER BY id DESC, version_id DESC`)
}

func (querier) GetLatestVersion(table string) string {
	return on(table, `SELECT max(version_id) FROM %s`)
}

func on(table, format string) string {
	return fmt.Sprintf(format, `"`+strings.NewReplacer(`"`, `""`, `.`, `"."`).Replace(table)+`"`)
}
