package cost

import (
	"math"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A Model prices the parts of a plan, in seconds. Work adds up over a plan, but latency only along
// its longest chain of transfers, since independent transfers share their round trips.
type Model interface {
	// Latency is the time that a message takes between the client and a site, one way.
	Latency(site algebra.Site) float64
	// Transfer is the work of moving rows between the client and a site.
	Transfer(from, to algebra.Site, v Volume) float64
	// Keep is the work of holding rows for a later fragment at the same site.
	Keep(v Volume) float64
	// Compute is the work of one operator, given the rows of its inputs and its output.
	Compute(n *algebra.Node, in []float64, out float64) float64
}

// A Link is what has been measured of the connection to a site.
type Link struct {
	RoundTrip float64 // seconds
	Up, Down  float64 // bytes a second
}

// Time is the Model of elapsed time. Element i is the link to site i+1.
type Time []Link

// Rough times for DuckDB on a small machine. Only their size beside the link's matters.
const (
	nanosecond = 1e-9

	perFragment = 700_000 * nanosecond // to plan and start one more statement
	perValue    = 25 * nanosecond      // to export, encode, decode and import a value
	perByte     = 5 * nanosecond       // to compress and encrypt

	perRow    = 2 * nanosecond  // to pass through an operator
	perProbe  = 4 * nanosecond  // of a hash table
	perInsert = 25 * nanosecond // into a hash table
	perSorted = 2 * nanosecond  // times the logarithm of the rows
)

// Latency implements Model.
func (t Time) Latency(site algebra.Site) float64 { return t[site-1].RoundTrip / 2 }

// Transfer implements Model.
func (t Time) Transfer(from, to algebra.Site, v Volume) float64 {
	link := t[max(from, to)-1]
	rate := link.Down
	if from == algebra.Client {
		rate = link.Up
	}
	return perFragment + v.Values*perValue + v.Bytes*(perByte+1/rate)
}

// Keep implements Model.
func (Time) Keep(v Volume) float64 { return perFragment + v.Values*perValue/2 }

// Compute implements Model.
func (Time) Compute(n *algebra.Node, in []float64, out float64) float64 {
	work := out * perRow
	switch n.Op {
	case algebra.OpScan:
		work *= float64(len(n.Cols)) / 2
	case algebra.OpJoin:
		if !hashable(n.Conds) {
			return work + in[0]*in[1]*perRow
		}
		work += max(in[0], in[1])*perProbe + min(in[0], in[1])*perInsert + out*perProbe
	case algebra.OpAggregate, algebra.OpDistinct:
		work += (in[0]*perProbe + out*perInsert) * (1 + float64(len(n.Exprs))/2)
	case algebra.OpSort, algebra.OpWindow:
		work += in[0] * math.Log2(1+in[0]) * perSorted
	}
	return work
}

func hashable(conds []*algebra.Expr) bool {
	for _, c := range conds {
		if c.IsEquality() {
			return true
		}
	}
	return false
}

// Bytes is the Model that counts only the data moved, plus a fixed number of bytes for each transfer.
// It is the published method, kept to compare with.
type Bytes struct{ PerTransfer float64 }

// Latency implements Model.
func (Bytes) Latency(algebra.Site) float64 { return 0 }

// Transfer implements Model.
func (b Bytes) Transfer(_, _ algebra.Site, v Volume) float64 { return v.Bytes + b.PerTransfer }

// Keep implements Model.
func (Bytes) Keep(Volume) float64 { return 0 }

// Compute implements Model.
func (Bytes) Compute(*algebra.Node, []float64, float64) float64 { return 0 }
