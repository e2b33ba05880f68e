// Package gormduck is a GORM dialect for hybridduck.
//
// A model's table is in the DSN's default database, unless its name is qualified, as in "cloud.orders".
// DuckDB has no savepoints, so a nested Transaction fails with gorm.ErrUnsupportedDriver.
package gormduck

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/duckdb/duckdb-go/v2"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/migrator"
	"gorm.io/gorm/schema"

	_ "github.com/hybridduck/hybridduck" // registers the driver
)

// Open returns a dialector for gorm.Open that opens a hybridduck DSN.
func Open(dsn string) gorm.Dialector {
	return dialector{func() (*sql.DB, error) { return sql.Open("hybridduck", dsn) }}
}

// New returns a dialector for gorm.Open that uses a pool which is open already.
func New(db *sql.DB) gorm.Dialector {
	return dialector{func() (*sql.DB, error) { return db, nil }}
}

// A dialector hides its DSN in a function, so that printing a gorm.Config shows no token.
type dialector struct{ open func() (*sql.DB, error) }

var _ gorm.ErrorTranslator = dialector{}

func (dialector) Name() string { return "duckdb" }

func (d dialector) Initialize(db *gorm.DB) error {
	pool, err := d.open()
	if err != nil {
		return err
	}
	db.ConnPool = pool
	callbacks.RegisterDefaultCallbacks(db, clauses)
	return db.Callback().Create().Replace("gorm:create", create)
}

func (d dialector) Migrator(db *gorm.DB) gorm.Migrator {
	return duckMigrator{migrator.Migrator{Config: migrator.Config{DB: db, Dialector: d, CreateIndexAfterCreateTable: true}}}
}

func (dialector) DataTypeOf(field *schema.Field) string {
	switch field.DataType {
	case schema.Bool:
		return "BOOLEAN"
	case schema.Int:
		return integerType(field.Size)
	case schema.Uint:
		return "U" + integerType(field.Size)
	case schema.Float:
		if field.Precision > 0 {
			return fmt.Sprintf("DECIMAL(%d,%d)", field.Precision, field.Scale)
		} else if field.Size == 32 {
			return "FLOAT"
		}
		return "DOUBLE"
	case schema.String:
		return "VARCHAR"
	case schema.Time:
		return "TIMESTAMPTZ"
	case schema.Bytes:
		return "BLOB"
	}
	return string(field.DataType)
}

func integerType(bits int) string {
	switch {
	case bits <= 0 || bits > 32:
		return "BIGINT"
	case bits > 16:
		return "INTEGER"
	case bits > 8:
		return "SMALLINT"
	}
	return "TINYINT"
}

func (dialector) DefaultValueOf(*schema.Field) clause.Expression { return clause.Expr{SQL: "DEFAULT"} }

func (dialector) BindVarTo(w clause.Writer, _ *gorm.Statement, _ any) { _ = w.WriteByte('?') }

var nameQuoter = strings.NewReplacer(`"`, `""`, `.`, `"."`)

func quote(name string) string { return `"` + nameQuoter.Replace(name) + `"` }

func (dialector) QuoteTo(w clause.Writer, name string) { _, _ = w.WriteString(quote(name)) }

func (dialector) Explain(sql string, vars ...any) string {
	return logger.ExplainSQL(sql, nil, `'`, vars...)
}

// Translate adds GORM's error for a violated constraint to DuckDB's, if gorm.Config.TranslateError is set.
func (dialector) Translate(err error) error {
	cause, ok := errors.AsType[*duckdb.Error](err)
	if !ok {
		return err
	}
	// The message goes on to quote the user's values.
	message := strings.ToLower(cause.Msg)
	message = strings.TrimPrefix(message, "transactioncontext error: failed to commit: ")
	switch message = strings.TrimPrefix(message, "constraint error: "); {
	case strings.HasPrefix(message, "duplicate key"), strings.HasPrefix(message, "primary key or unique constraint"):
		return fmt.Errorf("%w: %w", gorm.ErrDuplicatedKey, err)
	case strings.HasPrefix(message, "violates foreign key"):
		return fmt.Errorf("%w: %w", gorm.ErrForeignKeyViolated, err)
	case strings.HasPrefix(message, "check constraint failed"):
		return fmt.Errorf("%w: %w", gorm.ErrCheckConstraintViolated, err)
	}
	return err
}
