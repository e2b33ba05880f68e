package duck

import (
	"context"
	"database/sql/driver"

	"github.com/duckdb/duckdb-go/v2/mapping"
)

// Ask is Values for one statement with no parameters. It is not prepared, so DuckDB binds it once and not twice.
func (c *Conn) Ask(ctx context.Context, sql string) ([][]driver.Value, error) {
	rows := NewRelation(Options{})
	rows.Finish(c.interruptible(ctx, func() error {
		defer shareContext(c.Conn, ctx)()
		var result mapping.Result
		defer mapping.DestroyResult(&result)
		if mapping.Query(c.raw, sql, &result) == mapping.StateError {
			return NewError(mapping.ResultError(&result))
		}
		return drain(ctx, &result, rows)
	}))
	return rows.Values(ctx)
}
