// Package duck is the one bridge to DuckDB's C API.
//
// A [Relation] holds rows outside any table, as Arrow record batches in Go memory. A [Conn] streams a
// statement's result into one and lets SQL read one as hybridduck_input(N).
//
// The batches mirror DuckDB's physical layout, and DuckDB's own type travels beside them as text: an
// ENUM is its index, a DECIMAL its scaled integer, a UNION a struct that starts with its tag. Nothing is
// converted, so nothing can be lost, at any depth. An aggregate state becomes its storage type.
package duck
