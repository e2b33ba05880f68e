package trino_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// A column has a type in each engine, and values as text that both can cast. "" is NULL.
type column struct {
	name, trino, duckdb string
	values              []string
}

var edges = []column{
	{"id", "integer", "INTEGER", []string{"1", "2", "3", "4", "5", "6", "7", "8"}},
	{"ok", "boolean", "BOOLEAN", []string{"true", "false", "", "true", "false", "true", "", "false"}},
	{"i", "integer", "INTEGER", []string{"7", "-7", "", "0", "2147483", "-1", "7", "3"}},
	{"small", "smallint", "SMALLINT", []string{"32767", "-32767", "", "0", "32767", "1", "2", "3"}},
	{"big", "bigint", "BIGINT", []string{"9223372036854775807", "9223372036854775807", "", "0", "-9223372036854775807", "9007199254740993", "7", "-7"}},
	{"d", "decimal(12,2)", "DECIMAL(12,2)", []string{"0.01", "0.02", "", "-0.05", "9999999.99", "0.10", "-1.50", "7.00"}},
	{"wide", "decimal(38,10)", "DECIMAL(38,10)", []string{"99999999999999999999999999.9999999999", "0.0000000001", "", "0", "-1", "2.5", "7", "0.1"}},
	{"f", "double", "DOUBLE", []string{"NaN", "Infinity", "", "-Infinity", "0.1", "1.7976931348623157e308", "4.9e-324", "0"}},
	{"g", "double", "DOUBLE", []string{"NaN", "NaN", "NaN", "1", "", "-0.0", "0.30000000000000004", "-0.0"}},
	{"r", "real", "FLOAT", []string{"NaN", "0.1", "", "16777215", "1.0000001", "-3.4028235e38", "0", "7"}},
	{"s", "varchar", "VARCHAR", []string{"a", "a ", "", "it's", "\U0001F600e\u0301", "\uFFFD\n%", `back\slash`, "A'); DROP TABLE t; --"}},
	{"ch", "char(4)", "VARCHAR", []string{"a", "ab", "", "it's", " a", "a\t", "abcd", "A"}},
	{"day", "date", "DATE", []string{"2024-02-29", "0001-01-01", "", "1582-10-10", "9999-12-31", "1969-12-31", "1970-01-01", "2024-02-29"}},
	{"ts", "timestamp(6)", "TIMESTAMP", []string{"2024-02-29 23:59:59.999999", "0001-01-01 00:00:00", "", "1969-12-31 23:59:59.999999", "2024-03-10 02:30:00", "2024-02-29 00:00:00", "1970-01-01 00:00:00", "9999-12-31 23:59:59"}},
	{"tz", "timestamp(3) with time zone", "TIMESTAMPTZ", []string{"2024-01-01 01:00:00+01:00", "2024-01-01 00:00:00+00:00", "", "2024-01-01 00:00:00.001-08:00", "1969-12-31 23:59:59.999+00:00", "2024-03-10 02:30:00+05:30", "1900-01-01 00:00:00+00:00", "2024-01-01 00:00:00+09:00"}},
	{"u", "uuid", "UUID", []string{"00000000-0000-0000-0000-000000000001", "ffffffff-0000-0000-0000-000000000000", "", "80000000-0000-0000-8000-000000000000", "7fffffff-ffff-ffff-ffff-ffffffffffff", "00000001-0000-0000-0000-000000000000", "01000000-0000-0000-0000-000000000000", "00000000-0000-0000-0000-000000000001"}},
}

// selectEdges gives the rows of edges in either engine.
func selectEdges(typeOf func(column) string) string {
	var rows []string
	for i := range edges[0].values {
		var cells []string
		for _, c := range edges {
			text := duck.QuoteString(c.values[i])
			if c.values[i] == "" {
				text = "NULL"
			}
			cells = append(cells, fmt.Sprintf("CAST(%s AS %s) AS %s", text, typeOf(c), c.name))
		}
		rows = append(rows, "SELECT "+strings.Join(cells, ", "))
	}
	return strings.Join(rows, " UNION ALL ")
}

// memorySchema makes a schema in Trino's memory catalog, runs statements in which @ stands for it, and returns its path.
func memorySchema(t *testing.T, statements ...string) string {
	db, name := direct(t), strings.ToLower(t.Name())
	exec(t, db, "DROP SCHEMA IF EXISTS memory."+name+" CASCADE", "CREATE SCHEMA memory."+name)
	for _, s := range statements {
		exec(t, db, strings.ReplaceAll(s, "@", "memory."+name))
	}
	return "memory/" + name
}

