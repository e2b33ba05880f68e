package rewrite

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A Stub stands for one input of a join: hybridduck_input(i) with BIGINT columns and a row count, but no rows.
type Stub struct {
	Rows    float64
	Columns int
}

// An Optimizer returns the parse tree, as SyntaxSQL gives it, of what DuckDB's optimizer makes of a query over stubs.
type Optimizer func(query string, stubs []Stub) (syntax string, err error)

// OrderAsDuckDB puts each tree of inner joins in the order that DuckDB chooses when it is told the rows of each input.
func OrderAsDuckDB(q *algebra.Query, rows func(*algebra.Node) float64, optimize Optimizer) error {
	below := map[*algebra.Node]bool{}
	var tops []*algebra.Node
	q.Walk(func(n *algebra.Node) {
		if isInner(n) {
			tops, below[n.In[0]], below[n.In[1]] = append(tops, n), true, true
		}
	})
	for _, n := range tops {
		if leaves, conds := innerInputs(n); !below[n] && len(leaves) > 2 {
			ordered, err := orderJoins(q, leaves, conds, rows, optimize)
			if err != nil {
				return err
			}
			*n = *ordered
		}
	}
	return nil
}

func isInner(n *algebra.Node) bool { return n.Op == algebra.OpJoin && n.Join == algebra.Inner }

func innerInputs(n *algebra.Node) (leaves []*algebra.Node, conds []*algebra.Expr) {
	if !isInner(n) {
		return []*algebra.Node{n}, nil
	}
	for _, in := range n.In {
		l, c := innerInputs(in)
		leaves, conds = append(leaves, l...), append(conds, c...)
	}
	return leaves, append(conds, n.Conds...)
}

func orderJoins(q *algebra.Query, leaves []*algebra.Node, conds []*algebra.Expr, rows func(*algebra.Node) float64, optimize Optimizer) (*algebra.Node, error) {
	used := algebra.Used(conds...)
	names := map[algebra.Col]string{}
	var stubs []Stub
	var from, outputs []string
	for i, leaf := range leaves {
		cols := leaf.Output().Intersect(used).List()
		for k, c := range cols {
			names[c] = fmt.Sprintf("t%d.c%d", i, k)
		}
		stubs = append(stubs, Stub{rows(leaf), max(1, len(cols))})
		from, outputs = append(from, fmt.Sprintf("system.main.hybridduck_input(%d) t%[1]d", i)), append(outputs, fmt.Sprintf("t%d.c0", i))
	}
	// Only the columns that a condition connects matter, and whether it is an equality.
	sum := func(e *algebra.Expr) string {
		return strings.Join(append(mapped(algebra.Used(e).List(), func(c algebra.Col) string { return names[c] }), "0"), " + ")
	}
	where := []string{"true"}
	for _, c := range conds {
		switch {
		case c.IsEquality():
			where = append(where, strings.ReplaceAll(sum(c.Args[0])+" = "+sum(c.Args[1]), " + 0", ""))
		case c.Kind == algebra.KindCompare:
			where = append(where, sum(c.Args[0])+" < "+sum(c.Args[1]))
		}
	}
	syntax, err := optimize("SELECT "+strings.Join(outputs, ", ")+" FROM "+strings.Join(from, ", ")+" WHERE "+strings.Join(where, " AND "), stubs)
	if err != nil {
		return nil, err
	}
	root, err := decode(syntax)
	if err != nil {
		return nil, err
	}

	// DuckDB may join on equalities that follow from those written.
	implied := impliedEqualities(q, conds)
	placed := 0
	var build func(*tableSyntax) *algebra.Node
	build = func(t *tableSyntax) *algebra.Node {
		switch {
		case t == nil:
		case t.Subquery != nil:
			return build(t.Subquery.Node.From)
		case t.Function != nil && len(t.Function.Arguments) == 1:
			if i, err := strconv.Atoi(literalText(t.Function.Arguments[0].Expr)); err == nil && i < len(leaves) {
				placed++
				return leaves[i]
			}
		case t.Left != nil:
			l, r := build(t.Left), build(t.Right)
			left, right := l.Output(), r.Output()
			var ready []*algebra.Expr
			ready, conds = partition(conds, func(c *algebra.Expr) bool { return left.Union(right).Covers(algebra.Used(c)) })
			if !slices.ContainsFunc(ready, (*algebra.Expr).IsEquality) {
				ready = append(ready, implied(left, right)...)
			}
			return algebra.Join(algebra.Inner, l, r, ready)
		}
		return oneRow()
	}
	tree := build(root.From)
	if placed != len(leaves) || len(conds) > 0 {
		return nil, errors.New("DuckDB's join order has an unknown shape")
	}
	return tree, nil
}

// impliedEqualities returns a function that gives the equalities between two sets of columns that follow from conds.
func impliedEqualities(q *algebra.Query, conds []*algebra.Expr) func(left, right algebra.Set) []*algebra.Expr {
	classes := Classes(q, conds)
	return func(left, right algebra.Set) (out []*algebra.Expr) {
		for _, class := range classes {
			if l, r := class.Intersect(left).List(), class.Intersect(right).List(); len(l) > 0 && len(r) > 0 {
				out = append(out, algebra.Compare(algebra.Equal, algebra.Ref(l[0]), algebra.Ref(r[0])))
			}
		}
		return out
	}
}
