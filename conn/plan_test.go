package conn_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/explain"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/rowset"
)

func allRows(t *testing.T, ctx context.Context, c *sql.Conn, query string) (all [][]any) {
	t.Helper()
	rows, err := c.QueryContext(ctx, query)
	require.NoError(t, err, query)
	defer rows.Close()
	all, err = rowset.Read(rows)
	require.NoError(t, err, query)
	return all
}

func TestBenchmarkQueriesOverOneAndTwoSites(t *testing.T) {
	for set, generator := range map[string]string{"tpch": "dbgen", "tpcds": "dsdgen"} {
		for _, databases := range [][]string{{"cloud"}, {"cloud", "lake"}} {
			t.Run(fmt.Sprint(set, databases), func(t *testing.T) {
				ctx, p := t.Context(), oracle.New(t, "cache=off", databases...)
				_, err := p.Plain.ExecContext(ctx, "CALL "+generator+"(sf = 0.01)")
				require.NoError(t, err)
				random, dir := rand.New(rand.NewPCG(uint64(len(databases)), 7)), t.TempDir()
				homes, path := append(databases, "memory"), "memory.main"
				for _, table := range allRows(t, ctx, p.Plain, "SELECT table_name FROM duckdb_tables() ORDER BY 1") {
					file := fmt.Sprintf("'%s/%s.parquet'", dir, table[0])
					allRows(t, ctx, p.Plain, fmt.Sprintf("COPY %s TO %s", table[0], file))
					allRows(t, ctx, p.Hybrid, fmt.Sprintf("CREATE TABLE %s.%s AS FROM %s", homes[random.IntN(len(homes))], table[0], file))
				}
				for _, database := range databases {
					path += "," + database + ".main"
				}
				allRows(t, ctx, p.Hybrid, "SET search_path = '"+path+"'")

				for i, row := range allRows(t, ctx, p.Plain, "SELECT query FROM "+set+"_queries() ORDER BY query_nr") {
					var stats hybridduck.Stats
					placement := hybridduck.Placement(max(0, random.IntN(6)-2))
					got := allRows(t, hybridduck.WithStats(hybridduck.WithPlacement(ctx, placement), &stats), p.Hybrid, row[0].(string))
					require.Equal(t, rowset.Sorted(allRows(t, ctx, p.Plain, row[0].(string))), rowset.Sorted(got), "query %d under %v", i+1, placement)
					require.NotEqual(t, hybridduck.RoutePlainScan, stats.Route, "query %d under %v: %s", i+1, placement, stats.Reason)
				}
			})
		}
	}
}

// slowPair is a pair whose hybrid side reaches its site over a link, once that has been measured.
func slowPair(t *testing.T, options string, profile link.Profile) *oracle.Pair {
	p := oracle.New(t, "")
	l, err := link.Start(p.Sites[0].Addr(), profile)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	p.HybridDB = oracle.Open(t, "hybridduck", "?"+options+"&remote=quic://"+p.Sites[0].Token()+"@"+l.Addr())
	p.Hybrid = oracle.Connect(t, p.HybridDB)
	p.Exec("CREATE TABLE cloud.sale AS SELECT range AS id, range % 50000 AS shop, range % 7 AS n FROM range(300000)")
	require.Eventually(t, func() bool { return reportOf(t, p, "", "FROM cloud.sale").Links[0].Up < profile.Up/8*1.5 }, 20*time.Second, 50*time.Millisecond)
	return p
}

func reportOf(t *testing.T, p *oracle.Pair, options, query string) (report explain.Report) {
	t.Helper()
	rows := allRows(t, t.Context(), p.Hybrid, "EXPLAIN (FORMAT JSON"+options+") "+query)
	require.NoError(t, json.Unmarshal([]byte(rows[0][1].(string)), &report))
	return report
}

var slowUplink = link.Profile{RTT: 10 * time.Millisecond, Up: 8e6, Down: 200e6}

