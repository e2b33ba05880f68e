// Package cost estimates how many rows an operator gives and how long a plan takes. It does no I/O.
package cost

import (
	"math"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// ColumnStats describes the values of a stored column.
type ColumnStats struct {
	Distinct float64
	Range    Range
	Width    float64 // mean bytes of a string once compressed; 0 for other types
}

// A Range bounds the values of an integer, decimal or date column, counted in the type's smallest step.
type Range struct {
	Min, Max float64
	Known    bool
}

func (r Range) span() float64 { return r.Max - r.Min + 1 }

// overlap returns the part of r that lies in s, and its share of r.
func (r Range) overlap(s Range) (Range, float64) {
	if !r.Known || !s.Known {
		return r, 1
	}
	both := Range{max(r.Min, s.Min), min(r.Max, s.Max), true}
	if both.Max < both.Min {
		both.Max = both.Min // statistics may be stale, so nothing is impossible
	}
	return both, min(1, both.span()/r.span())
}

// ScanStats describes a scan and what its filter keeps.
type ScanStats struct {
	TableRows float64
	Columns   []ColumnStats // of the whole table, one for each column of the scan; nil if unknown

	Measured bool    // the filter ran on the table or a sample, and gave the next two fields
	Rows     float64 // that pass the filter
	Ranges   []Range // of those rows, as Columns
}

// An Estimate describes the rows of an operator. It is immutable.
type Estimate struct {
	Rows float64
	// Key identifies the rows across statements, whatever the order of the joins that gave them.
	Key  uint64
	cols []column
}

type column struct {
	id       algebra.Col
	key      uint64
	distinct float64 // in these rows
	domain   float64 // distinct values within bounds before any filter
	stored   float64 // distinct values in its table, as DuckDB knows them, or 0
	bounds   Range
	width    float64 // compressed bytes of a value that has no bounds
	holds    float64 // the share of rows in which a join's mark is true, or 0 for another column
	guessed  bool    // it has no statistics, and is taken to be unique
	vague    bool    // its values may lie in any small part of bounds
	total    bool    // an aggregate made it
	// Joins make a column equal to those of other tables. Of these, origin is the smallest and carrier the largest.
	origin, carrier *origin
}

// An origin is a scan or aggregate. Its columns cannot have more combinations than it has rows.
type origin struct {
	stored, kept float64 // rows before and after its filter
}

func (e *Estimate) column(c algebra.Col) (column, bool) {
	for i := range e.cols {
		if e.cols[i].id == c {
			return e.cols[i], true
		}
	}
	return column{}, false
}

func (e *Estimate) update(c algebra.Col, change func(*column)) {
	if i := slices.IndexFunc(e.cols, func(col column) bool { return col.id == c }); i >= 0 {
		change(&e.cols[i])
	}
}

// thinned returns a copy of e with a random share of its rows.
func (e *Estimate) thinned(share float64) *Estimate {
	return &Estimate{Rows: max(1, e.Rows*share), Key: e.Key, cols: thin(slices.Clone(e.cols), e.Rows, share)}
}

// thin lowers, in place, the distinct counts of columns that keep only a random share of their rows.
func thin(cols []column, rows, share float64) []column {
	if share < 1 {
		missed := math.Log1p(-share)
		for i := range cols {
			c := &cols[i]
			c.distinct = max(1, -c.distinct*math.Expm1(missed*max(1, rows/c.distinct)))
		}
	}
	return cols
}

// Only returns e without the columns that are not in keep.
func (e *Estimate) Only(keep algebra.Set) *Estimate {
	return &Estimate{Rows: e.Rows, Key: e.Key, cols: slices.DeleteFunc(slices.Clone(e.cols), func(c column) bool { return !keep.Has(c.id) })}
}

// narrow confines a column to bounds.
func (c *column) narrow(bounds Range) {
	var share float64
	c.bounds, share = c.bounds.overlap(bounds)
	c.domain = max(1, c.domain*share)
	c.distinct = min(c.distinct, c.domain)
}

// Groups estimates the distinct combinations of exprs.
func (e *Estimate) Groups(exprs []*algebra.Expr) float64 {
	var origins []*origin
	var products []float64
	for _, expr := range exprs {
		c := e.value(expr)
		i := slices.Index(origins, c.origin)
		if i < 0 || c.origin == nil {
			origins, products = append(origins, c.origin), append(products, c.distinct)
		} else {
			products[i] = max(products[i], c.distinct, min(correlated(products[i], c.distinct), c.origin.kept))
		}
	}
	possible, widest := 1.0, 1.0
	for _, p := range products {
		possible, widest = min(possible*p, math.MaxFloat32), max(widest, p)
	}
	// Rows fall on the possible combinations at random, but real columns are correlated.
	const correlation = 0.6
	return max(min(e.Rows, widest), -possible*math.Expm1(-e.Rows/possible)*correlation)
}

// correlated estimates the combinations of two columns of one table, which are seldom independent.
func correlated(a, b float64) float64 { return max(a, b) * math.Pow(min(a, b), 0.6) }

// value estimates the column that expr would give.
func (e *Estimate) value(expr *algebra.Expr) column {
	switch expr.Kind {
	case algebra.KindColumn:
		if c, ok := e.column(expr.Col); ok {
			return c
		}
		return column{distinct: e.Rows, domain: e.Rows, width: numberWidth}
	case algebra.KindCast, algebra.KindCollate:
		c := e.value(expr.Args[0])
		if c.bounds.Known && !algebra.IsInteger(expr.Name) && expr.Name != "DATE" {
			c.width, c.bounds = max(1, math.Log2(c.bounds.span())/8), Range{}
		}
		if expr.Name == "DOUBLE" {
			c.width = max(c.width, floatWidth)
		}
		return c
	case algebra.KindLiteral:
		return column{distinct: 1, domain: 1, width: float64(len(expr.Name)) * compressedText, key: hashText(expr.Name)}
	}
	out := column{distinct: 1, domain: 1, key: hashText(expr.Text[0])}
	for _, a := range expr.Args {
		c := e.value(a)
		out.key = mix(out.key, c.key)
		if c.distinct > out.distinct {
			out.origin, out.carrier = c.origin, c.carrier
		}
		out.distinct, out.domain = min(e.Rows, out.distinct*c.distinct), max(out.domain, c.domain)
		out.width = max(out.width, c.width)
		if c.bounds.Known {
			out.width = max(out.width, numberWidth)
		}
	}
	switch {
	case expr.Kind >= algebra.KindCompare && expr.Kind <= algebra.KindIn, strings.Contains(expr.Name, "~~"):
		out.distinct, out.domain, out.width = 2, 2, 1
	case expr.Name == "year":
		out.distinct, out.domain = 1+out.distinct/365, 1+out.domain/365
	case expr.Name == "month" || expr.Name == "day":
		out.distinct, out.domain = min(out.distinct, 31), 31
	case expr.Kind == algebra.KindAggregate || expr.Kind == algebra.KindWindow:
		out.distinct, out.origin = e.Rows, nil
		if len(expr.Args) == 0 || expr.Name == "count" {
			out.width = countWidth
		}
	}
	out.domain = max(out.domain, out.distinct)
	return out
}
