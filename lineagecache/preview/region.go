package preview

import (
	"fmt"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A region is a tree of filters and joins, flattened. Each of its rows comes from one row of each leaf,
// and from rows that satisfy all its conds and tests.
type region struct {
	query  *algebra.Query
	root   *algebra.Node
	leaves []*algebra.Node
	conds  []*algebra.Expr
	tests  []*algebra.Node // semi and anti joins, of which only the right input and the conditions count
	// partial is set if rows are also dropped by something that is not listed.
	partial bool
}

// handsOn reports whether n treats each row of its input i on its own, and keeps that row's columns.
func handsOn(n *algebra.Node, i int) bool {
	if n.Op == algebra.OpJoin {
		return n.Join == algebra.Inner || i == 0 && n.Join.Dependent()
	}
	return n.Op == algebra.OpFilter || n.Op == algebra.OpFence || n.Op == algebra.OpProject
}

func newRegion(q *algebra.Query, root *algebra.Node) *region {
	r := &region{query: q, root: root}
	r.add(root)
	return r
}

func (r *region) add(n *algebra.Node) {
	if !handsOn(n, 0) {
		r.leaves = append(r.leaves, n)
		return
	}
	for i, in := range n.In {
		if handsOn(n, i) {
			r.add(in)
		}
	}
	const immovable = algebra.Volatile | algebra.Pinned
	switch given := output(r.leaves); {
	case n.Op == algebra.OpFilter || n.Join == algebra.Inner:
		for _, cond := range n.Conds {
			if cond.Is(immovable) || !given.Covers(algebra.Used(cond)) {
				r.partial = true
			} else {
				r.conds = append(r.conds, cond)
			}
		}
	case n.Join == algebra.Semi || n.Join == algebra.Anti:
		if n.Is(immovable|algebra.Fallible) || !given.Covers(tested(n)) {
			r.partial = true
		} else {
			r.tests = append(r.tests, n)
		}
	}
}

func output(nodes []*algebra.Node) (cols algebra.Set) {
	for _, n := range nodes {
		cols = cols.Union(n.Output())
	}
	return cols
}

// tested returns the columns of its left input that a test reads.
func tested(test *algebra.Node) algebra.Set { return test.Needs(0, algebra.Set{}) }

func isRemote(n *algebra.Node) bool { return n.Op == algebra.OpScan && n.Source.Site > algebra.Client }

// within returns the conditions that read only the given leaves.
func within(conds []*algebra.Expr, leaves []*algebra.Node) []*algebra.Expr {
	cols := output(leaves)
	return slices.DeleteFunc(slices.Clone(conds), func(cond *algebra.Expr) bool { return !cols.Covers(algebra.Used(cond)) })
}

// testsOf returns the tests that read only the given leaves.
func testsOf(tests, leaves []*algebra.Node) []*algebra.Node {
	cols := output(leaves)
	return slices.DeleteFunc(slices.Clone(tests), func(test *algebra.Node) bool { return !cols.Covers(tested(test)) })
}

// connected divides leaves into the sets that the conditions link, each in the order given.
func connected(leaves []*algebra.Node, conds []*algebra.Expr) (sets [][]*algebra.Node) {
	set, cols := make([]int, len(leaves)), output(leaves)
	for i := range set {
		set[i] = i
	}
	for _, cond := range conds {
		used, merged := algebra.Used(cond), -1
		for i, leaf := range leaves {
			if !cols.Covers(used) || !used.Overlaps(leaf.Output()) {
				continue
			}
			if merged < 0 {
				merged = set[i]
			}
			for k, old := 0, set[i]; k < len(set); k++ {
				if set[k] == old {
					set[k] = merged
				}
			}
		}
	}
	var seen []int
	for i, leaf := range leaves {
		if !slices.Contains(seen, set[i]) {
			seen, sets = append(seen, set[i]), append(sets, nil)
		}
		k := slices.Index(seen, set[i])
		sets[k] = append(sets[k], leaf)
	}
	return sets
}

// without returns the items of all that are not among some.
func without[T comparable](all, some []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(some, item) })
}

// join builds the rows of leaves that satisfy conds and tests.
func join(leaves []*algebra.Node, conds []*algebra.Expr, tests []*algebra.Node) *algebra.Node {
	n := leaves[0]
	for _, leaf := range leaves[1:] {
		n = algebra.Join(algebra.Inner, n, leaf, nil)
	}
	n = algebra.Filter(n, guarded(conds)...)
	for _, test := range tests {
		n = test.With(n, test.In[1])
	}
	return n
}

// guarded makes conds safe on rows that the query itself would have dropped first.
func guarded(conds []*algebra.Expr) (safe []*algebra.Expr) {
	for _, cond := range conds {
		if cond.Kind != algebra.KindCompare {
			safe = append(safe, algebra.Try(cond))
			continue
		}
		// A comparison has to stay one, for DuckDB to join or skip blocks by it.
		compare := *cond
		compare.Args = slices.Clone(cond.Args)
		for i, arg := range cond.Args {
			if !arg.Constant() {
				compare.Args[i] = algebra.Try(arg)
			}
		}
		safe = append(safe, &compare)
	}
	return safe
}

// equated returns the columns of a condition that says only that two are equal.
func equated(cond *algebra.Expr) (a, b algebra.Col, ok bool) {
	return rewrite.EqualColumns(cond.Replace(func(e *algebra.Expr) *algebra.Expr {
		if e.Kind == algebra.KindCast {
			return e.Args[0]
		}
		return nil
	}))
}

// owner returns the leaf that gives a column.
func (r *region) owner(col algebra.Col) *algebra.Node {
	return r.leaves[slices.IndexFunc(r.leaves, func(leaf *algebra.Node) bool { return leaf.Output().Has(col) })]
}

// tableName names a remote scan among the leaves in a way that is the same in every statement.
func (r *region) tableName(scan *algebra.Node) string {
	earlier := 0
	for _, leaf := range r.leaves[:slices.Index(r.leaves, scan)] {
		if isRemote(leaf) && leaf.Source.Site == scan.Source.Site && leaf.Source.SQL == scan.Source.SQL {
			earlier++
		}
	}
	return fmt.Sprint(scan.Source.Site, ":", scan.Source.SQL, "#", earlier)
}

// columnName is the same in every statement if the column is a remote table's.
func (r *region) columnName(col algebra.Col) string {
	if leaf := r.owner(col); isRemote(leaf) {
		return fmt.Sprint(r.tableName(leaf), ".", leaf.Fields[slices.Index(leaf.Cols, col)])
	}
	return "?"
}

// describe returns conds and tests as text that is the same in every statement.
func (r *region) describe(conds []*algebra.Expr, tests []*algebra.Node) (texts []string) {
	for _, cond := range conds {
		texts = append(texts, cond.SQL(r.columnName))
	}
	for _, test := range tests {
		right := test.Needs(1, algebra.Set{}).List()
		text := string(test.Join) + " " + rewrite.SQL(r.query, rewrite.Fragment{Root: test.In[1], Cols: right})
		for _, cond := range test.Conds {
			text += " ON " + cond.SQL(func(col algebra.Col) string {
				if i := slices.Index(right, col); i >= 0 {
					return fmt.Sprint("right.", i)
				}
				return r.columnName(col)
			})
		}
		texts = append(texts, text)
	}
	return texts
}
