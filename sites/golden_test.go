package sites_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/sites"
)

var update = flag.Bool("update", false, "rewrite the golden plans")

// The tables are empty. Their statistics are injected, so the plans depend on nothing else.
const shopSchema = `
	CREATE TABLE shop(shop INT, city VARCHAR, story VARCHAR);
	CREATE TABLE visit(person INT, shop INT, minutes INT);
	CREATE TABLE r_sale(shop INT, item INT, person INT, total DECIMAL(9, 2));
	CREATE TABLE r_item(item INT, kind VARCHAR);
	CREATE TABLE s_person(person INT, name VARCHAR)`

var (
	tableRows = map[string]float64{"shop": 200_000, "visit": 3e6, "r_sale": 20e6, "r_item": 50_000, "s_person": 1e6}
	columns   = map[string]cost.ColumnStats{
		"shop": key(200_000), "item": key(50_000), "person": key(1e6), "minutes": key(100), "total": key(100_000),
		"city": {Distinct: 500, Width: 4}, "story": {Distinct: 200_000, Width: 160},
		"kind": {Distinct: 20, Width: 3}, "name": {Distinct: 1e6, Width: 8},
	}
)

func key(n float64) cost.ColumnStats {
	return cost.ColumnStats{Distinct: n, Range: cost.Range{Min: 1, Max: n, Known: true}}
}

type goldenCase struct {
	name, query string
	kept        map[string]float64 // the share of each table that its filter keeps
	link        cost.Link
	options     sites.Options
}

func (c goldenCase) search(t *testing.T, w *world) *sites.Tree {
	q, _ := w.prepare(c.query, c.options.Placement)
	stats := map[*algebra.Node]cost.ScanStats{}
	q.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpScan {
			rows := tableRows[n.Source.Label]
			s := cost.ScanStats{TableRows: rows, Measured: true, Rows: rows * c.kept[n.Source.Label], Ranges: []cost.Range{}}
			for _, f := range n.Fields {
				s.Columns = append(s.Columns, columns[n.Source.Columns[f].Name])
			}
			stats[n] = s
		}
	})
	if c.link == (cost.Link{}) {
		c.link = wan
	}
	c.options.Version = "v1"
	c.options.Model, c.options.Estimator = cost.Time{c.link, c.link}, cost.NewEstimator(stats, nil)
	tree, err := sites.Search(q, c.options)
	require.NoError(t, err)
	return tree
}

const (
	byCity = "SELECT city, sum(total) FROM shop JOIN r_sale USING (shop) WHERE story LIKE '%sea%' AND total > 5 GROUP BY city"
	// The smaller side of the first join is on the site, but so is the larger side of the second.
	chain      = "SELECT city, sum(b.total) FROM r_sale a JOIN shop USING (shop) JOIN r_sale b USING (person) WHERE a.total > 900 GROUP BY city"
	bestByCity = "SELECT city, median(total) FROM shop JOIN r_sale USING (shop) WHERE total > 900 GROUP BY city"
)

var goldenCases = []goldenCase{
	{name: "filter_on_the_client", query: byCity, kept: map[string]float64{"shop": 0.001, "r_sale": 0.9}},
	{name: "filter_on_the_site", query: byCity, kept: map[string]float64{"shop": 0.9, "r_sale": 0.00001}},
	{name: "early_aggregate", query: byCity, kept: map[string]float64{"shop": 0.9, "r_sale": 0.9}, link: cost.Link{RoundTrip: 0.04, Up: 1e5, Down: 12.5e6}},
	{name: "chain_cost", query: chain, kept: map[string]float64{"r_sale": 0.005}},
	{name: "chain_greedy", query: chain, kept: map[string]float64{"r_sale": 0.005}, options: sites.Options{Placement: sites.Greedy}},
	{name: "chain_local", query: chain, kept: map[string]float64{"r_sale": 0.005}, options: sites.Options{Placement: sites.Local}},
	{name: "chain_remote", query: chain, kept: map[string]float64{"r_sale": 0.005}, options: sites.Options{Placement: sites.Remote}},
	{name: "wide_columns_stay", query: "SELECT story, total FROM shop JOIN r_sale USING (shop) WHERE city = 'Lima' AND total > 900",
		kept: map[string]float64{"shop": 0.05, "r_sale": 0.01}},
	{name: "keep_local", query: byCity, kept: map[string]float64{"shop": 0.001, "r_sale": 0.9}, options: sites.Options{KeepLocal: true}},
	{name: "slow_uplink", query: bestByCity, kept: map[string]float64{"r_sale": 0.02}, link: cost.Link{RoundTrip: 0.04, Up: 1e5, Down: 12.5e6}},
	{name: "fast_uplink", query: bestByCity, kept: map[string]float64{"r_sale": 0.02}, link: cost.Link{RoundTrip: 0.04, Up: 12.5e6, Down: 12.5e6}},
	{name: "two_sites", query: "SELECT name, sum(total) FROM r_sale JOIN s_person USING (person) JOIN shop USING (shop) WHERE city = 'Lima' GROUP BY name",
		kept: map[string]float64{"shop": 0.0001}},
	{name: "not_exists", query: "SELECT count(*) FROM shop WHERE city = 'Lima' AND NOT EXISTS (FROM r_sale WHERE r_sale.shop = shop.shop)",
		kept: map[string]float64{"shop": 0.002}},
	{name: "hashes_of_long_keys", query: "SELECT city, person FROM shop JOIN s_person ON name = story WHERE city = 'Lima'",
		kept: map[string]float64{"shop": 0.02}},
	{name: "top_of_a_union", query: "SELECT person FROM visit UNION ALL SELECT person FROM r_sale ORDER BY 1 LIMIT 10"},
}

func TestGoldenPlans(t *testing.T) {
	for _, c := range goldenCases {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, "", shopSchema)
			tree := c.search(t, w)
			w.inputs = 0
			got := c.query + "\n\n" + tree.Cut(nil, w.newInput).Explain(siteName, nil).Text(false)
			path := filepath.Join("testdata", c.name+".txt")
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
			}
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, string(want), got)
		})
	}
}

func TestCostBeatsGreedyOnAChain(t *testing.T) {
	w := newWorld(t, "", shopSchema)
	seconds := func(name string) float64 {
		return goldenCases[slices.IndexFunc(goldenCases, func(c goldenCase) bool { return c.name == name })].search(t, w).Seconds
	}
	for _, rule := range []string{"chain_greedy", "chain_local", "chain_remote"} {
		require.Less(t, 1.2*seconds("chain_cost"), seconds(rule), rule)
	}
}
