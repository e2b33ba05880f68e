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
	return c.Raw(func(raw any) error {
		ours, ok := raw.(*conn.Conn)
		if !ok {
			return errors.New("hybridduck: the connection is another driver's")
		}
		return ours.Register(name, f)
	})
}
