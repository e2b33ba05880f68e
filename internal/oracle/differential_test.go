package oracle_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestDifferential")
	seedCount = flag.Uint64("seeds", 4, "how many seeds TestDifferential tries")
)

// TestDifferential compares random queries and writes, over tables dealt at random to the client and to one or
// two sites, with plain DuckDB under every placement.
func TestDifferential(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			databases := []string{"cloud", "lake"}[:1+seed%2]
			options := map[bool]string{true: "share_local=off"}[seed%4 == 0]
			p := oracle.New(t, options, databases...)
			g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), mayUpload: options == ""}
			p.Script(g.schema(append(databases, "memory")))

			var failed, planned, total int
			for round := range 40 {
				if round%10 == 5 {
					p.Exec("BEGIN")
				}
				if round%4 == 3 {
					table := g.table()
					p.With(pick(g, oracle.Placements...)).Same(g.write(table))
					p.Same("FROM " + table.name)
				}
				query, args := g.statement()
				for _, placement := range oracle.Placements {
					p := p.With(placement)
					if total++; p.Same(query, args...).Err != nil {
						failed++
					} else if p.Stats.Route == hybridduck.RoutePlanned {
						planned++
					}
					require.NotContains(t, p.Stats.Reason, "could not be bound", query)
				}
				if round%10 == 7 {
					p.Exec(pick(g, "COMMIT", "ROLLBACK"))
				}
			}
			// Agreeing on errors, or on statements that never cross sites, would prove little.
			require.Less(t, failed, total/5)
			require.Greater(t, planned, total/3)
		})
	}
}
