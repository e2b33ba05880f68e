package trino

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A dialect decides which operators of one query Trino can run.
type dialect struct {
	foreign.Query
	engine *Engine
	types  map[algebra.Col]*dataType
	values map[*algebra.Expr]value
}

// Dialect implements foreign.Engine.
func (e *Engine) Dialect(q foreign.Query) foreign.Dialect {
	return &dialect{Query: q, engine: e, types: map[algebra.Col]*dataType{}, values: map[*algebra.Expr]value{}}
}

// typeOf returns nil for a column that cannot be in Trino.
func (d *dialect) typeOf(c algebra.Col) *dataType {
	if t, ok := d.types[c]; ok {
		return t
	}
	if column := d.Column(c); column.Collation == "" {
		return heldType(column.Type)
	}
	return nil
}

func all[T any](list []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(list, func(v T) bool { return !holds(v) })
}

// Can implements foreign.Dialect.
func (d *dialect) Can(n *algebra.Node) bool {
	condition := func(e *algebra.Expr) bool { return d.expr(e).typ == boolean }
	key := func(e *algebra.Expr) bool { t := d.expr(e).typ; return d.comparable(t) && t.groups() }
	ordered := all(n.Order, func(k algebra.SortKey) bool { return d.comparable(d.expr(k.Expr).typ) })
	switch n.Op {
	case algebra.OpScan:
		t := d.Table(n.Source)
		for i := 0; t != nil && i < len(n.Cols); i++ {
			d.types[n.Cols[i]] = nativeType(t.Columns[n.Fields[i]].Native)
		}
		return t != nil
	case algebra.OpShared:
		for i, c := range n.Cols {
			d.types[c] = d.typeOf(n.Shared.Cols[n.Fields[i]])
		}
		return all(n.Cols, func(c algebra.Col) bool { return d.types[c] != nil })
	case algebra.OpTransfer:
		return all(n.Cols, func(c algebra.Col) bool { t := d.typeOf(c); return t != nil && t.held != "" })
	case algebra.OpFilter:
		return all(n.Conds, condition)
	case algebra.OpProject:
		return d.define(n)
	case algebra.OpAggregate:
		return d.define(n) && all(n.Groups(), key)
	case algebra.OpDistinct:
		return ordered && all(n.Exprs, key)
	case algebra.OpSort:
		return ordered
	case algebra.OpLimit:
		return n.Count >= 0
	case algebra.OpJoin:
		return all(n.Conds, condition) && d.canJoin(n)
	case algebra.OpSetOp:
		return d.combine(n) && (n.Clause == algebra.UnionAll || !strings.HasSuffix(n.Clause, "ALL") && all(algebra.Refs(n.Cols), key))
	}
	return false
}

// define notes the types of the columns that n computes, and reports whether Trino can compute them all.
func (d *dialect) define(n *algebra.Node) bool {
	ok := true
	for i, e := range n.Exprs {
		if v := d.expr(e); v.ok() {
			d.types[n.Cols[i]] = v.typ
		} else {
			ok = false
		}
	}
	return ok
}

// combine is define for a set operation.
func (d *dialect) combine(n *algebra.Node) bool {
	ok := true
	for i, c := range n.Cols {
		t := d.typeOf(n.Branches[0][i])
		if all(n.Branches, func(cols []algebra.Col) bool {
			other := d.typeOf(cols[i])
			return t != nil && other != nil && other.name == t.name && other.held == t.held
		}) {
			d.types[c] = t
		} else {
			d.types[c], ok = nil, false
		}
	}
	return ok
}

func (d *dialect) canJoin(n *algebra.Node) bool {
	// With the test for NaN, Trino would compare every pair of rows.
	if slices.ContainsFunc(n.Conds, func(c *algebra.Expr) bool { return c.IsEquality() && d.expr(c.Args[0]).typ.float() }) {
		return false
	}
	switch n.Join {
	case algebra.Inner, algebra.Left, algebra.Full, algebra.Semi, algebra.Anti:
		return true
	case algebra.Mark:
		return rewrite.NullSafe(n.Conds) || len(n.Conds) == 1 && n.Conds[0].IsEquality() && !n.Conds[0].Args[0].Constant() && !n.Conds[0].Args[1].Constant()
	}
	return false
}
