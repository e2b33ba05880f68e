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
func previewPair(t *testing.T, options ...string) *oracle.Pair {
	p := oracle.New(t, "cache=2MB&preview_rows=20"+strings.Join(options, ""))
	p.Script(`CREATE TABLE cloud.sale AS SELECT range AS sale, (hash(range) % 60000)::BIGINT AS person, range % 997 AS shop, range % 5 AS kind FROM range(200000);
		CREATE TABLE cloud.line AS SELECT range // 2 AS sale, range % 101 AS qty FROM range(300000);
		CREATE TABLE cloud.person AS SELECT range AS person, range % 90 AS age FROM range(50000);
		CREATE TABLE cloud.kind AS SELECT range AS kind, 'k' || range AS name FROM range(4);
		CREATE TABLE vip AS SELECT range * 3 AS shop FROM range(100)`)
	awaitSamples(t, p, 3, "FROM cloud.sale, cloud.line, cloud.person, cloud.kind")
	return p
}

func awaitSamples(t *testing.T, p *oracle.Pair, samples int64, query string) {
	require.Eventually(t, func() bool {
		allRows(t, t.Context(), p.Hybrid, "PREVIEW "+query)
		return allRows(t, t.Context(), p.Hybrid, "SELECT count(*) FROM hybrid_cache() c WHERE c::VARCHAR LIKE '%main.hash(%'")[0][0] == samples
	}, 30*time.Second, 50*time.Millisecond)
}

// checkPreview requires enough rows and, if the preview says that it is exact, only rows of the true result.
func checkPreview(t *testing.T, p *oracle.Pair, query string) hybridduck.Stats {
	t.Helper()
	return checkPreviewOf(t, p, query, false)
}

