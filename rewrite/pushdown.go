package rewrite

import (
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A pusher moves conditions as far down as they can go.
type pusher struct {
	q    *algebra.Query
	kept map[*algebra.Node][]*algebra.Expr // the conditions that stopped at each reader of a shared subquery
}

// push returns n filtered by conds. It may change n.
func (p pusher) push(n *algebra.Node, conds []*algebra.Expr) *algebra.Node {
	if n.Op == algebra.OpFilter {
		var own []*algebra.Expr
		for _, c := range n.Conds {
			own = append(own, factor(c)...)
		}
		// A volatile condition stays where it was written. So does one that would drag a site's rows to the client.
		stay, move := partition(own, func(c *algebra.Expr) bool { return c.Is(algebra.Volatile | algebra.Pinned) })
		if len(stay) == 0 {
			return p.push(n.In[0], slices.Concat(move, conds))
		}
		late, early := partition(conds, fallible)
		return algebra.Filter(algebra.Filter(p.push(n.In[0], slices.Concat(move, early)), stay...), late...)
	}

	conds = unique(conds)
	var down []*algebra.Expr
	switch n.Op {
	case algebra.OpJoin:
		return p.join(n, conds)
	case algebra.OpShared:
		p.kept[n] = conds
	case algebra.OpSort:
		down, conds = conds, nil
	case algebra.OpFence:
		conds, down = partition(conds, fallible)
	case algebra.OpUnnest, algebra.OpLateral:
		down, conds = p.through(conds, n.In[0].Output(), nil, nil)
	case algebra.OpProject:
		cols := n.In[0].Output()
		for i, e := range n.Exprs {
			if !e.Is(algebra.Volatile | algebra.Pinned) {
				cols = cols.With(n.Cols[i])
			}
		}
		down, conds = p.through(conds, cols, n.Cols, n.Exprs)
	case algebra.OpAggregate:
		if cols := p.alwaysGrouped(n); !cols.Empty() {
			down, conds = p.through(conds, cols, n.Cols[:n.Count], n.Groups())
		}
	case algebra.OpSetOp:
		return p.setOp(n, conds)
	}
	for i, in := range n.In {
		n.In[i], down = p.push(in, down), nil
	}
	return algebra.Filter(n, conds...)
}

// through splits conds into those that can be tested below an operator that hands on the columns
// in passes, restated by replacing cols with defs, and those that must still be tested above it.
func (p pusher) through(conds []*algebra.Expr, passes algebra.Set, cols []algebra.Col, defs []*algebra.Expr) (down, stay []*algebra.Expr) {
	for _, c := range conds {
		whole := passes.Covers(algebra.Used(c))
		part := c
		if !whole {
			part = implied(c, passes)
		}
		if part != nil {
			part = algebra.Substitute([]*algebra.Expr{part}, cols, defs)[0]
		}
		switch {
		case part == nil || size(part) > max(maxInlined, size(c)):
		case whole:
			down = append(down, factor(part)...)
			continue
		default:
			down = append(down, factor(softened(part))...)
		}
		stay = append(stay, c)
	}
	return down, stay
}

// alwaysGrouped returns the columns of an aggregate that hold the input's own values in every row.
func (p pusher) alwaysGrouped(n *algebra.Node) (cols algebra.Set) {
	for i, g := range n.Groups() {
		if !g.Is(algebra.Volatile|algebra.Pinned) && all(n.Sets, func(set []int) bool { return slices.Contains(set, i) }) {
			cols = cols.With(n.Cols[i])
		}
	}
	return cols
}

func (p pusher) setOp(n *algebra.Node, conds []*algebra.Expr) *algebra.Node {
	down, stay := partition(conds, func(c *algebra.Expr) bool {
		// Where rows are compared, equal ones must pass or fail together.
		return n.Clause == algebra.UnionAll || harmless(c) && all(algebra.Refs(algebra.Used(c).List()), p.q.Plain)
	})
	for i, in := range n.In {
		n.In[i] = p.push(in, algebra.Substitute(down, n.Cols, algebra.Refs(n.Branches[i])))
	}
	return algebra.Filter(n, stay...)
}

func (p pusher) join(n *algebra.Node, conds []*algebra.Expr) *algebra.Node {
	left, right := n.In[0].Output(), n.In[1].Output()
	if n.Join == algebra.Mark {
		if simpler, rest := resolveMark(n, conds); simpler != nil {
			return p.push(simpler, rest)
		}
	}
	if n.Join == algebra.Left && !n.Is(algebra.Volatile) && slices.ContainsFunc(conds, func(c *algebra.Expr) bool { return rejectsNulls(c, right) }) {
		n.Join = algebra.Inner
	}
	if n.Join == algebra.Inner {
		return p.innerJoins(n, conds)
	}

	var toLeft, toRight, held []*algebra.Expr
	if n.Join == algebra.Semi || n.Join == algebra.Anti {
		conds, held = p.hold(conds, nil)
	}
	if n.Join.Dependent() {
		toLeft, conds = p.through(conds, left, nil, nil)
	}
	if n.Join == algebra.Left || n.Join == algebra.Semi || n.Join == algebra.Anti {
		var own []*algebra.Expr
		for _, c := range n.Conds {
			own = append(own, factor(c)...)
		}
		toRight, n.Conds = partition(own, func(c *algebra.Expr) bool { return harmless(c) && !c.Constant() && right.Covers(algebra.Used(c)) })
		for _, c := range p.transitive(slices.Concat(n.Conds, toLeft)) {
			if right.Covers(algebra.Used(c)) {
				toRight = append(toRight, c)
			}
		}
	}
	n.In[0], n.In[1] = p.push(n.In[0], toLeft), p.push(n.In[1], toRight)
	return fenced(algebra.Filter(n, conds...), held)
}

// hold deals with the conditions that can fail as they reach joins that may be all that keeps bad values from them.
// A careful query holds them above the joins, and sends on forms that cannot fail. Keys between leaves always go on.
func (p pusher) hold(conds []*algebra.Expr, leaves []*algebra.Node) (onward, held []*algebra.Expr) {
	for _, c := range conds {
		isKey := c.IsEquality() && len(leaves) > 0 && !slices.ContainsFunc(leaves, func(leaf *algebra.Node) bool {
			return leaf.Output().Covers(algebra.Used(c))
		})
		switch {
		case !fallible(c) || isKey:
		case p.q.Careful:
			held, c = append(held, c), softened(c)
		default:
			p.q.Speculative = true
		}
		onward = append(onward, c)
	}
	return onward, held
}

func fenced(n *algebra.Node, held []*algebra.Expr) *algebra.Node {
	if len(held) == 0 {
		return n
	}
	return algebra.Filter(&algebra.Node{Op: algebra.OpFence, In: []*algebra.Node{n}}, held...)
}

// resolveMark turns a mark join into a semi or anti join if one of conds fixes the mark.
func resolveMark(n *algebra.Node, conds []*algebra.Expr) (simpler *algebra.Node, rest []*algebra.Expr) {
	mark := algebra.Ref(n.Cols[0])
	for i, c := range conds {
		kind := algebra.Semi
		if c.Kind == algebra.KindNot && NullSafe(n.Conds) {
			c, kind = c.Args[0], algebra.Anti
		}
		if c.Kind == algebra.KindCast && c.Name == "BOOLEAN" {
			c = c.Args[0]
		}
		if c.Same(mark) {
			join := algebra.Join(kind, n.In[0], n.In[1], n.Conds)
			return algebra.Project(join, n.Cols, []*algebra.Expr{algebra.Bool(kind == algebra.Semi)}), slices.Delete(slices.Clone(conds), i, i+1)
		}
	}
	return nil, conds
}

// NullSafe reports whether conds are never NULL, so that a mark join on them is never NULL either.
func NullSafe(conds []*algebra.Expr) bool {
	return all(conds, func(c *algebra.Expr) bool { return c.Kind == algebra.KindCompare && c.Name == algebra.NotDistinct })
}

// flatten returns the inputs and conditions of a tree of inner joins and filters.
func flatten(n *algebra.Node) (leaves []*algebra.Node, conds []*algebra.Expr) {
	if n.Op != algebra.OpFilter && (n.Op != algebra.OpJoin || n.Join != algebra.Inner) || n.Is(algebra.Volatile|algebra.Pinned) {
		return []*algebra.Node{n}, nil
	}
	for _, in := range n.In {
		l, c := flatten(in)
		leaves, conds = append(leaves, l...), append(conds, c...)
	}
	for _, c := range n.Conds {
		conds = append(conds, factor(c)...)
	}
	return leaves, conds
}

// innerJoins gives each input of a tree of inner joins the conditions that it alone decides.
func (p pusher) innerJoins(n *algebra.Node, conds []*algebra.Expr) *algebra.Node {
	if fixed, free := partition(n.Conds, func(c *algebra.Expr) bool { return c.Is(algebra.Volatile | algebra.Pinned) }); len(fixed) > 0 {
		n.Conds = free
		return p.push(algebra.Filter(n, fixed...), conds)
	}
	leaves, own := flatten(n)
	conds, held := p.hold(slices.Concat(own, conds), leaves)
	conds = unique(slices.Concat(conds, p.transitive(conds)))
	for i, leaf := range leaves {
		var down []*algebra.Expr
		down, conds = p.through(conds, leaf.Output(), nil, nil)
		// An equality with another input also turns this one's left joins into inner joins.
		for _, c := range conds {
			if c.Kind == algebra.KindCompare && c.Name == algebra.Equal {
				tighten(leaf, c)
			}
		}
		leaves[i] = p.push(leaf, down)
	}
	return fenced(joinAll(leaves, conds), held)
}

// tighten makes inner joins of the left joins at the top of n whose padded rows cond would reject.
func tighten(n *algebra.Node, cond *algebra.Expr) {
	for ; n.Op == algebra.OpJoin && n.Join == algebra.Left && !n.Is(algebra.Volatile); n = n.In[0] {
		if rejectsNulls(cond, n.In[1].Output()) {
			n.Join = algebra.Inner
		}
	}
}

// joinAll joins leaves from left to right, testing each condition as soon as its columns are there.
func joinAll(leaves []*algebra.Node, conds []*algebra.Expr) *algebra.Node {
	n, cols := leaves[0], leaves[0].Output()
	for _, leaf := range leaves[1:] {
		cols = cols.Union(leaf.Output())
		var ready []*algebra.Expr
		ready, conds = partition(conds, func(c *algebra.Expr) bool { return cols.Covers(algebra.Used(c)) })
		n = algebra.Join(algebra.Inner, n, leaf, ready)
	}
	return algebra.Filter(n, conds...)
}
