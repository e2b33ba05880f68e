package rewrite

import (
	"database/sql"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// Whether rewrites keep a query's meaning is tested in package sites, where plans are run against plain DuckDB.

type oneTable struct{}

func (oneTable) Table(path []string) *algebra.Source {
	return &algebra.Source{SQL: path[len(path)-1], Table: true, Columns: []algebra.Column{{Name: "a", Type: "INTEGER"}, {Name: "b", Type: "INTEGER"}}}
}
func (oneTable) Remote(string, []string) *algebra.Source { return nil }
func (oneTable) Function(string) (Function, error)       { return Function{Portable: true}, nil }
func (oneTable) Fold(string) (string, string, error)     { return "", "", nil }

func syntaxOf(t *testing.T, canonical string) (syntax string) {
	db, err := sql.Open("duckdb", "")
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.QueryRow(SyntaxSQL(canonical)).Scan(&syntax))
	return syntax
}

func TestWhatIsNotKnownIsDeclined(t *testing.T) {
	const from = " FROM m.main.t r0(x, y)"
	for canonical, reason := range map[string]string{
		"SELECT r0.x" + from + " QUALIFY true":                   `unknown field "qualify"`,
		"SELECT r0.x" + from + " AT (VERSION => 1)":              "",
		"SELECT (SELECT 1)" + from:                               "unknown",
		"SELECT r0.z" + from:                                     "unknown column r0.z",
		"SELECT r0.x" + from + " GROUP BY r0.y":                  "neither grouped nor aggregated",
		"SELECT r0.x" + from + " ORDER BY r0.x":                  "unknown order",
		"SELECT r0.x" + from + " NATURAL JOIN m.main.u r1(x, y)": "unknown join",
		"SELECT mine.main.f(r0.x)" + from:                        "unknown function mine.f",
		"SELECT 1; SELECT 2":                                     "not one query",
		"WITH w AS (DELETE FROM m.main.t RETURNING a) SELECT 1":  "unknown",
	} {
		_, err := Parse(syntaxOf(t, canonical), oneTable{})
		require.ErrorContains(t, err, reason, canonical)
	}
}

func TestConditionsReachEveryTableThatTheyLimit(t *testing.T) {
	q, err := Parse(syntaxOf(t, `SELECT r0.y FROM m.main.t r0(x, y) CROSS JOIN m.main.u r1(x, y)
		WHERE r0.x = 9007199254740993 AND (r0.x = r1.x AND r0.y = 1 AND r1.y = 2 OR r0.x = r1.x AND r0.y = 3 AND r1.y = 4)`), oneTable{})
	require.NoError(t, err)
	Normalize(q)
	var tables []string
	for _, in := range q.Root.In {
		tables = append(tables, strings.NewReplacer(`"`, "", "r1.", "").Replace(SQL(q, Fragment{Root: in})))
	}
	require.Equal(t, []string{
		"SELECT true FROM t r1 WHERE (a = 9007199254740993) AND ((b = 1) OR (b = 3))",
		"SELECT true FROM u r1 WHERE ((b = 2) OR (b = 4)) AND (a = 9007199254740993)",
	}, tables)
}
