package cost

import (
	"math"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// Bytes that one value takes on a slow link, after the wire has narrowed and compressed it.
const (
	countWidth     = 1
	numberWidth    = 3.5
	floatWidth     = 6
	unknownWidth   = 8
	compressedText = 0.4 // of a string's length
)

// A Volume is the size of a transfer.
type Volume struct {
	Rows   float64
	Values float64
	Bytes  float64 // encoded for a slow link
}

// Volume estimates the size of rows of these columns.
func (e *Estimate) Volume(rows float64, cols []algebra.Col) Volume {
	v := Volume{Rows: rows, Values: rows * float64(max(1, len(cols)))}
	for _, id := range cols {
		c, ok := e.column(id)
		if !ok {
			c = column{distinct: rows, width: numberWidth} // a partial aggregate
		}
		v.Bytes += rows * c.bytes(rows)
	}
	return v
}

func (c column) bytes(rows float64) float64 {
	distinct := min(c.distinct, rows)
	code := math.Log2(distinct) / 8
	if c.bounds.Known {
		return (code + math.Log2(c.bounds.span())/8) / 2
	}
	return min(c.width, code+c.width*distinct/rows) // plain, or with a dictionary
}

// SortKey returns the column among cols by which to order rows so that they take the fewest bytes, and the bytes saved.
func (e *Estimate) SortKey(rows float64, cols []algebra.Col) (key algebra.Col, saved float64) {
	for _, id := range cols {
		if c, ok := e.column(id); ok && c.bounds.Known {
			if s := rows*c.bytes(rows) - c.sortedBytes(rows); s > saved {
				key, saved = id, s
			}
		}
	}
	return key, saved
}

// sortedBytes is the size of a sorted column. It travels as the gaps between its values,
// which say only which values occur and where each one's run ends.
func (c column) sortedBytes(rows float64) float64 {
	const overhead = 1.25 // of coding whole bytes
	distinct := min(c.distinct, rows, c.bounds.span())
	return overhead * (c.bounds.span()*entropy(distinct/c.bounds.span()) + rows*entropy(distinct/rows)) / 8
}

// entropy is the bits that it takes to say whether something of probability p happened.
func entropy(p float64) float64 {
	p = min(p, 0.999) // statistics are never sure
	return -p*math.Log2(p) - (1-p)*math.Log1p(-p)/math.Ln2
}
