package sqltext_test

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// refs prints the tables, table functions, sequences and targets of a statement, and the functions and types that begin with "my".
func refs(sql string) string {
	var out []string
	for _, ref := range sqltext.Parse(sql).Refs {
		if (ref.Kind == sqltext.Function || ref.Kind == sqltext.Type) && ref.Use == sqltext.Reads && !strings.HasPrefix(ref.Last(), "my") {
			continue
		}
		name := [...]string{"", "?", "!", "+"}[ref.Use] + strings.Join(ref.Name, ".") + [...]string{"", "[]", "()", ":type", ":seq", ":index", ":schema"}[ref.Kind]
		if ref.CTE {
			name += ":cte"
		}
		out = append(out, name)
	}
	return strings.Join(out, " ")
}

func TestRefs(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT a, b FROM c.D x, "E""e" JOIN f USING (g, h), 'i.csv' WHERE j IN (k, l) ORDER BY m DESC, n`:          `c.d e"e f i.csv`,
		`SELECT extract(year FROM a), b IS DISTINCT FROM c, trim(FROM d), e.from, substring((FROM t) FROM 2)`:       `t`,
		`FROM (a CROSS JOIN (b JOIN c ON x IN (1, y))), LATERAL range(3) WITH ORDINALITY AS o(p), q: d SELECT z, w`: `a b c range[] d`,
		`(WITH a AS (FROM a), b(x) AS MATERIALIZED (FROM a) FROM b, c) UNION FROM b`:                                `a a:cte b:cte c b`,
		`WITH RECURSIVE a(n) USING KEY (n) AS (FROM a, recurring.a) TABLE a`:                                        `a:cte recurring.a:cte a:cte`,
		`FROM a JOIN BY (TYPE MARK) b ON CASE WHEN x THEN y END, c PIVOT (sum(x) FOR y IN (1))`:                     `a b c`,
		`PIVOT a ON x, y USING myagg(z)`: `a myagg()`,
		`SELECT x::mytype, CAST(y AS STRUCT(mya myb, c MAP(myk, INT))), mylit 'a', x.myf(), nextval('"A.b".c')`:                   `mytype:type myb:type myk:type mylit:type x.myf() a.b.c:seq`,
		`WITH w AS (DELETE FROM a USING b RETURNING x) INSERT OR REPLACE INTO c(x) FROM w ON CONFLICT DO UPDATE SET x = 1, y = 2`: `!a b !c w:cte`,
		`UPDATE a x SET y = (FROM b), z = 1 FROM c, d`:                                                                            `!a b c d`,
		`MERGE INTO a USING b USING (k) WHEN MATCHED THEN UPDATE SET x = 1, y = 2`:                                                `!a b`,
		`CREATE OR REPLACE TABLE a(mycol mytype REFERENCES b(x) ON UPDATE SET NULL, PRIMARY KEY (mycol))`:                         `+a mytype:type b`,
		`CREATE MACRO IF NOT EXISTS s.m(x) AS TABLE SELECT 1 FROM t`:                                                              `+s.m() t`,
		`CREATE UNIQUE INDEX i ON s.t(x)`:                                                                                         `!s.t`,
		`CREATE TRIGGER g AFTER UPDATE OF x ON t FOR EACH ROW UPDATE u SET y = 1`:                                                 `!t !u`,
		`ALTER TABLE IF EXISTS t ADD COLUMN c mytype`:                                                                             `!t mytype:type`,
		`DROP INDEX IF EXISTS s.i`:                                     `!s.i:index`,
		`CREATE SCHEMA d.s`:                                            `+d.s:schema`,
		`COMMENT ON COLUMN s.t.c IS 'FROM x'`:                          `!s.t`,
		`COPY t(a) FROM 'f' (HEADER)`:                                  `!t`,
		`COPY (FROM t) TO 'f'`:                                         `t`,
		`FROM (DESCRIBE s.t), pragma_table_info('s.u'), (SUMMARIZE v)`: `?s.t ?s.u v`,
		`SHOW TABLES FROM s`:                                           ``,
		"FROM/* a /* b */ FROM c */\u00a0t -- , u":                     `t`,
	} {
		require.Equal(t, want, refs(sql), sql)
	}
}

func TestComposeTakesItsArgumentsAlong(t *testing.T) {
	b, err := sqltext.Parse("SELECT ?, $3, '?' WHERE $2 = $3").Bind([]driver.NamedValue{{Value: "a"}, {Value: "b"}, {Value: "c"}, {Value: "spare"}})
	require.NoError(t, err)
	got := b.Replace(sqltext.Edit{Span: sqltext.Span{From: 1, To: 2}, Text: "0"})
	require.Equal(t, "SELECT 0 , $1, '?' WHERE $2 = $1", got.SQL)
	require.Equal(t, []driver.NamedValue{{Ordinal: 1, Value: "c"}, {Ordinal: 2, Value: "b"}}, got.Args)

	_, err = sqltext.Parse("SELECT $a, $b").Bind([]driver.NamedValue{{Name: "a"}, {Name: "c"}})
	require.ErrorContains(t, err, `no argument for parameter "b"`)
}

func TestColumns(t *testing.T) {
	require.Equal(t, []sqltext.Column{{}, {Collation: "nocase.noaccent"}, {Generated: true}},
		sqltext.Columns(`CREATE TABLE "a(b"("collate" DECIMAL(9, 2), b VARCHAR COLLATE NOCASE.noaccent, g VARCHAR GENERATED ALWAYS AS((b COLLATE de)));`))
}

// TestSplitAgreesWithDuckDB joins random lexemes, and compares the ends of statements with those of DuckDB's tokenizer.
func TestSplitAgreesWithDuckDB(t *testing.T) {
	db, err := sql.Open("duckdb", "")
	require.NoError(t, err)
	defer db.Close()
	lexemes := []string{
		";", ";", "'a;''b'", `"a;""b"`, `E'\';'`, `'\'`, "$$;$$", "$t$;$$;$t$", "$1", "$name", "?", "-- ;\n", "/* ; /* ; */ ; */", "1.5e-3", "a$b", "é",
		"(", ")", "[", ",", ".", "::", "from", "with", "as", "update", "set", "create", "table", "insert", "into", "describe", "comment", "on", "column", "copy",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		script := ""
		for range random.IntN(12) {
			script += lexemes[random.IntN(len(lexemes))] + " "
		}
		var want sql.NullString
		require.NoError(t, db.QueryRow(`SELECT string_agg(#1, ' ' ORDER BY #1) FROM sql_tokenize(?) WHERE #3 = ';'`, script).Scan(&want))
		var got []string
		for _, token := range sqltext.Tokenize(script) {
			if token.Is(";") {
				got = append(got, fmt.Sprint(token.Start))
			}
		}
		require.Equal(t, want.String, strings.Join(got, " "), script)
		for _, st := range sqltext.Split(script) {
			require.False(t, st.Mentions(";"), script)
		}
	}
}

func FuzzOutline(f *testing.F) {
	f.Add("WITH a AS (DELETE FROM b.c RETURNING $1) SELECT x::STRUCT(a b), E'\\")
	f.Add("COMMENT ON COLUMN a. ((")
	f.Fuzz(func(t *testing.T, script string) {
		for _, st := range sqltext.Split(script) {
			for _, ref := range st.Refs {
				require.NotEmpty(t, ref.Name)
				require.NotEmpty(t, st.Text(ref.Span))
			}
		}
	})
}
