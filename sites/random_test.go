package sites_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/sites"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the random queries")
	queries   = flag.Uint64("queries", 400, "how many random queries to try")
)

var randomTables = []string{"a", "b", "r_a", "r_b", "s_a"}

// randomSchema has NULLs and repeats in every key, floats that are equal but differ, and a collation.
func randomSchema() string {
	var b strings.Builder
	for i, name := range randomTables {
		fmt.Fprintf(&b, `CREATE TABLE %s(k INTEGER, j INTEGER, v DECIMAL(9, 2), t VARCHAR, f DOUBLE, w VARCHAR COLLATE NOCASE);
			INSERT INTO %[1]s SELECT nullif(hash(i, %[2]d) %% 12, 0), nullif(hash(i, %[2]d, 1) %% 5, 0), nullif(hash(i, %[2]d, 2) %% 400, 0) / 4,
				['x', 'X', 'y', '', NULL][1 + (hash(i, %[2]d, 3) %% 5)::INT], ['0', '-0.0', 'NaN', '1.5', NULL][1 + (hash(i, %[2]d, 4) %% 5)::INT],
				['p', 'P', 'q', NULL][1 + (hash(i, %[2]d, 5) %% 4)::INT] FROM range(%[3]d) r(i);`, name, i, []int{60, 9, 80, 14, 30}[i])
	}
	return b.String()
}

// A generator writes queries whose every subquery has the columns k, j, v, t, f and w.
type generator struct {
	*rand.Rand
	aliases int
	ctes    []string
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) from(depth int) (item, alias string) {
	g.aliases++
	alias = fmt.Sprint("t", g.aliases)
	switch {
	case depth > 0 && g.IntN(4) == 0:
		item = "(" + g.subquery(depth-1) + ")"
	case len(g.ctes) > 0 && g.IntN(2) == 0:
		item = g.pick(g.ctes...)
	default:
		item = g.pick(randomTables...)
	}
	return item + " " + alias, alias
}

func (g *generator) link(x, y string) string {
	return strings.NewReplacer("X", x, "Y", y).Replace(g.pick("X.k = Y.k", "X.k = Y.k", "X.k = Y.k", "X.j = Y.k", "X.k = Y.k AND X.j = Y.j",
		"X.k IS NOT DISTINCT FROM Y.k", "X.t = Y.t AND X.k = Y.k", "X.f = Y.f AND X.j = Y.j", "X.w = Y.w AND X.k = Y.j", "X.w = Y.t AND X.j = Y.j",
		"X.v = Y.v AND X.t IS NOT DISTINCT FROM Y.t", "X.k = Y.k AND X.v < Y.v", "X.k + 1 = Y.k", "X.k = Y.k AND Y.j > 2", "(X.k = Y.k AND X.j = 1 OR X.k = Y.k AND Y.j = 2)"))
}

func (g *generator) condition(aliases []string, depth int) string {
	x := g.pick(aliases...)
	if depth > 0 && g.IntN(3) == 0 {
		item, y := g.from(depth - 1)
		inner := "FROM " + item + " WHERE " + g.condition([]string{y}, depth-1)
		return g.pick(
			g.pick("", "NOT ")+"EXISTS ("+inner+" AND "+g.link(x, y)+")",
			x+".k "+g.pick("", "NOT ")+"IN (SELECT "+y+".k "+inner+")",
			"("+x+".j = 1 OR EXISTS ("+inner+" AND "+g.link(x, y)+"))",
			"("+x+".k IN (SELECT "+y+".j "+inner+")) IS NULL",
			x+".v > (SELECT avg("+y+".v) "+inner+" AND "+g.link(x, y)+")",
			x+".j <= (SELECT count(*) "+inner+g.pick("", " AND "+g.link(x, y))+")")
	}
	return strings.NewReplacer("X", x, "Y", g.pick(aliases...)).Replace(g.pick("X.k < 5", "X.k = 3", "X.j IN (1, 2)", "X.t = 'x'", "X.w = 'P'", "X.v > 20",
		"X.k IS NULL", "X.j IS NOT NULL", "coalesce(X.j, 0) < 2", "(X.k < 4 AND Y.j = 1 OR X.k > 8 AND Y.j = 2)", "X.f >= 0", "X.v * 2 > Y.v", "true"))
}

