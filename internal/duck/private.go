package duck

// Everything that depends on the private parts of duckdb-go and DuckDB is in this file.

import (
	"context"
	"errors"
	"unsafe"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// rawConn returns the handle in the first field of a duckdb.Conn.
func rawConn(c *duckdb.Conn) mapping.Connection {
	return *(*mapping.Connection)(unsafe.Pointer(c))
}

// rawStmt returns the handle in the second field of a duckdb.Stmt.
func rawStmt(s *duckdb.Stmt) mapping.PreparedStatement {
	return *(*struct {
		_      *duckdb.Conn
		handle *mapping.PreparedStatement
	})(unsafe.Pointer(s)).handle
}

// An identity names a connection within the process. DuckDB's connection ids repeat between instances.
type identity uintptr

// identify consumes a context handle, whose only field is the address of the connection's state.
func identify(ctx mapping.ClientContext) identity {
	defer mapping.DestroyClientContext(&ctx)
	return *(*identity)(ctx.Ptr)
}

// UnwrapTyped returns the arguments of duckdb.Typed.
func UnwrapTyped(v duckdb.TypedValue) (any, duckdb.Type) {
	fields := (*struct {
		value any
		typ   duckdb.Type
	})(unsafe.Pointer(&v))
	return fields.value, fields.typ
}

// NewError returns the error that duckdb-go would make of msg: its type comes from the prefix.
func NewError(msg string) *duckdb.Error {
	e, _ := errors.AsType[*duckdb.Error](errorFromMessage(msg))
	return e
}

//go:linkname errorFromMessage github.com/duckdb/duckdb-go/v2.getDuckDBError
func errorFromMessage(msg string) error

// readChunk points dst at src, so that dst.GetValue converts its values.
//
//go:linkname readChunk github.com/duckdb/duckdb-go/v2.(*DataChunk).initFromDuckDataChunk
func readChunk(dst *duckdb.DataChunk, src mapping.DataChunk, writable bool) error

// shareContext shows ctx to the Go functions that c's statements call.
//
//go:linkname shareContext github.com/duckdb/duckdb-go/v2.(*Conn).setContext
func shareContext(c *duckdb.Conn, ctx context.Context) (undo func()) //nolint:revive // The receiver comes first.
