package cost

import (
	"hash/maphash"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// An Estimator estimates the operators of one query.
type Estimator struct {
	scans    map[*algebra.Node]ScanStats
	observed func(key uint64) (rows float64, ok bool)
	memo     map[*algebra.Node]*Estimate
}

// NewEstimator takes the statistics of each scan. If observed is not nil, it gives the true
// number of rows for the Keys of earlier estimates, and those replace the guesses.
func NewEstimator(scans map[*algebra.Node]ScanStats, observed func(key uint64) (rows float64, ok bool)) *Estimator {
	return &Estimator{scans: scans, observed: observed, memo: map[*algebra.Node]*Estimate{}}
}

// Of estimates a subtree of the query.
func (t *Estimator) Of(n *algebra.Node) *Estimate {
	if e := t.memo[n]; e != nil {
		return e
	}
	var e *Estimate
	if scan, conds, ok := n.FilteredScan(); ok && !n.Is(algebra.Pinned|algebra.Volatile) {
		e = t.corrected(t.scan(scan, conds))
	} else {
		in := make([]*Estimate, len(n.In))
		for i := range in {
			in[i] = t.Of(n.In[i])
		}
		e = t.Apply(n, in...)
	}
	t.memo[n] = e
	return e
}

// Apply estimates the operator n over inputs that need not be its own.
func (t *Estimator) Apply(n *algebra.Node, in ...*Estimate) *Estimate {
	switch n.Op {
	case algebra.OpFilter:
		return t.corrected(filter(in[0], n.Conds))
	case algebra.OpJoin:
		return t.corrected(join(n, in[0], in[1]))
	case algebra.OpAggregate:
		return t.corrected(aggregate(n, in[0]))
	case algebra.OpSetOp, algebra.OpRecursive:
		return t.corrected(setOp(n, in))
	case algebra.OpShared:
		return t.shared(n)
	case algebra.OpValues:
		return unknownColumns(n, float64(n.Count), 0)
	case algebra.OpWorking:
		return unknownColumns(n, guessedRows, 0)
	case algebra.OpSort, algebra.OpFence, algebra.OpTransfer:
		return in[0]
	}

	share := 1.0
	switch n.Op {
	case algebra.OpLimit:
		if n.Count >= 0 {
			share = min(1, float64(n.Count)/in[0].Rows)
		}
	case algebra.OpDistinct:
		share = in[0].Groups(n.Exprs) / in[0].Rows
	case algebra.OpSample:
		share = guessedShare
	case algebra.OpUnnest, algebra.OpLateral:
		share = guessedFanOut
	}
	out := in[0].thinned(share)
	for i, id := range n.Cols {
		c := in[0].value(n.Exprs[min(i, len(n.Exprs)-1)])
		c.id = id
		out.cols = append(out.cols, c)
	}
	if share == 1 {
		return out
	}
	out.Key = mix(out.Key, uint64(n.Op), hashText(n.Clause), in[0].hash(n.Exprs))
	return t.corrected(out)
}

// What is assumed where nothing is known.
const (
	guessedRows   = 1000
	guessedShare  = 0.2
	guessedFanOut = 4
)

func (t *Estimator) corrected(e *Estimate) *Estimate {
	if t.observed != nil {
		if rows, ok := t.observed(e.Key); ok {
			share := max(1, rows) / e.Rows
			e = e.thinned(share)
			for i := range e.cols {
				if c := &e.cols[i]; share > 1 { // what looked selective was not
					c.distinct = min(c.distinct*share, c.domain, e.Rows)
				}
			}
		}
	}
	return e
}

func unknownColumns(n *algebra.Node, rows float64, key uint64) *Estimate {
	rows = max(1, rows)
	e := &Estimate{Rows: rows, Key: key}
	o := &origin{rows, rows}
	for i, id := range n.Cols {
		if n.Fields != nil {
			i = n.Fields[i]
		}
		e.cols = append(e.cols, column{id: id, key: mix(key, uint64(i)), distinct: rows, domain: rows, width: unknownWidth, guessed: true, origin: o, carrier: o})
	}
	return e
}

func (t *Estimator) scan(n *algebra.Node, conds []*algebra.Expr) *Estimate {
	stats, ok := t.scans[n]
	if !ok {
		stats.TableRows = guessedRows
	}
	whole := unknownColumns(n, stats.TableRows, mix(hashText(n.Source.SQL), uint64(n.Source.Site), uint64(stats.TableRows)))
	for i, s := range stats.Columns {
		c := &whole.cols[i]
		c.distinct, c.bounds = max(1, min(s.Distinct, whole.Rows)), s.Range
		c.domain, c.stored, c.guessed = c.distinct, c.distinct, false
		if s.Width > 0 {
			c.width = s.Width
		}
	}
	e := filter(whole, conds)
	if stats.Measured && len(conds) > 0 {
		key := e.Key
		e = whole.thinned(stats.Rows / whole.Rows)
		e.Key = key
		e.constrain(conds)
		for i, r := range stats.Ranges {
			e.cols[i].narrow(r)
		}
		for i := range e.cols {
			e.cols[i].vague = stats.Ranges == nil
		}
	}
	if len(e.cols) > 0 {
		e.cols[0].origin.kept = e.Rows
	}
	return e
}

func (t *Estimator) shared(n *algebra.Node) *Estimate {
	body := t.Of(n.Shared.Body)
	e := &Estimate{Rows: body.Rows, Key: body.Key}
	copies := map[*origin]*origin{nil: nil} // two readers' columns vary independently
	for i, id := range n.Cols {
		c := body.value(algebra.Ref(n.Shared.Cols[n.Fields[i]]))
		for _, o := range []*origin{c.origin, c.carrier} {
			if _, ok := copies[o]; !ok {
				copies[o] = &origin{o.stored, o.kept}
			}
		}
		c.id, c.origin, c.carrier = id, copies[c.origin], copies[c.carrier]
		e.cols = append(e.cols, c)
	}
	return e
}

func aggregate(n *algebra.Node, in *Estimate) *Estimate {
	rows := 0.0
	for _, set := range n.Sets {
		var groups []*algebra.Expr
		for _, i := range set {
			groups = append(groups, n.Exprs[i])
		}
		rows += in.Groups(groups)
	}
	if n.Sets == nil {
		rows = in.Groups(n.Groups())
	}
	out := &Estimate{Rows: rows, Key: mix(in.Key, in.hash(n.Groups()), uint64(len(n.Sets)))}
	o := &origin{rows, rows}
	for i, id := range n.Cols {
		c := in.value(n.Exprs[i])
		c.id, c.distinct, c.carrier, c.total = id, min(c.distinct, rows), o, i >= n.Count
		if c.total || c.origin == nil || c.origin.kept > rows {
			c.origin = o
		}
		out.cols = append(out.cols, c)
	}
	return out
}

func setOp(n *algebra.Node, in []*Estimate) *Estimate {
	out := &Estimate{Key: hashText(n.Clause), cols: make([]column, len(n.Cols))}
	union := n.Clause == algebra.UnionAll || n.Op == algebra.OpRecursive
	for k, branch := range in {
		out.Key = mix(out.Key, branch.Key)
		if k > 0 && !union {
			continue
		}
		out.Rows += branch.Rows
		for i, id := range n.Cols {
			c, sum := branch.value(algebra.Ref(n.Branches[k][i])), &out.cols[i]
			if k == 0 {
				*sum = c
				sum.id = id
				continue
			}
			sum.bounds = Range{min(c.bounds.Min, sum.bounds.Min), max(c.bounds.Max, sum.bounds.Max), c.bounds.Known && sum.bounds.Known}
			sum.domain, sum.width = max(sum.domain, c.domain), max(sum.width, c.width, 1)
			if c.domain == 1 { // a constant that tells the branches apart
				sum.domain++
			}
			sum.distinct = min(sum.distinct+c.distinct, sum.domain)
		}
	}
	o := &origin{out.Rows, out.Rows}
	for i := range out.cols {
		out.cols[i].carrier = o
	}
	if n.Clause == "INTERSECT" || n.Clause == "EXCEPT" {
		return out.thinned(out.Groups(algebra.Refs(n.Cols)) / out.Rows / 2)
	}
	return out
}

var seed = maphash.MakeSeed()

func hashText(s string) uint64 { return maphash.String(seed, s) }

func mix(h uint64, more ...uint64) uint64 {
	for _, m := range more {
		h = maphash.Comparable(seed, [2]uint64{h, m})
	}
	return h
}

// hash identifies exprs in any order.
func (e *Estimate) hash(exprs []*algebra.Expr) (sum uint64) {
	for _, expr := range exprs {
		var h uint64
		expr.Walk(func(expr *algebra.Expr) {
			if expr.Kind == algebra.KindColumn {
				c, _ := e.column(expr.Col)
				h = mix(h, c.key)
			} else {
				h = mix(h, hashText(expr.Name), uint64(expr.Kind))
			}
		})
		sum += h
	}
	return sum
}
