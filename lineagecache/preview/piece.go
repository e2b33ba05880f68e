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

// A piece is some of a remote table's rows. Which ones does not matter to correctness,
// since a preview applies all its filters and joins again.
type piece struct {
	fields []int   // the table's field in each column
	share  float64 // of the rows that the query wants; 1 only if it is the whole table
	hashed int     // the field whose hash chose the rows, or -1
	// chosenBy holds the conditions that a re-created piece was fetched under.
	chosenBy []string

	key  lineagecache.Key
	rows *duck.Relation
}

// A table has at most one sample in the cache, and one re-created piece.
func sampleKey(s *algebra.Source) lineagecache.Key {
	return lineagecache.NewKey("preview sample", fmt.Sprint(s.Site), s.SQL)
}

func recreatedKey(s *algebra.Source) lineagecache.Key {
	return lineagecache.NewKey("preview rows", fmt.Sprint(s.Site), s.SQL)
}

func lookUp(cache *lineagecache.Cache, key lineagecache.Key) *piece {
	entry, ok := cache.Get(key)
	if !ok {
		return nil
	}
	if !entry.Current() {
		cache.Drop(key)
		return nil
	}
	return entry.Value.(*piece)
}

func (p *piece) covers(fields []int) bool {
	return p != nil && !slices.ContainsFunc(fields, func(f int) bool { return !slices.Contains(p.fields, f) })
}

// source returns what stands in for table once p's rows are bound as item.
func (p *piece) source(table *algebra.Source, item string) *algebra.Source {
	rows, _ := p.rows.Len()
	s := &algebra.Source{SQL: item, Label: "sample of " + table.Label, Rows: max(1, float64(rows)), Columns: slices.Clone(table.Columns)}
	for i, f := range p.fields {
		s.Columns[f].Name = fmt.Sprint("c", i)
	}
	return s
}

// A Request is a sample that is worth fetching.
type Request struct {
	SQL   string
	table *algebra.Source
	piece piece
	limit int64
}

const (
	// headRows is the size of a table's first sample, which needs no statistics and no scan.
	headRows = 8192
	// A sample takes at most this share of the cache.
	sampleBudget = 0.1
	// wholeRows and sampledRows bound what a preview has to scan. A table is worth more whole, since then it matches any key.
	wholeRows   = 250_000
	sampledRows = 150_000
	// longText is the compressed width from which a column is fetched only once a preview has read it.
	longText = 12
)

// Head returns the request for a table's first rows, or nil if there is a sample with the fields already.
func Head(cache *lineagecache.Cache, table *algebra.Source, wanted []int) *Request {
	if lookUp(cache, sampleKey(table)).covers(wanted) {
		return nil
	}
	r := newRequest(table, wanted, nil)
	r.limit = max(1, min(headRows, int64(float64(cache.Capacity())*sampleBudget/rowBytes(r.piece.fields, nil))))
	r.piece.share = float64(r.limit) / max(table.Rows, float64(r.limit+1))
	r.SQL += fmt.Sprint(" LIMIT ", r.limit)
	return r
}

// Sample returns the request for a table's full-sized sample, or nil if the cache has it.
//
// Its rows are those whose key hashes below a bound, so the samples of two tables hold the same keys.
func Sample(cache *lineagecache.Cache, table *algebra.Source, summary *survey.Summary, wanted []int) *Request {
	have := lookUp(cache, sampleKey(table))
	if have.covers(wanted) && (have.share == 1 || have.hashed >= 0) || len(summary.Columns) != len(table.Columns) {
		return nil
	}
	if have != nil && (have.share == 1 || have.hashed >= 0) {
		wanted = slices.Concat(wanted, have.fields)
	}
	r := newRequest(table, wanted, summary)
	fit := float64(cache.Capacity()) * sampleBudget / rowBytes(r.piece.fields, summary)
	r.limit = int64(min(fit, wholeRows)) + 1
	if summary.Rows >= float64(r.limit) {
		if r.piece.hashed = likelyKey(table, summary); r.piece.hashed < 0 {
			return nil
		}
		r.piece.share = min(fit*0.8, sampledRows) / summary.Rows
		r.SQL += fmt.Sprintf(" WHERE system.main.hash(%s::HUGEINT) < %d::UBIGINT",
			algebra.Identifier(table.Columns[r.piece.hashed].Name), uint64(r.piece.share*math.MaxUint64))
	}
	r.SQL += fmt.Sprint(" LIMIT ", r.limit)
	return r
}

func newRequest(table *algebra.Source, wanted []int, summary *survey.Summary) *Request {
	r := &Request{table: table, piece: piece{hashed: -1, key: sampleKey(table)}}
	var names []string
	for f, c := range table.Columns {
		if slices.Contains(wanted, f) || f == 0 || survey.Scalar(c) && (summary == nil || summary.Columns[f].Width < longText) {
			r.piece.fields, names = append(r.piece.fields, f), append(names, algebra.Identifier(c.Name))
		}
	}
	r.SQL = "SELECT " + strings.Join(names, ", ") + " FROM " + table.SQL
	return r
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

// likelyKey returns the first integer column with so many values that it is the table's key or its parent's, or -1.
func likelyKey(table *algebra.Source, summary *survey.Summary) int {
	best, most := -1, 1000.0
	for f, c := range table.Columns {
		if distinct := summary.Columns[f].Distinct; algebra.IntegerRank(c.Type) >= 0 && distinct > most {
			if best, most = f, distinct; distinct > summary.Rows/16 {
				break
			}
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
	return lineage != nil && cache.Add(lineagecache.Result{Key: p.key, Label: r.SQL, Rows: rows, Sample: p.share < 1,
		Sources: []*remote.Lineage{lineage}, Cost: took, Value: &p})
}
