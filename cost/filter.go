package cost

import (
	"math"
	"strconv"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// filter guesses what conds keep. It serves the conditions that could not be run on a sample.
func filter(in *Estimate, conds []*algebra.Expr) *Estimate {
	out := in.thinned(in.selectivity(conds))
	out.Key += in.hash(conds)
	out.constrain(conds)
	return out
}

// constrain lowers the distinct counts of the columns that conds compare with constants.
func (e *Estimate) constrain(conds []*algebra.Expr) {
	for _, cond := range conds {
		for id := range algebra.Used(cond).All() {
			e.update(id, func(c *column) { c.distinct = min(c.distinct, allowedValues(cond, id)) })
		}
	}
}

// allowedValues bounds how many values of a column satisfy cond.
func allowedValues(cond *algebra.Expr, id algebra.Col) float64 {
	count := math.Inf(1)
	switch {
	case cond.Kind == algebra.KindAnd:
		for _, a := range cond.Args {
			count = min(count, allowedValues(a, id))
		}
	case cond.Kind == algebra.KindOr:
		count = 0
		for _, a := range cond.Args {
			count += allowedValues(a, id)
		}
	case cond.Kind == algebra.KindIn || cond.IsEquality():
		if cond.Args[0].Same(algebra.Ref(id)) && algebra.Used(cond.Args[1:]...).Empty() {
			count = float64(len(cond.Args) - 1)
		}
	}
	return count
}

func (e *Estimate) selectivity(conds []*algebra.Expr) float64 {
	share := 1.0
	for _, c := range conds {
		share *= e.share(c)
	}
	return share
}

func (e *Estimate) share(cond *algebra.Expr) float64 {
	const nulls, outliers, inequality = 0.1, 0.1, 0.4
	switch cond.Kind {
	case algebra.KindColumn:
		if c := e.value(cond); c.holds > 0 {
			return c.holds
		}
	case algebra.KindAnd:
		return e.selectivity(cond.Args)
	case algebra.KindOr:
		sum := 0.0
		for _, a := range cond.Args {
			sum += e.share(a)
		}
		return min(1, sum)
	case algebra.KindNot:
		return max(guessedShare, 1-e.share(cond.Args[0]))
	case algebra.KindCoalesce, algebra.KindTry:
		return e.share(cond.Args[0])
	case algebra.KindIsNull:
		return nulls
	case algebra.KindIsNotNull:
		return 1 - nulls
	case algebra.KindIn:
		return min(1, float64(len(cond.Args)-1)*e.value(cond.Args[0]).oneValue())
	case algebra.KindCompare:
		a, b := e.value(cond.Args[0]), e.value(cond.Args[1])
		equal := min(a.oneValue(), b.oneValue())
		switch {
		case cond.IsEquality():
			return equal
		case cond.Name == "<>" || cond.Name == "IS DISTINCT FROM":
			return max(0.5, 1-equal)
		case cond.Name[0] == '>' && isZero(cond.Args[1]):
			return 1 - nulls // most quantities are positive
		case a.total && cond.Args[1].Constant():
			return outliers
		}
		return inequality
	}
	return 0.5
}

// oneValue is the share of rows that hold any one value.
func (c column) oneValue() float64 {
	if c.guessed {
		return max(1/c.distinct, guessedShare/4) // people filter on kinds more than on keys
	}
	return 1 / c.distinct
}

func isZero(e *algebra.Expr) bool {
	for e.Kind == algebra.KindCast {
		e = e.Args[0]
	}
	v, err := strconv.ParseFloat(e.Name, 64)
	return e.Kind == algebra.KindLiteral && err == nil && v == 0
}
