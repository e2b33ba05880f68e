package sites_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/sites"
)

// At this scale a real link would make reducers pointless, so the crawling one brings them out.
func TestBenchmarkQueriesWithEveryReducer(t *testing.T) {
	for set, generator := range map[string]string{"tpch": "dbgen", "tpcds": "dsdgen"} {
		t.Run(set, func(t *testing.T) {
			w := newWorld(t, "", "CALL "+generator+"(sf = 0.01)")
			for i, row := range w.values("SELECT query FROM " + set + "_queries() ORDER BY query_nr") {
				t.Run(fmt.Sprint("q", i+1), func(t *testing.T) {
					random, homes := rand.New(rand.NewPCG(uint64(i), 1)), map[string]algebra.Site{}
					for _, table := range w.values("SELECT table_name FROM duckdb_tables() ORDER BY 1") {
						homes[table[0].(string)] = algebra.Site(random.IntN(2 + i%2))
					}
					w.t, w.siteOf = t, func(table string) algebra.Site { return homes[table] }
					w.check(row[0].(string), sites.Options{Model: cost.Time{crawl, crawl}})
				})
			}
		})
	}
}