func (g *generator) body(depth int) (text string, aliases []string) {
	text, first := g.from(depth)
	aliases = []string{first}
	for range g.IntN(depth + 2) {
		item, y := g.from(depth)
		kind := g.pick("", "", "", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
		text += " " + kind + " JOIN " + item + " ON " + g.link(g.pick(aliases...), y)
		if kind != "SEMI" && kind != "ANTI" {
			aliases = append(aliases, y)
		}
	}
	text = "FROM " + text + " WHERE true"
	for range g.IntN(3) {
		text += " AND " + g.condition(aliases, depth)
	}
	return text, aliases
}

// columns replaces each X in list with a random alias.
func (g *generator) columns(list string, aliases []string) string {
	for strings.Contains(list, "X") {
		list = strings.Replace(list, "X", g.pick(aliases...), 1)
	}
	return list
}

func (g *generator) subquery(depth int) string {
	body, aliases := g.body(depth)
	const exact = ", 1.5::DOUBLE f, 'q' w " // for where DuckDB may keep either of two equal values
	switch g.IntN(7) {
	case 0:
		return g.columns("SELECT X.k, X.j, sum(X.v)::DECIMAL(18, 2) v, max(X.t) t"+exact, aliases) + body + " GROUP BY 1, 2"
	case 1:
		return "(" + g.subquery(depth) + ") UNION ALL (" + g.subquery(0) + ")"
	case 2:
		side := func() string { return "SELECT k, j, 1 v, t" + exact + "FROM (" + g.subquery(0) + ")" }
		return side() + g.pick(" UNION ", " EXCEPT ", " INTERSECT ", " EXCEPT ALL ") + side()
	case 3:
		return g.columns("SELECT X.k, X.j, X.v, X.t"+exact, aliases) + body + " ORDER BY 1, 2, 3, 4 LIMIT 7"
	case 4:
		return g.columns("SELECT X.k, rank() OVER (PARTITION BY X.j ORDER BY X.k) j, X.v, X.t, X.f, X.w ", aliases) + body
	}
	return g.columns("SELECT X.k, coalesce(X.j, 3) j, X.v, X.t, X.f, X.w ", aliases) + body
}

func (g *generator) query() string {
	with := ""
	if g.IntN(4) == 0 {
		with, g.ctes = "WITH c AS ("+g.subquery(0)+") ", []string{"c"}
	}
	body, aliases := g.body(2)
	one := []string{g.pick(aliases...)}
	switch g.IntN(6) {
	case 0:
		return with + g.columns("SELECT X.k, X.t, X.f::VARCHAR, X.w, X.v ", aliases) + body
	case 1:
		return with + g.columns("SELECT DISTINCT X.j, X.t, ascii(X.w) ", aliases) + body
	case 2:
		return with + g.columns("SELECT X.j, X.k, X.v ", aliases) + body + " ORDER BY 1, 2, 3 LIMIT 5 OFFSET 2"
	}
	totals := g.pick("count(*)", "sum(X.v), count(X.k), count(*)", "avg(X.v), min(X.t), max(X.k)", "count(DISTINCT X.j), sum(X.k)",
		"sum(coalesce(X.v, 1)), count(*) FILTER (X.j > 1)", "sum(X.v * X.k), var_pop(X.j)::DECIMAL(18, 5)")
	group := g.columns(g.pick("X.j", "X.t", "X.f::VARCHAR", "ascii(X.w)", "X.k % 2"), aliases)
	return with + "SELECT " + g.columns(totals, one) + g.pick(" "+body, ", "+group+" "+body+" GROUP BY ALL", ", "+group+" "+body+" GROUP BY ROLLUP ("+group+")")
}

// jitter makes each price wrong by up to ten times, so that the search reaches plans that no link would choose.
type jitter struct {
	cost.Model
	*rand.Rand
}

func (j jitter) Transfer(from, to algebra.Site, v cost.Volume) float64 {
	return j.Model.Transfer(from, to, v) * (0.1 + j.Float64())
}

func TestAnyPlanGivesTheSameRows(t *testing.T) {
	w := newWorld(t, "", randomSchema())
	seen := map[string]int{"keys, sent": 0, "early, to send": 0, "Shared result": 0, "hashes of keys": 0}
	for seed := *firstSeed; seed < *firstSeed+*queries; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
			o := sites.Options{Model: jitter{cost.Time{crawl, crawl}, g.Rand}}
			if seed%5 == 0 {
				o.Placement = sites.Placement(1 + g.IntN(3))
			}
			w.t, w.careful = t, seed%3 == 0
			plan := w.check(g.query(), o)
			for feature := range seen {
				seen[feature] += min(1, strings.Count(plan, feature))
			}
		})
	}
	for feature, plans := range seen {
		require.Positive(t, plans, "no plan has %q", feature)
	}
}
