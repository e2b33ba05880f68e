package oracle_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A generator makes random SQL whose answer is fully determined. Every relation has the integer columns k and n
// and the text column s, so any can stand in for another.
type generator struct {
	*rand.Rand
	mayUpload bool // writes may send rows that they do not store
	tables    []randomTable
	ctes      []string
	aliases   int
	args      []any // nil when parameters are not wanted
}

type randomTable struct{ name string }

func pick[T any](g *generator, options ...T) T { return options[g.IntN(len(options))] }

// schema makes tables with NULLs, repeated keys and very different sizes, at least one in each database.
func (g *generator) schema(databases []string) string {
	var script strings.Builder
	for i := range 5 {
		database := pick(g, databases...)
		if i < len(databases) {
			database = databases[i]
		}
		t := randomTable{fmt.Sprintf("%s.t%d", database, i)}
		rows := pick(g, 0, 1, 7, 12, 30, 30, 300)
		keys, salt := pick(g, 4, 10, 40)+rows/4, g.IntN(1000)
		fmt.Fprintf(&script, "CREATE TABLE %s(k %s, n %s DEFAULT 1, s VARCHAR);\n", t.name, pick(g, "INTEGER", "BIGINT"), pick(g, "SMALLINT", "INTEGER", "DECIMAL(12, 0)"))
		fmt.Fprintf(&script, `INSERT INTO %s SELECT nullif(hash(range, %d) %% %d, %d), nullif(hash(range, %[2]d, 1) %% 9, 8)::INT - 2,
			['a', 'b', 'B', '', NULL, 'it''s'][(1 + hash(range, %[2]d, 2) %% 6)::INT] FROM range(%[5]d);`+"\n", t.name, salt, keys, g.IntN(6), rows)
		g.tables = append(g.tables, t)
	}
	return script.String()
}

func (g *generator) table() randomTable { return pick(g, g.tables...) }

func (g *generator) alias() string {
	g.aliases++
	return fmt.Sprint("a", g.aliases)
}

// statement is a whole query, sometimes with arguments.
func (g *generator) statement() (string, []any) {
	g.args = map[bool][]any{true: {}}[g.IntN(4) == 0]
	defer func() { g.args = nil }()
	query := g.join(2)
	return query, g.args
}

func (g *generator) number() string {
	n := g.IntN(8) - 1
	if g.args == nil || g.IntN(2) == 0 {
		return fmt.Sprintf("(%d)", n)
	}
	g.args = append(g.args, n)
	return fmt.Sprint("$", len(g.args))
}

// integer is an expression over the relations with the given aliases.
func (g *generator) integer(depth int, scope ...string) string {
	column := pick(g, scope...) + pick(g, ".k", ".n")
	switch choice := g.IntN(14); {
	case choice == 0:
		return fmt.Sprintf("(%s %s %s)", column, pick(g, "+", "-", "*"), g.number())
	case choice == 1:
		return fmt.Sprintf("coalesce(%s, %s)", column, pick(g, scope...)+".n")
	case choice == 2:
		return fmt.Sprintf("CASE WHEN %s THEN %s ELSE 0 END", g.predicate(0, scope...), column)
	case choice == 3:
		return fmt.Sprintf("length(%s.s)", pick(g, scope...))
	case choice == 4 && depth > 0:
		a := g.alias()
		return fmt.Sprintf("(SELECT %s(%s.n) FROM %s %[2]s WHERE %[2]s.k %[4]s %s)", pick(g, "count", "max", "sum"), a, g.relation(depth-1), pick(g, "=", "=", "<"), column)
	}
	return column
}

