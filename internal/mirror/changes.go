package mirror

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// definitions maps each object of a mirror to the statement that makes it. Running one twice is harmless.
type definitions map[Key]string

func (x *Index) definitions(ctx context.Context) definitions {
	defs := definitions{}
	for _, db := range x.Databases {
		for _, schema := range db.Schemas {
			defs[NewKey(sqltext.Schema, db.Name, schema.Name, "")] = "CREATE SCHEMA IF NOT EXISTS " + qualified(db.Name, schema.Name)
			for _, t := range schema.Types {
				// The relation spells the type afresh, in a closed-off database, or refuses it.
				columns, err := duck.NewRelation(duck.Options{Columns: []duck.Column{{Type: t.Type}}}).Columns(ctx)
				if err == nil {
					defs[NewKey(sqltext.Type, db.Name, schema.Name, t.Name)] =
						"CREATE OR REPLACE TYPE " + qualified(db.Name, schema.Name, t.Name) + " AS " + columns[0].Type
				}
			}
		}
	}
	for key, t := range x.objects {
		if t != nil {
			defs[key] = "CREATE OR REPLACE VIEW " + t.Qualified() + " AS " + t.Query(TableFunction)
		}
	}
	return defs
}

// Changes maps objects to their new definitions; an empty one means that the object is dropped.
type Changes map[Key]string

// Diff is what turns the mirror of one catalog into that of another.
func Diff(ctx context.Context, from, to *Index) Changes {
	return diff(from.definitions(ctx), to.definitions(ctx))
}

func diff(from, to definitions) Changes {
	changes := Changes{}
	for key := range from {
		if to[key] == "" {
			changes[key] = ""
		}
	}
	for key, def := range to {
		if from[key] != def {
			changes[key] = def
		}
	}
	return changes
}

var dropKeywords = map[sqltext.Kind]string{sqltext.Table: "VIEW", sqltext.Type: "TYPE"}

// Apply makes the changes through c, in whatever transaction it has open. Its table functions must bind the new tables.
func (changes Changes) Apply(ctx context.Context, c *duck.Conn) error {
	// New schemas come first and dropped ones last.
	rank := func(key Key) int {
		switch {
		case key.Kind != sqltext.Schema:
			return 0
		case changes[key] != "":
			return -1
		}
		return 1
	}
	for _, key := range slices.SortedFunc(maps.Keys(changes), func(a, b Key) int { return cmp.Compare(rank(a), rank(b)) }) {
		statement := changes[key]
		switch {
		case statement != "":
		case key.Kind != sqltext.Schema:
			statement = "DROP " + dropKeywords[key.Kind] + " IF EXISTS " + qualified(key.Database, key.Schema, key.Name)
		case key.Schema == "main":
			continue
		default:
			statement = "DROP SCHEMA IF EXISTS " + qualified(key.Database, key.Schema) + " CASCADE"
		}
		if _, err := c.Run(ctx, statement, nil, nil); err != nil {
			return err
		}
	}
	return nil
}
