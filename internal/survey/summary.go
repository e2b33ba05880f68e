package survey

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
)

// A Summary describes a stored table. It only ever shapes estimates, so it may be stale.
type Summary struct {
	Rows    float64
	Columns []cost.ColumnStats
	// Sample holds some rows of a remote table, as SampleSQL gives them.
	Sample *duck.Relation
}

// Scalar reports whether a column's values are small and have statistics.
func Scalar(c algebra.Column) bool {
	return c.Type != "" && c.Type != "BLOB" && c.Type != "JSON" && c.Type != "VARIANT" && c.Type != "GEOMETRY" &&
		(algebra.IsDecimal(c.Type) || !strings.ContainsAny(c.Type, "(["))
}

// SummarySQL reads a table's row count and DuckDB's own statistics of its columns, which takes no scan.
func SummarySQL(s *algebra.Source) string {
	items := []string{"(SELECT count(*) FROM " + s.SQL + ")"}
	for _, c := range s.Columns {
		item := "NULL"
		if Scalar(c) {
			item = "system.main.stats(t." + algebra.Identifier(c.Name) + ")::JSON::VARCHAR"
		}
		items = append(items, item)
	}
	return "SELECT " + strings.Join(items, ", ") + " FROM " + s.SQL + " t LIMIT 1"
}

// ParseSummary reads the result of SummarySQL.
func ParseSummary(s *algebra.Source, rows [][]driver.Value) *Summary {
	summary := &Summary{Columns: make([]cost.ColumnStats, len(s.Columns))}
	if len(rows) == 0 || len(rows[0]) != len(s.Columns)+1 {
		return summary
	}
	summary.Rows = number(rows[0][0])
	for i, c := range s.Columns {
		var stats struct {
			Unique   float64 `json:"approx_unique"`
			Min, Max json.RawMessage
		}
		text, _ := rows[0][i+1].(string)
		_ = json.Unmarshal([]byte(text), &stats) // what cannot be read stays unknown
		out := cost.ColumnStats{Distinct: stats.Unique}
		if out.Distinct == 0 {
			out.Distinct = summary.Rows
		}
		low, lowOK := steps(c.Type, stats.Min)
		high, highOK := steps(c.Type, stats.Max)
		if span := high - low + 1; lowOK && highOK && span >= 1 {
			out.Range = cost.Range{Min: low, Max: high, Known: true}
			// DuckDB's count is rough, so one near the span means that every value occurs.
			if out.Distinct > span*0.6 {
				out.Distinct = span
			}
		}
		out.Distinct = min(out.Distinct, summary.Rows)
		summary.Columns[i] = out
	}
	return summary
}

// Widths of strings are judged by compressing this many, each cut at this many bytes.
const (
	textRows  = 256
	textBytes = 256
)

// TextSQL gives, for each string column, a few of its values run together, and their whole length.
func TextSQL(s *algebra.Source) string {
	items := []string{"system.main.count_star()"}
	for _, c := range s.Columns {
		if name := "t." + algebra.Identifier(c.Name); isText(c) {
			items = append(items, fmt.Sprintf("system.main.string_agg(system.main.left(%s::VARCHAR, %d), ','), system.main.sum(system.main.strlen(%[1]s::VARCHAR))::DOUBLE", name, textBytes))
		}
	}
	return fmt.Sprintf("SELECT %s FROM (FROM %s LIMIT %d) t", strings.Join(items, ", "), s.SQL, textRows)
}

// isText reports whether a column's size is best judged from its text: strings, blobs and nested values.
func isText(c algebra.Column) bool { return c.Type == "VARCHAR" || !Scalar(c) }

var compressor, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1)) // the options are valid

// MeasureText sets the widths of the string columns from the result of TextSQL.
func (summary *Summary) MeasureText(s *algebra.Source, rows [][]driver.Value) {
	if len(rows) == 0 {
		return
	}
	count, rest := number(rows[0][0]), rows[0][1:]
	for i, c := range s.Columns {
		if !isText(c) || len(rest) < 2 {
			continue
		}
		summary.Columns[i].Width = 0.1
		if text, _ := rest[0].(string); text != "" {
			ratio := float64(len(compressor.EncodeAll([]byte(text), nil))) / float64(len(text))
			summary.Columns[i].Width = ratio * (1 + number(rest[1])/count)
		}
		rest = rest[2:]
	}
}

// steps converts a value to a count of its type's smallest step.
func steps(typ string, value json.RawMessage) (v float64, ok bool) {
	switch {
	case typ == "DATE":
		day, err := time.Parse(`"`+time.DateOnly+`"`, string(value))
		return float64(day.Unix() / 86400), err == nil
	case algebra.IsInteger(typ), algebra.IsDecimal(typ):
		_, scale := algebra.Digits(typ)
		err := json.Unmarshal(value, &v)
		return v * math.Pow10(scale), err == nil
	}
	return 0, false
}

// Limits of a sample.
const (
	sampleRows    = 4096
	sampleValues  = 100_000
	sampledString = 256       // bytes; a longer string is left out
	sampleScan    = 1_000_000 // rows read to draw it
)

// SampleSQL draws a small sample of a table, with NULL in place of large values.
func SampleSQL(s *algebra.Source) string {
	var items []string
	for _, c := range s.Columns {
		item := "t." + algebra.Identifier(c.Name)
		switch {
		case !Scalar(c):
			item = "NULL"
		case c.Type == "VARCHAR":
			item = fmt.Sprintf("CASE WHEN system.main.strlen(%s) <= %d THEN %[1]s END", item, sampledString)
		}
		items = append(items, item)
	}
	size := min(sampleRows, sampleValues/len(items))
	clause, share := tableSample(s.Rows, sampleScan)
	return fmt.Sprintf("SELECT %s FROM %s t%s WHERE system.main.hash(t.rowid) %% (SELECT 1 + (count(*) * %g / %d)::UBIGINT FROM %[2]s) = 0 LIMIT %[6]d",
		strings.Join(items, ", "), s.SQL, clause, share, size, 2*size)
}

// tableSample returns the clause that reads only about limit rows of a larger table, in blocks, and their share.
func tableSample(rows, limit float64) (clause string, share float64) {
	if rows <= 2*limit {
		return "", 1
	}
	return fmt.Sprintf(" TABLESAMPLE %.6f PERCENT (system, 1)", 100*limit/rows), limit / rows
}

func number(v driver.Value) float64 {
	switch v := v.(type) {
	case int32:
		return float64(v)
	case int64:
		return float64(v)
	case float64:
		return v
	}
	return math.NaN()
}

// Matches reports whether a sample's columns have the types that the table has. A filter would not bind otherwise.
func Matches(ctx context.Context, sample *duck.Relation, s *algebra.Source) bool {
	columns, err := sample.Columns(ctx)
	return err == nil && slices.EqualFunc(columns, s.Columns, func(got duck.Column, want algebra.Column) bool {
		return got.Type == want.Type || !Scalar(want)
	})
}