func (g *generator) predicate(depth int, scope ...string) string {
	x, not := pick(g, scope...), pick(g, "", "NOT ")
	switch choice := g.IntN(10); {
	case choice == 0:
		return fmt.Sprintf("%s.%s IS %sNULL", x, pick(g, "k", "n", "s"), not)
	case choice == 1:
		return fmt.Sprintf("%s.s %s", x, pick(g, "= 'b'", "<> 'a'", "ILIKE 'b%'", "IN ('', 'it''s', NULL)"))
	case choice == 2:
		return fmt.Sprintf("%s(%s %s %s)", not, g.predicate(depth, scope...), pick(g, "AND", "OR", "OR"), g.predicate(0, scope...))
	case choice == 3 && depth > 0:
		a := g.alias()
		return fmt.Sprintf("%sEXISTS (FROM %s %s WHERE %[3]s.k = %s.k AND %s)", not, g.relation(depth-1), a, x, g.predicate(0, a, x))
	case choice == 4 && depth > 0:
		return fmt.Sprintf("%s.k %s (SELECT %s FROM %s)", x, pick(g, "IN", "NOT IN", "> ANY", ">= ALL"), pick(g, "k", "n"), g.relation(depth-1))
	case choice == 5:
		return fmt.Sprintf("%s.n %s %s.k", x, pick(g, "<", "<>", "IS DISTINCT FROM"), pick(g, scope...))
	}
	return fmt.Sprintf("%s.%s %s %s", x, pick(g, "k", "n"), pick(g, "<", ">", ">=", "<>"), g.number())
}

func (g *generator) where(depth int, scope ...string) string {
	if g.IntN(2) == 0 {
		return ""
	}
	return " WHERE " + g.predicate(depth, scope...)
}

func (g *generator) columns(depth int, scope ...string) string {
	return fmt.Sprintf("%s AS k, %s AS n, %s.s AS s", g.integer(0, scope...), g.integer(depth, scope...), pick(g, scope...))
}

// relation is a FROM item without an alias.
func (g *generator) relation(depth int) string {
	switch {
	case len(g.ctes) > 0 && g.IntN(2) == 0:
		return pick(g, g.ctes...)
	case depth == 0 || g.IntN(3) == 0:
		return g.table().name
	}
	return "(" + g.query(depth-1) + ")"
}

