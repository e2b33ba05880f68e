package foreign

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// maxAveragedDigits leaves a sum room for ten billion of the largest values.
const maxAveragedDigits = 28

// splitAverages replaces each exact average by a sum and a count, on which engines agree. DuckDB builds its own
// state from them, so the result has the same bits.
func splitAverages(q *algebra.Query, n *algebra.Node) {
	if n.Op != algebra.OpAggregate {
		return
	}
	inner := n.With(n.In...)
	inner.Exprs, inner.Cols = slices.Clone(n.Groups()), slices.Clone(n.Cols[:n.Count])
	add := func(call *algebra.Expr, col algebra.Col) *algebra.Expr {
		inner.Exprs, inner.Cols = append(inner.Exprs, call), append(inner.Cols, col)
		return algebra.Ref(col)
	}
	var cols []algebra.Col
	var averages []*algebra.Expr
	for i, call := range n.Aggregates() {
		name, exports := strings.CutSuffix(call.Name, rewrite.StateSuffix)
		var typ string
		if name == "avg" && call.Own&algebra.Ordered == 0 && !call.Is(algebra.Volatile) {
			typ = q.Describe(call.Args[0]).Type
		}
		if digits, _ := algebra.Digits(typ); (digits == 0 || digits > maxAveragedDigits) && (typ != "DOUBLE" || !exports) {
			add(call, n.Cols[n.Count+i])
			continue
		}
		part := func(name string) *algebra.Expr {
			e := *call
			e.Name, e.Text = name, slices.Clone(call.Text)
			e.Text[0] = strings.Replace(e.Text[0], "avg", name, 1)
			e.Text[len(e.Args)] = strings.TrimSuffix(e.Text[len(e.Args)], " EXPORT_STATE")
			return add(&e, q.Define(&e))
		}
		value := "%s"
		if algebra.IsDecimal(typ) {
			value = "CAST(system.main.replace(CAST(%s AS VARCHAR), '.', '') AS HUGEINT)"
		}
		text := fmt.Sprintf("system.main.to_aggregate_state({'count': %%s, 'value': COALESCE(%s, 0)}, 'avg', [%s])", value, algebra.Quote(typ))
		if !exports {
			text = "system.main.finalize(" + text + ")"
		}
		cols = append(cols, n.Cols[n.Count+i])
		averages = append(averages, &algebra.Expr{Args: []*algebra.Expr{part("count"), part("sum")}, Text: strings.Split(text, "%s")})
	}
	if len(cols) > 0 {
		*n = *algebra.Project(inner, cols, averages)
	}
}

// arrange returns a copy of the tree in which the conditions that an engine cannot test are apart from those that it
// can, and pinned to DuckDB. With hoist they also wait until after the joins, so that those can run in the engine.
func (p *Plan) arrange(hoist bool) *algebra.Node {
	a := arranger{p, hoist, map[*algebra.Shared]*algebra.Shared{}}
	return a.whole(p.query.Root)
}

type arranger struct {
	*Plan
	hoist  bool
	copies map[*algebra.Shared]*algebra.Shared
}

func (a arranger) whole(n *algebra.Node) *algebra.Node { return pin(a.node(n)) }

func pin(n *algebra.Node, conds []*algebra.Expr) *algebra.Node {
	if len(conds) == 0 {
		return n
	}
	filter := &algebra.Node{Op: algebra.OpFilter, In: []*algebra.Node{n}}
	for _, c := range conds {
		pinned := *c
		pinned.Own |= algebra.Pinned
		filter.Conds = append(filter.Conds, &pinned)
	}
	return filter
}

// node returns n without the conditions that are left for DuckDB to test above it.
func (a arranger) node(n *algebra.Node) (_ *algebra.Node, left []*algebra.Expr) {
	if n.Op == algebra.OpScan {
		return n, nil // Its statistics go by its address.
	}
	out := n.With(slices.Clone(n.In)...)
	if n.Op == algebra.OpShared {
		if a.copies[n.Shared] == nil {
			a.copies[n.Shared] = &algebra.Shared{Name: n.Shared.Name, Body: a.whole(n.Shared.Body), Cols: n.Shared.Cols}
		}
		out.Shared = a.copies[n.Shared]
	}
	splits := (n.Op == algebra.OpFilter || n.Op == algebra.OpJoin && n.Join == algebra.Inner) && !n.Is(algebra.Volatile)
	for i, in := range n.In {
		passes := splits || i == 0 && n.Op == algebra.OpJoin && n.Join.Dependent() && n.Join != algebra.Single
		if a.hoist && passes && !n.Is(algebra.Fallible|algebra.Volatile) {
			var conds []*algebra.Expr
			out.In[i], conds = a.node(in)
			left = append(left, conds...)
		} else {
			out.In[i] = a.whole(in)
		}
	}
	if !splits {
		return out, left
	}
	out.Conds = nil
	for _, c := range n.Conds {
		// A condition that can fail may count on those before it. An equality stays to drive its join.
		if a.testable(n, c) && (len(left) == 0 || !c.Is(algebra.Fallible)) || n.Op == algebra.OpJoin && (c.IsEquality() || len(out.Conds) == 0) {
			out.Conds = append(out.Conds, c)
		} else {
			left = append(left, c)
		}
	}
	if n.Op == algebra.OpFilter && len(out.Conds) == 0 {
		return out.In[0], left
	}
	return out, left
}

// testable reports whether each engine that n reads from can test cond.
func (a arranger) testable(n *algebra.Node, cond *algebra.Expr) bool {
	ok, filter := true, &algebra.Node{Op: algebra.OpFilter, Conds: []*algebra.Expr{cond}}
	(&algebra.Query{Root: n}).Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpScan && n.Source.Site > algebra.Client {
			ok = ok && a.dialects[n.Source.Site].Can(filter)
		}
	})
	return ok
}

func sameShape(a, b *algebra.Node) bool {
	return a.Op == b.Op && slices.EqualFunc(a.In, b.In, sameShape) && (a.Op != algebra.OpShared || sameShape(a.Shared.Body, b.Shared.Body))
}
