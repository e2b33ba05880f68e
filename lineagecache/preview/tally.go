package preview

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

const (
	// priorWeight is how many rows seen count as much as the product of the filters' selectivities.
	priorWeight = 2
	// unseen stands for a count of zero, which shows only that less than about one was to be expected.
	unseen = 0.4
	// fewSeen is the count from which a rate is known well enough without a model.
	fewSeen = 4
	// leastYield is the yield below which it is not measured.
	leastYield = 0.01
)

// A tally is what each input of a failure's region gave, and what follows from that.
type tally struct {
	passing map[*algebra.Node]float64 // the rows of each leaf that pass its own conditions
	// keeps is the share that a condition keeps of the rows that pass its leaf's others. It has those that pick values.
	keeps map[*algebra.Expr]float64
	// rate is the rows that the region could be expected to give over these samples, a fraction if need be.
	rate float64
	// firm says that the rate is more than a guess.
	firm bool
	// yield is the rows of the preview for each row of the region.
	yield float64
}

// expected returns the rows that the region would give with g's whole tables in place of their samples.
func (t *tally) expected(g *Group) float64 {
	for leaf, rows := range t.passing {
		if rows == 0 && !slices.Contains(g.scans, leaf) {
			return 0
		}
	}
	return t.rate / g.Share
}

// count makes the tally once, in one local statement.
func (f *Failure) count() error {
	if f.tally != nil {
		return nil
	}
	c, r := f.composer, f.region
	t := &tally{passing: map[*algebra.Node]float64{}, keeps: map[*algebra.Expr]float64{}, yield: 1}
	counts := counter{composer: c}
	for _, leaf := range r.leaves {
		in, cached := c.samples.inputs[leaf]
		conds := within(r.conds, []*algebra.Node{leaf})
		if cached && len(conds) == 0 {
			t.passing[leaf] = float64(length(in.rows))
			continue
		}
		counts.from(leaf)
		counts.where(conds, func(rows float64) { t.passing[leaf] = rows })
		for _, cond := range conds {
			if cached && picksValues(cond) {
				counts.where(without(conds, []*algebra.Expr{cond}), func(rows float64) { t.keeps[cond] = t.passing[leaf] / max(1, rows) })
			}
		}
	}
	seen := float64(f.rows)
	if r.partial || !c.shape.showsAll(r.root) {
		counts.from(algebra.Limit(join(r.leaves, r.conds, r.tests), int((seen+1)/leastYield)))
		counts.where(nil, func(rows float64) { t.yield, seen = min(1, (seen+unseen)/(rows+unseen)), rows })
	}
	if err := counts.run(); err != nil {
		return err
	}

	prior, explains := f.prior(t)
	// Conditions that the count shows to be far from independent are not explained either.
	explains = explains && seen >= prior-2*math.Sqrt(prior)
	if t.rate = (seen + priorWeight) / (1 + priorWeight/prior); !explains {
		t.rate = max(seen, min(prior, unseen))
	}
	t.firm, f.tally = seen >= fewSeen || explains && !slices.Contains(slices.Collect(maps.Values(t.passing)), 0), t
	return nil
}

// needed returns the rows of the region that it takes to make the preview, once the failure has been counted.
func (f *Failure) needed() float64 { return float64(f.wanted) / f.tally.yield }

// picksValues reports whether a condition is one that keeps quite other rows when its constant changes, unlike a bound.
func picksValues(cond *algebra.Expr) bool {
	return cond.Kind != algebra.KindCompare || cond.IsEquality()
}

// prior returns the rows that the region would give over the samples if its conditions were independent.
// Unless it explains them all, it is likely to be too high.
func (f *Failure) prior(t *tally) (rows float64, explains bool) {
	r, samples := f.region, f.composer.samples.inputs
	rows, explains = 1, len(r.tests) == 0
	for _, leaf := range r.leaves {
		rows *= max(unseen, t.passing[leaf])
		if in, ok := samples[leaf]; ok {
			rows /= in.share
			explains = explains && (in.whole || in.hashed >= 0)
		}
	}
	for _, g := range f.Groups {
		rows *= g.Share
	}
	var joins []*algebra.Expr
	for _, cond := range r.conds {
		if slices.ContainsFunc(r.leaves, func(leaf *algebra.Node) bool { return leaf.Output().Covers(algebra.Used(cond)) }) {
			continue
		}
		a, b, ok := equated(cond)
		sets := len(connected(r.leaves, joins))
		if joins = append(joins, cond); ok && len(connected(r.leaves, joins)) < sets {
			rows /= f.keys(a, b)
		} else {
			explains = false
		}
	}
	return rows, explains
}

// keys returns how many values two joined columns range over.
func (f *Failure) keys(a, b algebra.Col) float64 {
	var distinct, rows [2]float64
	for i, col := range []algebra.Col{a, b} {
		leaf := f.region.owner(col)
		in, ok := f.composer.samples.inputs[leaf]
		if !ok {
			continue
		}
		if rows[i], distinct[i] = in.tableRows(), in.tableRows(); in.summary != nil {
			distinct[i] = in.summary.Columns[leaf.Fields[slices.Index(leaf.Cols, col)]].Distinct
		}
	}
	// Distinct counts are rough, so one near the smaller table's size means that the column is its key.
	const rough = 1.6
	most, smaller := max(1, distinct[0], distinct[1]), min(rows[0], rows[1])
	if most > smaller/rough && most < smaller*rough {
		return smaller
	}
	return most
}

// A counter gathers counts over the samples, to make them in one statement.
type counter struct {
	composer   *Composer
	aggregates []*algebra.Node
	cols       []algebra.Col
	results    []func(float64)
}

func (k *counter) from(rows *algebra.Node) {
	k.aggregates = append(k.aggregates, &algebra.Node{Op: algebra.OpAggregate, In: []*algebra.Node{rows}})
}

// where counts those of the last rows that satisfy conds.
func (k *counter) where(conds []*algebra.Expr, result func(float64)) {
	count := algebra.Call(algebra.KindAggregate, "count_star")
	if len(conds) > 0 {
		count = algebra.List(algebra.KindAggregate, count.Name, count.Text[0]+" FILTER (", "", ")", algebra.And(guarded(conds)...))
	}
	n, col := k.aggregates[len(k.aggregates)-1], k.composer.Query.Define(count)
	n.Cols, n.Exprs = append(n.Cols, col), append(n.Exprs, count)
	k.cols, k.results = append(k.cols, col), append(k.results, result)
}

func (k *counter) run() error {
	if len(k.cols) == 0 {
		return nil
	}
	rows, err := k.composer.local(k.composer.samples, rewrite.Fragment{Root: join(k.aggregates, nil, nil), Cols: k.cols})
	if err != nil {
		return err
	}
	values, err := rows.Values(context.Background()) // The rows are complete.
	if err != nil {
		return err
	}
	for i, result := range k.results {
		result(float64(values[0][i].(int64)))
	}
	return nil
}
