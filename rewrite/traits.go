package rewrite

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// infallible lists common functions that raise no error, whatever their arguments.
var infallible = []string{"~~", "!~~", "~~*", "!~~*", "contains", "prefix", "suffix", "starts_with", "ends_with",
	"lower", "upper", "length", "concat", "||", "trim", "ltrim", "rtrim", "year", "month", "day", "hash",
	"count", "count_star", "min", "max", "sum", "avg", "least", "greatest"}

// strict lists common functions that give NULL when any argument is NULL.
var strict = []string{"+", "-", "*", "/", "//", "%", "~~", "!~~", "~~*", "!~~*", "prefix", "suffix", "starts_with",
	"ends_with", "lower", "upper", "length", "substring", "substr", "abs", "year", "month", "day"}

func callTraits(name string, f Function) (t algebra.Traits) {
	if !slices.Contains(infallible, name) {
		t |= algebra.Fallible
	}
	if f.Volatile {
		t |= algebra.Volatile
	}
	// error is volatile only so that nothing folds it, and every scalar subquery has one.
	if !f.Portable && name != "error" {
		t |= algebra.Pinned
	}
	return t
}

// safeCast reports whether every value of one type is known to convert to another.
func safeCast(from, to string) bool {
	number := algebra.IsNumber(from) || from == "FLOAT"
	fromDigits, fromScale := algebra.Digits(from)
	toDigits, toScale := algebra.Digits(to)
	switch {
	case from == to, to == "VARCHAR", to == "DOUBLE" && number:
		return true
	case algebra.IntegerRank(from) >= 0 && algebra.IntegerRank(to) >= 0:
		return algebra.IntegerRank(from) <= algebra.IntegerRank(to)
	}
	return fromDigits > 0 && algebra.IsDecimal(to) && toScale >= fromScale && toDigits-toScale >= fromDigits-fromScale
}

// nullIf reports whether e is known to be NULL when all of cols are.
func nullIf(e *algebra.Expr, cols algebra.Set) bool {
	switch e.Kind {
	case algebra.KindColumn:
		return cols.Has(e.Col)
	case algebra.KindCast:
		return !strings.HasPrefix(e.Name, "UNION") && nullIf(e.Args[0], cols) // a UNION wraps a NULL in a member
	case algebra.KindCollate, algebra.KindNot, algebra.KindIn:
		return nullIf(e.Args[0], cols)
	case algebra.KindCompare:
		if strings.HasPrefix(e.Name, "IS") {
			return false
		}
	case algebra.KindCall:
		if !slices.Contains(strict, e.Name) {
			return false
		}
	default:
		return false
	}
	return slices.ContainsFunc(e.Args, func(a *algebra.Expr) bool { return nullIf(a, cols) })
}

// rejectsNulls reports whether cond is known not to hold when all of cols are NULL.
func rejectsNulls(cond *algebra.Expr, cols algebra.Set) bool {
	rejects := func(a *algebra.Expr) bool { return rejectsNulls(a, cols) }
	switch cond.Kind {
	case algebra.KindAnd:
		return slices.ContainsFunc(cond.Args, rejects)
	case algebra.KindOr:
		return all(cond.Args, rejects)
	case algebra.KindIsNotNull:
		return nullIf(cond.Args[0], cols)
	}
	return nullIf(cond, cols)
}

func all[T any](list []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(list, func(v T) bool { return !holds(v) })
}

// Deterministic reports whether n has no volatile expression and takes no sample.
func Deterministic(n *algebra.Node) bool {
	ok := true
	n.Walk(func(n *algebra.Node) {
		ok = ok && n.Op != algebra.OpSample && all(n.Expressions(), func(e *algebra.Expr) bool {
			return !hasKind(e, func(e *algebra.Expr) bool { return e.Own&algebra.Volatile != 0 && e.Name != "error" })
		})
	})
	return ok
}

// Repeatable reports whether running n twice in one snapshot is sure to give the same rows.
func Repeatable(n *algebra.Node) bool {
	ok := Deterministic(n)
	n.Walk(func(n *algebra.Node) {
		switch n.Op {
		case algebra.OpScan:
			ok = ok && (n.Source.Table || n.Source.Site == algebra.Anywhere)
		case algebra.OpAggregate:
			ok = ok && len(n.Aggregates()) == 0 // sums of floats vary from run to run
		case algebra.OpLimit, algebra.OpDistinct, algebra.OpWindow, algebra.OpRecursive:
			ok = false
		}
	})
	return ok
}

// Rerunnable reports whether running part of q and then starting again changes nothing that the user could see.
func Rerunnable(q *algebra.Query) bool {
	ok := true
	q.Walk(func(n *algebra.Node) {
		ok = ok && Deterministic(n.With()) && (n.Op != algebra.OpScan || n.Source.Site != algebra.Client || n.Source.Table || n.Source.File())
	})
	return ok
}