func TestTrinoAgreesWithDuckDB(t *testing.T) {
	// Each row is there 500 times, so that it pays to leave the work to Trino.
	l := newLake(t, memorySchema(t, "CREATE TABLE @.t AS SELECT e.* FROM ("+selectEdges(func(c column) string { return c.trino })+") e, UNNEST(sequence(1, 500))"), "&cache=off")
	rows := selectEdges(func(c column) string { return c.duckdb })
	exec(t, l.plain, "CREATE TABLE lake.t AS SELECT e.* FROM ("+rows+") e, range(500)")
	l.both("CREATE TABLE near AS "+rows, "CREATE TABLE cloud.near AS "+rows, "SET TimeZone = 'America/New_York'")
	l.same(t, "FROM lake.t")
	check := func(pushed bool, queries ...string) {
		for _, query := range queries {
			t.Run(fmt.Sprintf("%.60s", strings.TrimPrefix(query, "SELECT ")), func(t *testing.T) {
				if seen := l.same(t, query); pushed {
					assert.Less(t, seen.rows, 200, "%s\n%s", query, seen.queries)
				}
			})
		}
	}
	perRow := func(groups ...string) (queries []string) {
		for _, exprs := range groups {
			queries = append(queries, "SELECT id, max("+strings.ReplaceAll(exprs, "; ", "), max(")+") FROM lake.t GROUP BY id")
		}
		return queries
	}

	check(true, perRow(
		"i // 2; i % 3; i / 2; -i; abs(i); i * 1000; i + small; big - 0; big::DOUBLE; i::VARCHAR; small::BIGINT; TRY(big + 1)",
		"d * d; d + 1; 1 - d; -d; abs(d); d::DOUBLE; d / 3; d > i; d::DECIMAL(20,4); wide > 0.1; d IN (0.01, 7)",
		"f = g; f <> g; f < g; f <= g; f > g; f >= g; f IS DISTINCT FROM g; f > 1e300; f = 'nan'::DOUBLE; r > 0.1; r = f; f * 10; f - f; r",
		"s = 'a'; s > 'a'; s < '\U0001F600'; s = ch; ch = 'a '; ch < 'a '; length(s); length(ch); s || ch; s IN ('it''s', NULL); s NOT IN ('a', 'b')",
		`s LIKE '_'; s LIKE '___'; s LIKE '%\%'; s NOT LIKE 'a%'; s LIKE '%'; starts_with(s, ch); contains(s, ''); contains(s, ch); substring(s, 2, 1); substr(s, 3)`,
		"year(day); quarter(day); month(day); day(day); day < ts; day > DATE '1582-10-05'; day < DATE '2024-01-31' + INTERVAL 1 MONTH; date_trunc('month', day)",
		"hour(ts); minute(ts); second(ts); ts::DATE; date_trunc('hour', ts); date_trunc('quarter', ts); tz; tz = '2023-12-31 19:00:00'; u; u > '7fffffff-ffff-ffff-ffff-ffffffffffff'",
		"ok AND i > 0; ok OR i > 0; NOT ok; ok IS NULL; coalesce(i, 5); CASE WHEN ok THEN s WHEN i < 0 THEN ch END; i BETWEEN 0 AND 7",
	)...)
	check(true,
		"SELECT sum(big), sum(i), sum(small), sum(d), count(f), count(DISTINCT s), sum(DISTINCT i), bool_and(ok), bool_or(ok) FROM lake.t",
		"SELECT avg(d)::VARCHAR, avg(i)::VARCHAR, avg(big)::VARCHAR, avg(small)::VARCHAR, avg(DISTINCT d), avg(d) FILTER (WHERE ok), avg(d) FILTER (WHERE id > 99) FROM lake.t",
		"SELECT min(f), max(f), min(g) FILTER (WHERE id < 4), min(s), max(s), min(ch), min(tz), min(u), max(u), count(*) FILTER (WHERE ok) FROM lake.t",
		"SELECT sum(i), avg(i), min(f), max(f), count(*) FROM lake.t WHERE id < 0",
		"SELECT tz, count(*) FROM lake.t GROUP BY tz",
		"SELECT id FROM lake.t GROUP BY id ORDER BY max(f) DESC NULLS FIRST, id LIMIT 4",
		"SELECT id FROM lake.t GROUP BY id ORDER BY max(g * i), id DESC LIMIT 6",
		"SELECT id FROM lake.t GROUP BY id ORDER BY max(g) NULLS FIRST, id LIMIT 6",
		"SELECT s FROM lake.t ORDER BY s DESC LIMIT 3",
		"SELECT DISTINCT s FROM lake.t ORDER BY s DESC LIMIT 7",
		"SELECT i FROM lake.t INTERSECT SELECT small FROM lake.t",
		"SELECT count(*), count(a.id), count(b.id) FROM lake.t a FULL JOIN (SELECT DISTINCT id FROM lake.t) b ON a.i = b.id",
		"SELECT id, i IN (SELECT small FROM lake.t), count(*) FROM lake.t GROUP BY ALL",
		"SELECT id, count(*) FROM lake.t WHERE i NOT IN (SELECT small FROM lake.t WHERE id < 0) GROUP BY ALL",
		"SELECT id, count(*) FROM lake.t WHERE NOT EXISTS (FROM cloud.near n WHERE n.i = t.i AND n.id <> t.id) GROUP BY ALL",
		"SELECT count(*), sum(t.id * n.id) FROM lake.t JOIN cloud.near n ON t.i IS NOT DISTINCT FROM n.i",
	)
	for _, key := range strings.Fields("ok big d wide s ch day ts tz u") {
		check(true, fmt.Sprintf("SELECT %s, count(*), min(t.id) FROM lake.t JOIN near USING (%[1]s) GROUP BY ALL", key))
	}

	// DuckDB has to do these.
	check(false, perRow("d::INTEGER; d::DECIMAL(12,1); wide::DOUBLE; f::VARCHAR; upper(s); substring(s, 0, 2); substring(s, -1); i / 0; hour(tz); tz::DATE; d // 2")...)
	check(false,
		"SELECT count(*) FROM lake.t WHERE day < 'infinity' AND s ILIKE 'A%' AND i > 0",
		"SELECT count(*) FROM lake.t WHERE s COLLATE nocase = 'A'",
		"SELECT t.id, n.id FROM lake.t JOIN cloud.near n ON t.f = n.g GROUP BY ALL",
		"SELECT count(DISTINCT g), avg(wide) FILTER (WHERE id > 1) FROM lake.t",
		"SELECT count(*) FROM lake.t JOIN (SELECT if(id = 1, 'infinity', day) AS day FROM cloud.near) USING (day)",
		"WITH x AS MATERIALIZED (SELECT id FROM lake.t LIMIT 1) SELECT count(*) FROM x a JOIN x b USING (id)",
	)
	var overflow *duckdb.Error
	require.ErrorAs(t, l.fetch("SELECT max(big + 1) FROM lake.t").Err, &overflow)
	require.Equal(t, duckdb.ErrorTypeOutOfRange, overflow.Type)
	require.Contains(t, overflow.Msg, "Trino")

	l.both("SET default_collation = 'nocase'")
	check(false, "SELECT count(DISTINCT lower(ch)), count(*) FILTER (WHERE ch = 'a'), count(*) FILTER (WHERE ch IN ('A', 'AB')) FROM lake.t")
}