func TestUploadJoinAndDownloadTakeOneRoundTrip(t *testing.T) {
	p := slowPair(t, "cache=off", slowUplink)
	p.Exec("CREATE TABLE shop AS SELECT range AS shop, md5(range::VARCHAR) AS name FROM range(50000)")
	const query = "SELECT name, sum(n) FROM shop JOIN cloud.sale USING (shop) WHERE name LIKE 'abc%' GROUP BY name"
	p.Query(query)
	require.Equal(t, hybridduck.RoutePlanned, p.Stats.Route)
	require.Equal(t, 1, p.Stats.RoundTrips)
	require.Less(t, p.Stats.BytesSent+p.Stats.BytesReceived, int64(4000))

	upload := reportOf(t, p, ", ANALYZE", query).Plans[0].Fragments[0]
	require.Equal(t, []string{"client", "cloud"}, []string{upload.Site, upload.ReadOn})
	require.Equal(t, allRows(t, t.Context(), p.Plain, "SELECT count(*) FROM shop WHERE name LIKE 'abc%'")[0][0], upload.Actual.Rows)
	require.Positive(t, upload.Actual.Bytes)
}

func TestAnUploadFarAboveItsEstimateIsNotSent(t *testing.T) {
	p := slowPair(t, "cache=off", slowUplink)
	// No filter on a file is measured, and these look selective.
	file := "'" + t.TempDir() + "/shop.parquet'"
	p.Exec("COPY (SELECT range % 50000 AS shop, md5(range::VARCHAR) AS name, 1 AS kind, 2 AS size FROM range(100000)) TO " + file)
	query := "SELECT median(n + length(name)) FROM " + file + " JOIN cloud.sale USING (shop) WHERE kind = 1 AND size = 2"
	report := reportOf(t, p, ", ANALYZE", query)
	require.True(t, report.Plans[0].Replanned)
	require.Less(t, report.Total.Sent, int64(200_000))

	require.False(t, reportOf(t, p, ", ANALYZE", query).Plans[0].Replanned, "the first run taught the planner")
	p.Query(query)
}

func TestAPlanThatFailsOnRowsThatAJoinDropsIsMadeAgain(t *testing.T) {
	p := oracle.New(t, "")
	p.Script(`CREATE TABLE cloud.field AS FROM (VALUES (1, '7'), (2, 'seven')) t(kind, text); CREATE TABLE numeric AS SELECT 1 AS kind`)
	const query = "SELECT text FROM cloud.field JOIN numeric USING (kind) WHERE text::INT > 3"
	for placement := range hybridduck.Placement(4) {
		require.Equal(t, [][]any{{"7"}}, allRows(t, hybridduck.WithPlacement(t.Context(), placement), p.Hybrid, query))
	}
	p.Script("BEGIN")
	require.Equal(t, [][]any{{"7"}}, allRows(t, t.Context(), p.Hybrid, query))
	p.Script("COMMIT")
	p.Fails("SELECT text::INT FROM cloud.field, numeric")
}

func TestExplainFormats(t *testing.T) {
	p := oracle.New(t, "")
	p.Script(`CREATE TABLE cloud.sale AS SELECT 1 AS shop; CREATE TABLE shop AS SELECT 1 AS shop, 'x' AS "a""]<b>"`)
	const query = `SELECT 1 FROM shop JOIN cloud.sale USING (shop) WHERE "a""]<b>" = 'x'`
	text := func(prefix string) string { return allRows(t, t.Context(), p.Hybrid, prefix+" "+query)[0][1].(string) }
	require.Regexp(t, `(?s)Scan shop @client.*Fragment 1 on`, text("EXPLAIN"))
	require.Regexp(t, `TRANSFER .* ~1 rows, \d+ B; actual 1 rows`, text("EXPLAIN ANALYZE"))

	diagram := text("EXPLAIN (FORMAT MERMAID)")
	require.Regexp(t, `(?s)^flowchart BT\n.*==>\|".*B"\|.*classDef site1`, diagram)
	require.Contains(t, diagram, "a#34;#93;#60;b#62;")
	p.Refuses("TEXT, JSON and MERMAID", "EXPLAIN (FORMAT HTML) "+query)
}
