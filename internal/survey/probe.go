package survey

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
)

// probeRows is about how many rows of a large local table a filter is tried on.
const probeRows = 50_000

// A Prober measures filters by running them: on the client's tables, or on samples of a site's.
// It remembers what it found, and is safe for concurrent use.
type Prober struct {
	results *lru.Cache[probeKey, probeResult]
}

type probeKey struct {
	sql     string
	summary *Summary
	rows    float64
}

type probeResult struct {
	tried, passed float64
	bounds        []float64 // the least and greatest of each ranged column
}

// NewProber returns an empty Prober.
func NewProber() *Prober {
	results, _ := lru.New[probeKey, probeResult](4096) // fails only for a size below 1
	return &Prober{results}
}

type probe struct {
	key    probeKey
	sample *duck.Relation
	scan   *algebra.Node
	ranged []int // indexes of the scan's columns
}

// Measure returns the statistics of each of q's scans, trying all their filters in one statement on conn.
// A table without a summary is taken to have its Source.Rows. newInput numbers the samples on conn.
func (p *Prober) Measure(ctx context.Context, conn *duck.Conn, q *algebra.Query, summaries map[*algebra.Source]*Summary, newInput func() int) (map[*algebra.Node]cost.ScanStats, error) {
	stats := map[*algebra.Node]cost.ScanStats{}
	var probes []*probe
	q.Walk(func(n *algebra.Node) {
		scan, conds, ok := n.FilteredScan()
		switch {
		case ok && len(conds) == 0:
			stats[scan] = tableStats(scan, summaries[scan.Source])
		case ok:
			if pr := newProbe(scan, conds, summaries[scan.Source], stats[scan]); pr != nil {
				probes = append(probes, pr)
			}
		}
	})

	results := map[probeKey]probeResult{}
	var branches []string
	for i, pr := range probes {
		_, known := results[pr.key]
		if !known {
			results[pr.key], known = p.results.Get(pr.key)
		}
		if known {
			continue
		}
		with := ""
		if pr.sample != nil {
			input := newInput()
			conn.SetInput(input, pr.sample)
			with = fmt.Sprintf("WITH sample AS (FROM system.main.hybridduck_input(%d)) ", input)
		}
		branches = append(branches, fmt.Sprintf("(%sSELECT %d, %s)", with, i, pr.key.sql))
	}
	if len(branches) > 0 {
		rows, err := conn.Ask(ctx, strings.Join(branches, " UNION ALL "))
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			key := probes[int(number(row[0]))].key
			results[key] = parseProbe(row[1:])
			p.results.Add(key, results[key])
		}
	}
	for _, pr := range probes {
		stats[pr.scan] = pr.apply(results[pr.key], stats[pr.scan])
	}
	return stats, nil
}

func tableStats(scan *algebra.Node, summary *Summary) cost.ScanStats {
	stats := cost.ScanStats{TableRows: scan.Source.Rows}
	if summary == nil {
		return stats
	}
	if scan.Source.Site != algebra.Client {
		stats.TableRows = summary.Rows
	}
	for _, f := range scan.Fields {
		c := cost.ColumnStats{Distinct: stats.TableRows, Range: cost.Range{Max: stats.TableRows, Known: true}}
		if f != algebra.RowID && f < len(summary.Columns) {
			c = summary.Columns[f]
		}
		stats.Columns = append(stats.Columns, c)
	}
	return stats
}

// newProbe returns nil if the filter cannot be tried.
func newProbe(scan *algebra.Node, conds []*algebra.Expr, summary *Summary, stats cost.ScanStats) *probe {
	source := scan.Source
	pr := &probe{scan: scan, key: probeKey{summary: summary, rows: stats.TableRows}}
	if summary != nil {
		pr.sample = summary.Sample
	}
	usable := source.Table && (source.Site == algebra.Client || pr.sample != nil) && !algebra.AnyIs(conds, algebra.Volatile|algebra.Pinned)
	name := func(c algebra.Col) string {
		f := scan.Fields[slices.Index(scan.Cols, c)]
		switch {
		case f == algebra.RowID || !Scalar(source.Columns[f]) || pr.sample != nil && f >= len(summary.Columns):
			usable = false
			return ""
		case pr.sample != nil:
			return "t.c" + strconv.Itoa(f)
		}
		return "t." + algebra.Identifier(source.Columns[f].Name)
	}
	// TRY keeps a failure, which would abort the user's transaction, from rows that the query might never reach.
	where := "TRY(" + algebra.And(conds...).SQL(name) + ")"
	if !usable {
		return nil
	}

	var bounds []string
	for i, c := range stats.Columns {
		f := scan.Fields[i]
		if !c.Range.Known || f == algebra.RowID || f >= len(summary.Columns) || algebra.IsDecimal(source.Columns[f].Type) {
			continue
		}
		for _, extreme := range []string{"min", "max"} {
			value := algebra.Builtin + extreme + "(" + name(scan.Cols[i]) + ")"
			if source.Columns[f].Type == "DATE" {
				value = "system.main.epoch(" + value + ") / 86400"
			}
			bounds = append(bounds, value+"::DOUBLE")
		}
		pr.ranged = append(pr.ranged, i)
	}
	var from, tried string
	if pr.sample != nil {
		rows, _ := pr.sample.Len()
		from, tried = "sample t", strconv.FormatInt(rows, 10)
	} else if clause, _ := tableSample(stats.TableRows, probeRows); clause != "" {
		from = source.SQL + " t" + clause
		tried = "(SELECT system.main.count_star() FROM " + from + ")"
	} else {
		from, tried = source.SQL+" t", strconv.Itoa(int(stats.TableRows))
	}
	pr.key.sql = tried + ", system.main.count_star(), [" + strings.Join(bounds, ", ") + "]::DOUBLE[] FROM " + from + " WHERE " + where
	return pr
}

func parseProbe(row []driver.Value) probeResult {
	r := probeResult{tried: number(row[0]), passed: number(row[1])}
	list, _ := row[2].([]any)
	for _, v := range list {
		r.bounds = append(r.bounds, number(v))
	}
	return r
}

func (pr *probe) apply(r probeResult, stats cost.ScanStats) cost.ScanStats {
	if r.tried == 0 {
		return stats
	}
	// No match in a sample only shows that matches are rare.
	stats.Measured, stats.Rows = true, max(r.passed, 0.5)/r.tried*stats.TableRows
	exact := r.tried >= stats.TableRows
	if !exact && r.passed < 5 {
		return stats
	}
	stats.Ranges = make([]cost.Range, len(stats.Columns))
	for k, i := range pr.ranged {
		low, high := r.bounds[2*k], r.bounds[2*k+1]
		margin := 0.0
		if !exact {
			margin = math.Floor((high - low) / (r.passed - 1)) // the mean gap between sampled values
		}
		stats.Ranges[i] = cost.Range{Min: low - margin, Max: high + margin, Known: !math.IsNaN(high-low) && !math.IsInf(high-low, 0)}
	}
	return stats
}