func TestTypes(t *testing.T) {
	cases := [][2]string{ // Trino, DuckDB
		{"TINYINT '-128'", "(-128)::TINYINT"},
		{"X'00ff'", `'\x00\xFF'::BLOB`},
		{`JSON '{"a":[1]}'`, `'{"a":[1]}'::JSON`},
		{"TIME '01:02:03.456'", "TIME '01:02:03.456'"},
		{"TIME '01:02:03+05:30'", "TIMETZ '01:02:03+05:30'"},
		{"TIMESTAMP '2020-01-01 01:02:03.123456789'", "TIMESTAMP_NS '2020-01-01 01:02:03.123456789'"},
		{"TIMESTAMP '2020-01-01 01:02:03.123456789012'", "'2020-01-01 01:02:03.123456789012'"},
		{"TIMESTAMP '2020-07-01 12:00:00 Europe/Paris'", "TIMESTAMPTZ '2020-07-01 10:00:00+00'"},
		{"TIMESTAMP '12345-01-01 00:00:00'", "TIMESTAMP '12345-01-01 00:00:00'"},
		{"DATE '-0043-03-15'", "DATE '0044-03-15 (BC)'"},
		{"IPADDRESS '10.0.0.1'", "'10.0.0.1'"},
		{"'a' || chr(0) || 'b'", "'a' || chr(0) || 'b'"},
		{`ARRAY[ARRAY['a"', NULL, 'NULL'], ARRAY[], NULL]`, `[['a"', NULL, 'NULL'], [], NULL]`},
		{"MAP(ARRAY[2], ARRAY[DECIMAL '12345678901234567890.12'])", "MAP {2: 12345678901234567890.12}"},
		{`CAST(ROW(nan(), ARRAY[X'01'], NULL) AS ROW("a b" double, "Time" array(varbinary), c row(d timestamp(3) with time zone)))`,
			`{'a b': 'nan'::DOUBLE, 'Time': ['\x01'::BLOB], 'c': NULL::STRUCT(d TIMESTAMPTZ)}`},
	}
	var there, here []string
	for i, c := range cases {
		name := fmt.Sprintf(` AS "x ""%d"`, i)
		there, here = append(there, c[0]+name), append(here, c[1]+name)
	}
	l := newLake(t, memorySchema(t, `CREATE TABLE @."odd "" name" AS SELECT `+strings.Join(there, ", "),
		`INSERT INTO @."odd "" name" ("x ""0") VALUES (NULL)`, "CREATE VIEW @.sketch AS SELECT 1 AS id, approx_set(1) AS hll"), "")
	exec(t, l.plain, `CREATE TABLE lake."odd "" name" AS SELECT `+strings.Join(here, ", "), `INSERT INTO lake."odd "" name" DEFAULT VALUES`)
	l.same(t, `FROM lake."odd "" name"`)
	l.same(t, `SELECT count("x ""12"), max("x ""1") FROM lake."odd "" name" WHERE "x ""13" IS NOT NULL`)

	require.ErrorContains(t, l.fetch("FROM lake.sketch").Err, "the column hll of sketch has the Trino type HyperLogLog")
	require.Equal(t, []string{"int32(1)"}, l.fetch("SELECT id FROM lake.sketch").Rows)
}
