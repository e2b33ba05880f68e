package conn_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/rowset"
)

const previewRows = 20

// previewPair has a cache in which kind fits whole, and the other remote tables only as samples.
func previewPair(t *testing.T) *oracle.Pair {
	p := oracle.New(t, "cache=2MB&preview_rows=20")
	p.Script(`CREATE TABLE cloud.sale AS SELECT range AS sale, (hash(range) % 60000)::BIGINT AS person, range % 997 AS shop, range % 5 AS kind FROM range(200000);
		CREATE TABLE cloud.line AS SELECT range // 2 AS sale, range % 101 AS qty FROM range(300000);
		CREATE TABLE cloud.person AS SELECT range AS person, range % 90 AS age FROM range(50000);
		CREATE TABLE cloud.kind AS SELECT range AS kind, 'k' || range AS name FROM range(4);
		CREATE TABLE vip AS SELECT range * 3 AS shop FROM range(100)`)
	awaitSamples(t, p, 3)
	return p
}

func awaitSamples(t *testing.T, p *oracle.Pair, samples int64) {
	require.Eventually(t, func() bool {
		allRows(t, t.Context(), p.Hybrid, "PREVIEW FROM cloud.sale, cloud.line, cloud.person, cloud.kind")
		return allRows(t, t.Context(), p.Hybrid, "SELECT count(*) FROM hybrid_cache() c WHERE c::VARCHAR LIKE '%main.hash(%'")[0][0] == samples
	}, 30*time.Second, 50*time.Millisecond)
}

// checkPreview requires enough rows and, if the preview says that it is exact, only rows of the true result.
func checkPreview(t *testing.T, p *oracle.Pair, query string) (stats hybridduck.Stats) {
	t.Helper()
	got := rowset.Sorted(allRows(t, hybridduck.WithStats(t.Context(), &stats), p.Hybrid, "PREVIEW "+query))
	want := rowset.Sorted(allRows(t, t.Context(), p.Plain, query))
	require.Len(t, got, min(previewRows, len(want)), query)
	for _, row := range got {
		i, found := slices.BinarySearch(want, row)
		if stats.Exact {
			require.True(t, found, "%s invented %s", query, row)
			want = slices.Delete(want, i, i+1)
		}
	}
	return stats
}

func TestPreviewsFromSamples(t *testing.T) {
	p := previewPair(t)
	for _, query := range []string{
		"SELECT sale, shop FROM cloud.sale WHERE kind = 2",
		"SELECT sale, qty, shop FROM cloud.sale JOIN cloud.line USING (sale) WHERE qty < 50",
		"SELECT sale, name FROM cloud.sale LEFT JOIN cloud.kind USING (kind) WHERE name IS NULL",
		"SELECT sale FROM cloud.sale JOIN vip USING (shop)",
		"SELECT DISTINCT shop FROM cloud.sale",
		"SELECT sale, sale FROM cloud.sale UNION ALL FROM cloud.line",
		"FROM cloud.kind ORDER BY name DESC",
	} {
		stats := checkPreview(t, p, query)
		require.True(t, stats.Exact, query)
		require.Zero(t, stats.RoundTrips, query)
	}
	require.Len(t, allRows(t, t.Context(), p.Hybrid, "PREVIEW FROM cloud.sale LIMIT 3"), 3)

	for _, query := range []string{
		"SELECT count(*) FROM cloud.sale",
		"SELECT shop, sum(kind) FROM cloud.sale GROUP BY shop",
		"SELECT sale FROM cloud.sale ORDER BY person",
		"SELECT rank() OVER (ORDER BY sale) FROM cloud.sale",
	} {
		stats := checkPreview(t, p, query)
		require.False(t, stats.Exact, query)
		require.Zero(t, stats.RoundTrips, query)
	}
}

func TestAPreviewInventsNoRow(t *testing.T) {
	p := previewPair(t)
	for _, query := range []string{
		"SELECT sale, age FROM cloud.sale LEFT JOIN cloud.person USING (person)",
		"SELECT sale FROM cloud.sale ANTI JOIN cloud.person USING (person)",
		"SELECT sale, person IN (SELECT person FROM cloud.person) FROM cloud.sale",
		"SELECT sale, qty FROM cloud.sale FULL JOIN cloud.line USING (sale)",
		"SELECT person FROM cloud.sale EXCEPT SELECT person FROM cloud.person",
		"SELECT (SELECT age FROM cloud.person WHERE person = 49999)",
		"SELECT EXISTS (FROM cloud.person WHERE person = 49998)",
		"SELECT sale, (SELECT age FROM cloud.person p WHERE p.person = s.person) FROM cloud.sale s",
		"SELECT sale FROM cloud.sale WHERE sale > ALL (SELECT sale FROM cloud.line)",
		"SELECT sale FROM cloud.sale ORDER BY sale DESC LIMIT 30",
		"SELECT DISTINCT ON (shop) shop, sale FROM cloud.sale ORDER BY shop, sale",
		"SELECT kind, count(*) FROM cloud.sale GROUP BY kind",
		"SELECT sale FROM cloud.sale WHERE sale = 77",
		"FROM vip",
	} {
		require.True(t, checkPreview(t, p, query).Exact, query)
	}
}

func TestTooFewRowsFetchOnlyTheBottleneckAgain(t *testing.T) {
	p := previewPair(t)
	const query = "SELECT sale FROM cloud.sale JOIN cloud.line USING (sale) JOIN cloud.kind USING (kind) WHERE qty = 7 AND shop < 150"
	require.Equal(t, 1, checkPreview(t, p, query).RoundTrips)
	// What was fetched has every column, and more rows than were needed.
	edited := strings.Replace(query, "SELECT sale", "SELECT sale, person, name", 1) + " AND kind > 0"
	require.Zero(t, checkPreview(t, p, edited).RoundTrips)
}

func TestAWriteEndsTheSamplesOfItsTable(t *testing.T) {
	p := previewPair(t)
	p.Exec("UPDATE cloud.sale SET shop = -shop - 1")
	checkPreview(t, p, "SELECT sale, shop FROM cloud.sale")
	require.Zero(t, checkPreview(t, p, "FROM cloud.person").RoundTrips)

	p.Other().Exec("UPDATE cloud.person SET age = 1000")
	require.Eventually(t, func() bool {
		return allRows(t, t.Context(), p.Hybrid, "PREVIEW SELECT age FROM cloud.person")[0][0] == int64(1000)
	}, 10*time.Second, 10*time.Millisecond)

	p.Script("BEGIN; DELETE FROM cloud.line WHERE qty > 0")
	checkPreview(t, p, "FROM cloud.line")
	p.Script("ROLLBACK")
}