func (g *generator) query(depth int) string {
	a := g.alias()
	from := func() string { return fmt.Sprintf(" FROM %s %s%s", g.relation(depth), a, g.where(depth, a)) }
	switch g.IntN(8) {
	case 0:
		return "SELECT " + pick(g, "", "DISTINCT ") + g.columns(depth, a) + from()
	case 1:
		return g.aggregate(a) + from() + pick(g, " GROUP BY 1", " GROUP BY 1 HAVING count(*) > 1", " GROUP BY ROLLUP ("+a+".k)")
	case 2:
		window := pick(g, "rank()", "dense_rank()", "sum(n)", "count(*)") + " OVER (" + pick(g, "", "PARTITION BY k ", "PARTITION BY s ") + "ORDER BY n)"
		return "SELECT k, " + window + " AS n, s" + from()
	case 3:
		return fmt.Sprintf("SELECT k, n, s%s ORDER BY %s LIMIT %d OFFSET %d", from(), pick(g, "k, n, s", "n DESC, s, k NULLS FIRST"), g.IntN(12), g.IntN(2))
	case 4:
		return fmt.Sprintf("(%s) %s (FROM %s)", g.query(depth), pick(g, "UNION", "UNION ALL", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"), g.relation(depth))
	case 5:
		body := g.query(depth)
		g.ctes = append(g.ctes, a)
		defer func() { g.ctes = g.ctes[:len(g.ctes)-1] }()
		return fmt.Sprintf("WITH %s AS %s(%s) %s", a, pick(g, "", "MATERIALIZED ", "NOT MATERIALIZED "), body, g.join(depth))
	}
	return g.join(depth)
}

func (g *generator) aggregate(scope ...string) string {
	n := pick(g, scope...) + ".n"
	call := pick(g, "count(*)", "count("+n+")", "sum("+n+")", "min("+n+")", "count(DISTINCT "+n+")", "round(avg("+n+") * 7919)::BIGINT", "sum("+n+") FILTER ("+n+" > 1)")
	return fmt.Sprintf("SELECT %s.k AS k, %s AS n, max(%s.s) AS s", scope[0], call, pick(g, scope...))
}

func (g *generator) join(depth int) string {
	scope := []string{g.alias()}
	from := g.relation(depth) + " " + scope[0]
	for range pick(g, 1, 1, 2) {
		a, other := g.alias(), pick(g, scope...)
		kind := pick(g, "", "", "", "LEFT ", "LEFT ", "RIGHT ", "FULL ", "SEMI ", "ANTI ", "ASOF", "CROSS", "LATERAL")
		switch kind {
		case "ASOF": // Its right side has no ties.
			from += fmt.Sprintf(" ASOF %sJOIN (SELECT k, min(n) AS n, min(s) AS s FROM %s GROUP BY k) %s ON %s.k >= %[3]s.k", pick(g, "", "LEFT "), g.relation(depth), a, other)
		case "CROSS":
			from += fmt.Sprintf(" CROSS JOIN (SELECT count(k) AS k, sum(n) AS n, min(s) AS s FROM %s) %s", g.relation(depth), a)
		case "LATERAL":
			from += fmt.Sprintf(" CROSS JOIN LATERAL (SELECT k, n, s FROM %s WHERE k = %s.k ORDER BY n, s LIMIT 2) %s", g.table().name, other, a)
		default:
			on := fmt.Sprintf("%s.k %s %s.%s", a, pick(g, "=", "=", "=", "IS NOT DISTINCT FROM"), other, pick(g, "k", "k", "n"))
			if g.IntN(3) == 0 {
				on += " AND " + g.predicate(0, a, other)
			}
			from += fmt.Sprintf(" %sJOIN %s %s ON %s", kind, g.relation(depth), a, on)
		}
		if kind != "SEMI " && kind != "ANTI " {
			scope = append(scope, a)
		}
	}
	if g.IntN(3) == 0 {
		return g.aggregate(scope...) + " FROM " + from + g.where(depth, scope...) + " GROUP BY 1"
	}
	return "SELECT " + g.columns(depth, scope...) + " FROM " + from + g.where(depth, scope...)
}

func (g *generator) write(t randomTable) string {
	// One row for each key, or DuckDB would choose among them.
	source := fmt.Sprintf("(SELECT k, (min(n) %% 50)::INT AS n, max(s) AS s FROM %s GROUP BY k) y", g.relation(1))
	switch g.IntN(6) {
	case 0:
		return fmt.Sprintf("INSERT INTO %s SELECT k %% 50, n %% 50, s FROM (%s) ORDER BY ALL LIMIT 20 RETURNING k, s", t.name, g.query(1))
	case 1:
		return fmt.Sprintf("UPDATE %s x SET n = y.n, s = x.s || y.s FROM %s WHERE x.k = y.k", t.name, source)
	case 2:
		return fmt.Sprintf("UPDATE %s x SET n = %s %% 50 WHERE %s", t.name, g.integer(1, "x"), g.predicate(1, "x"))
	case 3:
		return fmt.Sprintf("DELETE FROM %s x USING %s WHERE x.k = y.k AND x.n = y.n AND %s RETURNING *", t.name, source, g.predicate(1, "x", "y"))
	case 4:
		matched := "WHEN MATCHED THEN UPDATE SET n = y.n"
		if g.mayUpload {
			matched = "WHEN MATCHED AND x.n > y.n THEN DELETE " + matched
		}
		return fmt.Sprintf("MERGE INTO %s x USING %s ON x.k = y.k %s WHEN NOT MATCHED THEN INSERT VALUES (y.k %% 50, y.n, y.s)", t.name, source, matched)
	}
	return fmt.Sprintf("CREATE OR REPLACE TABLE %s AS SELECT (k %% 50)::INT AS k, (n %% 50)::INT AS n, s FROM (%s UNION ALL FROM %[1]s) ORDER BY 3, 2, 1 LIMIT 60", t.name, "("+g.query(1)+")")
}
