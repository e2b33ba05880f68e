package preview

import (
	"fmt"
	"slices"
	"time"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/lineagecache"
)

// A piece is some rows of a remote table, or some combinations of rows of several, none twice. Which ones does
// not matter to correctness, since a preview applies its filters and joins again. It is immutable once cached.
type piece struct {
	key lineagecache.Key
	// rows holds the fields of each table in turn and then, if there are several tables, a row number.
	rows   *duck.Relation
	tables []pieceTable

	// These describe a sample.
	share   float64         // of the table's rows; 1 only if it has them all
	hashed  int             // the field whose hash chose the rows, or -1
	summary *survey.Summary // nil if the rows are only the table's first

	// These describe a re-created piece.
	chosenBy []string // the conditions and tests that it was fetched under
	passed   []string // the tests among them that the site made
	complete bool     // it has every row that satisfies chosenBy
	fetched  time.Time
}

type pieceTable struct {
	name   string // as region.tableName gives it
	fields []int
}

func (t pieceTable) covers(fields []int) bool { return len(without(fields, t.fields)) == 0 }

// column returns where a field of one of p's tables is in its rows.
func (p *piece) column(table, field int) (column int) {
	for _, t := range p.tables[:table] {
		column += len(t.fields)
	}
	return column + slices.Index(p.tables[table].fields, field)
}

func (p *piece) numberColumn() (column int) {
	for _, t := range p.tables {
		column += len(t.fields)
	}
	return column
}

// tableRows returns about how many rows a sample's table has.
func (p *piece) tableRows() float64 {
	if p.summary != nil && p.share < 1 {
		return p.summary.Rows
	}
	return float64(length(p.rows)) / p.share
}

// tableKey covers the table's columns, since a piece knows them by position.
func tableKey(kind string, table *algebra.Source) lineagecache.Key {
	return lineagecache.NewKey(kind, fmt.Sprint(table.Site), table.SQL, fmt.Sprint(table.Columns))
}

// lookUp returns nil unless the cache has a piece that is current.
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
