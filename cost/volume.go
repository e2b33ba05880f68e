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

func textWidth(length float64) float64 { return 0.5 + length*compressedText }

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
	entropy := math.Log2(distinct) / 8
	if c.bounds.Known {
		return (entropy + math.Log2(c.bounds.span())/8) / 2
	}
	return min(c.width, entropy+c.width*distinct/rows) // plain, or with a dictionary
}

// SortKey returns the column among cols by which to order rows so that they take the fewest bytes, and the bytes saved.
func (e *Estimate) SortKey(rows float64, cols []algebra.Col) (key algebra.Col, saved float64) {
	for _, id := range cols {
		if c, ok := e.column(id); ok && c.bounds.Known {
			// Sorted integers travel as the gaps between them.
			gap := math.Log2(1+2*c.bounds.span()/rows) / 8
			if s := rows * (c.bytes(rows) - gap); s > saved {
				key, saved = id, s
			}
		}
	}
	return key, saved
}