// checkPreviewOf requires rows of the true result in any case, if trueRows is set.
func checkPreviewOf(t *testing.T, p *oracle.Pair, query string, trueRows bool) (stats hybridduck.Stats) {
	t.Helper()
	got := rowset.Sorted(allRows(t, hybridduck.WithStats(t.Context(), &stats), p.Hybrid, "PREVIEW "+query))
	want := rowset.Sorted(allRows(t, t.Context(), p.Plain, query))
	require.Len(t, got, min(previewRows, len(want)), query)
	for _, row := range got {
		i, found := slices.BinarySearch(want, row)
		if stats.Exact || trueRows {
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
		require.Positive(t, stats.CacheHits, query)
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

// wantTrips previews each query in turn, and requires its number of round trips.
func wantTrips(t *testing.T, p *oracle.Pair, trips int, queries ...string) {
	t.Helper()
	for _, query := range queries {
		stats := checkPreview(t, p, query)
		require.Equal(t, trips, stats.RoundTrips, query)
		require.True(t, stats.Exact, query)
	}
}

func TestRowsFetchedAgainServeLaterEdits(t *testing.T) {
	p := previewPair(t)
	const from = " FROM cloud.sale JOIN cloud.line USING (sale) JOIN cloud.kind USING (kind) WHERE "
	wantTrips(t, p, 1, "SELECT sale"+from+"qty = 7 AND shop < 150")
	wantTrips(t, p, 0,
		"SELECT sale, person, name"+from+"qty = 7 AND shop < 150",
		"SELECT sale"+from+"qty = 7 AND shop < 150 AND kind > 1",
		"SELECT sale"+from+"qty = 7 AND shop < 100",
		"SELECT sale"+from+"qty = 7 AND shop < 160",
		"SELECT sale FROM cloud.line JOIN cloud.sale USING (sale) JOIN vip USING (shop) WHERE qty = 7")

	// There was room for the rows of other kinds.
	const byKind = "SELECT sale FROM cloud.sale WHERE person < 130 AND kind % 2 = "
	wantTrips(t, p, 1, byKind+"1")
	wantTrips(t, p, 0, byKind+"0")

	// The site made the test on the whole table, so the sample of person need not pass it again.
	const tested = "SELECT sale FROM cloud.sale WHERE person IN (SELECT person FROM cloud.person WHERE age = 3)"
	wantTrips(t, p, 1, tested)
	wantTrips(t, p, 0, tested+" AND kind < 3")
}

func TestOnlyTheBottleneckIsFetchedWhenTheOtherKeysAreEnough(t *testing.T) {
	p := previewPair(t)
	stats := checkPreview(t, p, "SELECT s.sale, qty FROM cloud.sale s JOIN cloud.line l ON l.sale = s.person WHERE shop < 40")
	require.Equal(t, 1, stats.RoundTrips)
	kept := allRows(t, t.Context(), p.Hybrid, "SELECT 'line' IN lineage[1].tables, complete FROM hybrid_cache() WHERE len(parents) = 1")
	require.Equal(t, [][]any{{false, false}}, kept)
}

func TestAFetchThatFindsEveryRowStandsForTheTable(t *testing.T) {
	p := previewPair(t)
	const few = " FROM cloud.sale JOIN cloud.line USING (sale) WHERE person = 77"
	wantTrips(t, p, 1, "SELECT sale"+few)
	wantTrips(t, p, 0, "SELECT sale, qty"+few+" AND qty > 50", "SELECT kind, sum(qty)"+few+" GROUP BY ALL", "SELECT qty"+few+" ORDER BY qty LIMIT 2")
	wantTrips(t, p, 1, "SELECT sale"+few+"8")

	p.Exec("INSERT INTO cloud.line SELECT sale, -1 FROM cloud.sale WHERE person = 77")
	wantTrips(t, p, 1, "SELECT sale, qty"+few)

	// The cache cannot see a local table change.
	const local = "SELECT sale FROM cloud.sale JOIN vip USING (shop) WHERE person < 20"
	wantTrips(t, p, 1, local)
	p.Exec("UPDATE vip SET shop = shop + 1")
	wantTrips(t, p, 1, local)
}

func TestRowsFetchedUnderOtherSettingsAreNotTakenForAll(t *testing.T) {
	p := previewPair(t)
	const query = "SELECT sale FROM cloud.sale WHERE person < 40 AND hour(to_timestamp(shop * 3600)) = 3"
	for _, zone := range []string{"UTC", "Asia/Tokyo"} {
		p.Exec("SET TimeZone = '" + zone + "'")
		checkPreview(t, p, query)
	}
}

func TestAPreviewSendsNoLocalKeyIfToldNotTo(t *testing.T) {
	p := previewPair(t, "&share_local=off")
	checkPreview(t, p, "SELECT sale FROM cloud.sale JOIN vip USING (shop) WHERE person < 2000")
	require.Empty(t, allRows(t, t.Context(), p.Hybrid, "SELECT query FROM hybrid_cache() WHERE query LIKE '%hybridduck_input%'"))
	const query = "SELECT sale FROM cloud.sale WHERE person < 150"
	wantTrips(t, p, 1, query)
	wantTrips(t, p, 0, query+" AND kind > 0")
}

func TestSamplesKeepCollationsAndMatchOnTextKeys(t *testing.T) {
	p := oracle.New(t, "cache=4MB&preview_rows=20")
	p.Script(`CREATE TABLE cloud.a (id VARCHAR, s VARCHAR COLLATE nocase);
		INSERT INTO cloud.a SELECT md5(range::VARCHAR)[:8], ['x', 'X'][1 + range % 2] FROM range(200000);
		CREATE TABLE cloud.b AS SELECT id FROM cloud.a ORDER BY id;
		CREATE TABLE cloud.small AS FROM cloud.a LIMIT 10`)
	awaitSamples(t, p, 2, "FROM cloud.a, cloud.b, cloud.small")
	wantTrips(t, p, 0, "FROM cloud.a JOIN cloud.b USING (id) WHERE s = 'x' AND id < '1'",
		"SELECT count(DISTINCT s) FROM cloud.small", "SELECT count(*) FROM cloud.small GROUP BY s")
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

func TestASampleOfWideRowsKeepsToItsBudget(t *testing.T) {
	p := oracle.New(t, "cache=20MB&preview_rows=20")
	p.Exec("CREATE TABLE cloud.page AS SELECT range AS page, repeat('x', 1000) AS body FROM range(30000)")
	awaitSamples(t, p, 1, "FROM cloud.page")
	wantTrips(t, p, 0, "FROM cloud.page")
	require.Less(t, allRows(t, t.Context(), p.Hybrid, "SELECT max(bytes) FROM hybrid_cache()")[0][0], int64(2_200_000))
}

func TestAPreviewReportsOnlyTheErrorsOfItsQuery(t *testing.T) {
	p := previewPair(t)
	p.Refuses("Conversion Error", "PREVIEW SELECT name::INT FROM cloud.kind")
	// The cast fails for no row that the join keeps, so fetching again must not try it on the others.
	checkPreview(t, p, "SELECT sale FROM cloud.sale JOIN (FROM vip WHERE shop < 30) v USING (shop) WHERE (sale.shop + v.shop)::TINYINT > 0 AND kind = 1")
}

func TestAPreviewTakesArguments(t *testing.T) {
	p := previewPair(t)
	statement, err := p.Hybrid.PrepareContext(t.Context(), "PREVIEW SELECT min(person) OVER () FROM (FROM cloud.sale WHERE person = ?)")
	require.NoError(t, err)
	defer statement.Close()
	for _, person := range []int{77, 78, 77} {
		var got int
		require.NoError(t, statement.QueryRowContext(t.Context(), person).Scan(&got))
		require.Equal(t, person, got)
	}
	p.Refuses("Parser Error", "EXPLAIN PREVIEW FROM cloud.sale WHERE person = 5")
}
