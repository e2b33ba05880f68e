// Package mirror shows the databases of a site in the client's own catalog, so that DuckDB can bind statements
// that name them.
//
// Each remote table or view is a view over a table function that really fetches it, so a statement that the
// driver does not plan is slow but right. The mirror holds names, types and collations, and never SQL that a
// server sent.
package mirror

import (
	"fmt"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// The table functions that stand for a remote table. Both take its database, schema and name.
const (
	TableFunction = "hybridduck_table"
	RowsFunction  = "hybridduck_rows" // with rowid as one more column
)

// A Key names a catalog object. Its strings are folded, and a schema's Name is empty.
type Key struct {
	Kind                   sqltext.Kind
	Database, Schema, Name string
}

// NewKey folds the names.
func NewKey(kind sqltext.Kind, database, schema, name string) Key {
	return Key{kind, sqltext.Fold(database), sqltext.Fold(schema), sqltext.Fold(name)}
}

// A Table is a remote table or view, with its place as the site spells it.
type Table struct {
	Database, Schema string
	remote.Table
}

// Qualified is the table's full name in SQL.
func (t *Table) Qualified() string { return qualified(t.Database, t.Schema, t.Name) }

// Query reads the table through one of the table functions, with its columns' collations.
func (t *Table) Query(function string) string {
	var collated []string
	for _, c := range t.Columns {
		if c.Collation != "" {
			name := duck.QuoteName(c.Name)
			collated = append(collated, name+Collate(c.Collation)+" AS "+name)
		}
	}
	replace := ""
	if collated != nil {
		replace = " REPLACE (" + strings.Join(collated, ", ") + ")"
	}
	return fmt.Sprintf("SELECT *%s FROM system.main.%s(%s, %s, %s)",
		replace, function, duck.QuoteString(t.Database), duck.QuoteString(t.Schema), duck.QuoteString(t.Name))
}

// Collate is the clause that applies a collation, or nothing if there is none.
func Collate(collation string) string {
	if collation == "" {
		return ""
	}
	return " COLLATE " + qualified(strings.Split(collation, ".")...)
}

// DuckColumns are the columns as a table function declares them.
func DuckColumns(columns []remote.Column) []duck.Column {
	out := make([]duck.Column, len(columns))
	for i, c := range columns {
		out[i] = duck.Column{Name: c.Name, Type: c.Type}
	}
	return out
}

// An Index finds the objects of a site's catalog by name. It is immutable.
type Index struct {
	*remote.Catalog
	objects map[Key]*Table // nil for what is not a table
}

// NewIndex indexes a catalog.
func NewIndex(catalog *remote.Catalog) *Index {
	x := &Index{catalog, map[Key]*Table{}}
	for _, db := range catalog.Databases {
		for _, schema := range db.Schemas {
			add := func(kind sqltext.Kind, name string, t *Table) {
				x.objects[NewKey(kind, db.Name, schema.Name, name)] = t
			}
			add(sqltext.Schema, "", nil)
			for _, t := range schema.Tables {
				add(sqltext.Table, t.Name, &Table{db.Name, schema.Name, t})
			}
			for _, t := range schema.Types {
				add(sqltext.Type, t.Name, nil)
			}
			for _, name := range schema.Sequences {
				add(sqltext.Sequence, name, nil)
			}
			for _, name := range schema.Indexes {
				add(sqltext.Index, name, nil)
			}
			for _, m := range schema.Macros {
				if m.Table {
					add(sqltext.TableFunction, m.Name, nil)
				} else {
					add(sqltext.Function, m.Name, nil)
				}
			}
		}
	}
	return x
}

// Lookup reports whether the object exists, and gives it if it is a table or a view.
func (x *Index) Lookup(key Key) (*Table, bool) {
	t, ok := x.objects[key]
	return t, ok
}

func qualified(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = duck.QuoteName(part)
	}
	return strings.Join(quoted, ".")
}
