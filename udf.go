package hybridduck

import (
	"database/sql"
	"errors"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/conn"
)

// RegisterScalarUDF is duckdb.RegisterScalarUDF for a hybridduck connection. Several functions make overloads of
// one name. Every connection of the pool gets the function, and it always runs on the client.
func RegisterScalarUDF(c *sql.Conn, name string, functions ...duckdb.ScalarFunc) error {
	return register(c, name, func(local *sql.Conn) error { return duckdb.RegisterScalarUDFSet(local, name, functions...) })
}

// RegisterTableUDF is duckdb.RegisterTableUDF for a hybridduck connection.
func RegisterTableUDF[F duckdb.TableFunction](c *sql.Conn, name string, function F) error {
	return register(c, name, func(local *sql.Conn) error { return duckdb.RegisterTableUDF(local, name, function) })
}

func register(c *sql.Conn, name string, f func(*sql.Conn) error) error {
	return withConn(c, func(raw *conn.Conn) error { return raw.Register(name, f) })
}

// GetProfilingInfo is duckdb.GetProfilingInfo for a hybridduck connection. It describes the last local statement;
// EXPLAIN ANALYZE profiles one that touches a site.
func GetProfilingInfo(c *sql.Conn) (info duckdb.ProfilingInfo, err error) {
	err = withConn(c, func(raw *conn.Conn) (err error) {
		info, err = raw.Profile()
		return err
	})
	return info, err
}

func withConn(c *sql.Conn, f func(*conn.Conn) error) error {
	return c.Raw(func(raw any) error {
		ours, ok := raw.(*conn.Conn)
		if !ok {
			return errors.New("hybridduck: the connection is another driver's")
		}
		return f(ours)
	})
}
