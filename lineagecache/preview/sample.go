package preview

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/remote"
)

// A Want is a table of which previews need a sample.
type Want struct {
	Cache *lineagecache.Cache
	Table *algebra.Source
	// Fields are those that a preview has read.
	Fields []int
	// RowBytes is the memory that a row turned out to take, if an earlier fetch went over its budget.
	RowBytes float64
}

func (w Want) budget() float64 { return float64(w.Cache.Capacity()) * sampleBudget }

// fit returns how many of r's rows the budget allows.
func (w Want) fit(r *Request) float64 {
	return w.budget() / max(w.RowBytes, rowBytes(r.piece.tables[0].fields, r.piece.summary))
}

// A Request is a sample that is worth fetching.
type Request struct {
	SQL string
	// MaxBytes is the size at which its rows are far wider than expected, and the fetch should be given up.
	MaxBytes int64
	// Widens says that it adds columns to a sample that is still current.
	Widens bool

	table *algebra.Source
	piece piece
	limit int64
}

const (
	// headRows is the size of a table's first sample, which needs no statistics and no scan.
	headRows = 8192
	// sampleBudget is the share of the cache that a sample is sized to.
	sampleBudget = 0.1
	// wholeRows and sampledRows bound what a preview has to scan. A table is worth more whole, since then it matches any key.
	wholeRows   = 250_000
	sampledRows = 150_000
	// longText is the compressed width from which a column is fetched only once a preview has read it.
	longText = 12
)

func headKey(table *algebra.Source) lineagecache.Key { return tableKey("preview head", table) }

func sampleKey(table *algebra.Source) lineagecache.Key { return tableKey("preview sample", table) }

// sampleOf returns the table's sample if that has the fields, else its head if that has, else nil.
func sampleOf(cache *lineagecache.Cache, table *algebra.Source, fields []int) *piece {
	for _, key := range []lineagecache.Key{sampleKey(table), headKey(table)} {
		if p := lookUp(cache, key); p != nil && p.tables[0].covers(fields) {
			return p
		}
	}
	return nil
}

// Head returns the request for a table's first rows, or nil if there is a sample with the fields already.
func (w Want) Head() *Request {
	if sampleOf(w.Cache, w.Table, w.Fields) != nil {
		return nil
	}
	r := w.request(headKey(w.Table), nil)
	r.limit = max(1, min(headRows, int64(w.fit(r))))
	r.piece.share = float64(r.limit) / max(w.Table.Rows, float64(r.limit+1))
	r.SQL += fmt.Sprint(" LIMIT ", r.limit)
	return r
}

// Sample returns the request for a table's full-sized sample, or nil if the cache has it.
//
// Its rows are those whose key hashes below a bound, so the samples of two tables hold the same keys.
func (w Want) Sample(summary *survey.Summary) *Request {
	table, have := w.Table, sampleOf(w.Cache, w.Table, w.Fields)
	if have != nil && (have.share == 1 || have.summary != nil) || len(summary.Columns) != len(table.Columns) {
		return nil
	}
	r := w.request(sampleKey(table), summary)
	fit := w.fit(r)
	r.limit = int64(min(fit, wholeRows)) + 1
	if summary.Rows >= float64(r.limit) {
		if r.piece.hashed = likelyKey(table, summary); r.piece.hashed < 0 {
			return nil
		}
		r.piece.share = min(fit*0.8, sampledRows) / summary.Rows
		column := table.Columns[r.piece.hashed]
		key := algebra.Identifier(column.Name)
		if algebra.IsInteger(column.Type) && column.Type != "UHUGEINT" {
			key += "::HUGEINT" // Integers of different widths would hash apart.
		}
		r.SQL += fmt.Sprintf(" WHERE system.main.hash(%s) < %d::UBIGINT", key, uint64(r.piece.share*math.MaxUint64))
	}
	r.SQL += fmt.Sprint(" LIMIT ", r.limit)
	return r
}

// request selects the wanted fields, those of the piece that it is to replace, and all the short ones.
func (w Want) request(key lineagecache.Key, summary *survey.Summary) *Request {
	table, wanted := w.Table, w.Fields
	have := lookUp(w.Cache, key)
	if have != nil {
		wanted = slices.Concat(wanted, have.tables[0].fields)
	}
	var fields []int
	var names []string
	for f, c := range table.Columns {
		if slices.Contains(wanted, f) || f == 0 || survey.Scalar(c) && (summary == nil || summary.Columns[f].Width < longText) {
			fields, names = append(fields, f), append(names, algebra.Identifier(c.Name))
		}
	}
	return &Request{SQL: "SELECT " + strings.Join(names, ", ") + " FROM " + table.SQL, table: table, MaxBytes: int64(2 * w.budget()), Widens: have != nil,
		piece: piece{key: key, tables: []pieceTable{{fields: fields}}, hashed: -1, summary: summary}}
}

// rowBytes estimates the memory that a row takes.
func rowBytes(fields []int, summary *survey.Summary) (bytes float64) {
	for _, f := range fields {
		if bytes += 8; summary != nil {
			bytes += 3 * summary.Columns[f].Width
		}
	}
	return bytes
}

// likelyKey returns the first column with so many values that it is the table's key or its parent's, or -1.
// It is an integer if one will do.
func likelyKey(table *algebra.Source, summary *survey.Summary) int {
	best, most := -1, 1000.0
	for _, suits := range []func(algebra.Column) bool{func(c algebra.Column) bool { return algebra.IsInteger(c.Type) }, survey.Scalar} {
		for f, c := range table.Columns {
			if distinct := summary.Columns[f].Distinct; suits(c) && distinct > most {
				if best, most = f, distinct; distinct > summary.Rows/16 {
					break
				}
			}
		}
		if best >= 0 {
			break
		}
	}
	return best
}

// Store keeps the rows that r's SQL gave, and reports whether the cache took them.
func (r *Request) Store(cache *lineagecache.Cache, rows *duck.Relation, lineage *remote.Lineage, took time.Duration) bool {
	p := r.piece
	p.rows = rows
	if count, _ := rows.Len(); count < r.limit && p.hashed < 0 {
		p.share = 1
	} else if p.share == 0 {
		p.share = 0.5 // the table has outgrown its statistics
	}
	if lineage == nil || !cache.Add(lineagecache.Result{Key: p.key, Label: r.SQL, Rows: rows, Sample: p.share < 1,
		Sources: []*remote.Lineage{lineage}, Cost: took, Value: &p}) {
		return false
	}
	if p.summary != nil {
		cache.Drop(headKey(r.table))
	}
	return true
}
