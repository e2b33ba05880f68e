package conn_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/oracle"
)

var (
	previewSeed  = flag.Uint64("preview-seed", 1, "the first seed of TestRandomEditsInventNoRowAndHaveEnough")
	previewSeeds = flag.Uint64("preview-seeds", 2, "how many seeds it tries")
)

// An editor builds up a random query. Every table has the integer columns k, f and n and the text column s,
// with NULLs and repeated rows, so any can stand in for another.
type editor struct {
	*rand.Rand
	tables  []string
	from    string
	aliases []string
	filters []editedFilter
	form    int
}

type editedFilter struct {
	template string
	digit    int
}

func (e *editor) one(options ...string) string { return options[e.IntN(len(options))] }

func (e *editor) relation() string {
	table := e.one(e.tables...)
	return e.one(table, table, table, table, table, table, table,
		"(SELECT k, f, n + 1 AS n, s FROM "+table+" WHERE n < 50)",
		"(SELECT DISTINCT k, f, n, 'a' AS s FROM "+table+")",
		"(FROM "+table+" WHERE n < 9 UNION ALL FROM "+e.one(e.tables...)+" WHERE n > 90)",
		"(FROM "+table+" ORDER BY k, f, n, s::BLOB LIMIT 900)")
}

func (e *editor) start() {
	e.from, e.aliases, e.filters, e.form = e.relation()+" a0", []string{"a0"}, nil, e.IntN(24)
}

func (e *editor) edit() {
	a, alias := e.one(e.aliases...), fmt.Sprint("a", strings.Count(e.from, " JOIN ")+1)
	switch choice := e.IntN(10); {
	case choice < 3 && alias < "a3":
		kind := e.one("", "", "", "", "", "", "LEFT", "RIGHT", "FULL", "SEMI", "SEMI", "ANTI")
		e.from += fmt.Sprintf(" %s JOIN %s %s ON %[3]s.k = %s.%s%s", kind, e.relation(), alias, a, e.one("k", "k", "f"),
			e.one("", "", "", " AND "+alias+".n < 30", " AND "+alias+".n > "+a+".n"))
		if kind != "SEMI" && kind != "ANTI" {
			e.aliases = append(e.aliases, alias)
		}
	case choice < 7:
		other := e.one(e.tables...)
		e.filters = append(e.filters, editedFilter{digit: e.IntN(10), template: a + e.one(
			".n = %d", ".n %% 10 = %d", ".n %% 10 = %d", ".n < %d * 5", ".n < %d * 5", ".f < %d * 300", ".k > 9000 + %d * 100", ".s = chr(65 + %d)",
			".n + "+e.one(e.aliases...)+".n < %d * 9", ".n IS NULL OR "+a+".f %% 100 = %d",
			".k IN (SELECT k FROM "+other+" WHERE n <= %d)", ".f NOT IN (SELECT k FROM "+other+" WHERE n > %d AND k > 0)",
			".n < 50 AND "+e.one("", "NOT ")+"EXISTS (FROM "+other+" x WHERE x.k = "+a+".f AND x.n > %d * 10)",
			".n = %d + (SELECT max(n) FROM "+other+" x WHERE x.k = "+a+".k)")})
	case len(e.filters) > 0 && choice < 9:
		e.filters[e.IntN(len(e.filters))].digit = e.IntN(10)
	case len(e.filters) > 0:
		e.filters = e.filters[1:]
	}
}

// text also reports whether the query has an aggregate or a window, whose values a preview may take from a sample.
func (e *editor) text() (query string, summarizes bool) {
	last, where := e.aliases[len(e.aliases)-1], []string{"true"}
	for _, f := range e.filters {
		where = append(where, "("+fmt.Sprintf(f.template, f.digit)+")")
	}
	query = fmt.Sprintf("SELECT a0.k, %s.f, a0.n, %[1]s.s FROM %s WHERE %s", last, e.from, strings.Join(where, " AND "))
	numbers := "SELECT k, f, n FROM "
	switch e.form {
	case 0, 1, 2, 3, 4, 5:
		operator := []string{"UNION", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"}[e.form]
		return numbers + "(" + query + ") " + operator + " " + numbers + e.tables[len(e.from)%len(e.tables)] + " WHERE n < 3", false
	case 6:
		return "SELECT DISTINCT n FROM (" + query + ")", false
	case 7:
		return query + " ORDER BY 2", false
	case 8:
		return "WITH q AS (" + query + ") SELECT x.k, y.n FROM q x JOIN q y USING (k)", false
	case 9:
		return "SELECT n, count(*) FROM (" + query + ") GROUP BY n", true
	case 10:
		return "SELECT k, rank() OVER (ORDER BY f) FROM (" + query + ")", true
	}
	return query, false
}

// TestRandomEditsInventNoRowAndHaveEnough holds previews, whether of samples or of rows fetched again for earlier edits, against plain DuckDB.
func TestRandomEditsInventNoRowAndHaveEnough(t *testing.T) {
	for seed := *previewSeed; seed < *previewSeed+*previewSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			p := oracle.New(t, "cache=2MB&preview_rows=20"+[]string{"", "", "&share_local=off"}[seed%3], "cloud", "lake")
			e := &editor{Rand: rand.New(rand.NewPCG(seed, 0))}
			for i, table := range []struct {
				name       string
				rows, keys int
			}{{"cloud.fact", 24000, 12000}, {"cloud.head", 12000, 12000}, {"cloud.small", 900, 900}, {"lake.far", 10000, 8000}, {"memory.here", 1500, 1500}} {
				p.Script(fmt.Sprintf(`CREATE TABLE %s (k %s, f INTEGER, n SMALLINT, s VARCHAR COLLATE nocase);
					INSERT INTO %[1]s SELECT nullif(range * %[3]d // %[4]d, 5), hash(range, %[5]d) %% 9000, nullif(hash(range, %[5]d, 1) %% 100, 99),
						chr([65, 97][1 + range %% 2] + (hash(range, 2) %% 20)::INT) FROM range(%[4]d);
					INSERT INTO %[1]s FROM %[1]s WHERE f %% 9 = 0`, table.name, e.one("INTEGER", "BIGINT"), table.keys, table.rows, seed*10+uint64(i)))
				e.tables = append(e.tables, table.name)
			}
			e.tables = append(e.tables, e.tables[:2]...)
			awaitSamples(t, p, 3, "FROM cloud.fact, cloud.head, cloud.small, lake.far")

			var local, total int
			for ; total < 120; total++ {
				if total%10 == 0 {
					e.start()
				}
				if e.edit(); total%50 == 49 {
					p.Exec("UPDATE " + e.one("cloud.small", "memory.here") + " SET n = (n + 1) % 99")
				}
				query, summarizes := e.text()
				if checkPreviewOf(t, p, query, !summarizes).RoundTrips == 0 {
					local++
				}
			}
			// Previews that all ran on the site would prove little.
			require.Greater(t, local, total/15)
		})
	}
}
