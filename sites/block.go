package sites

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A mask is a set of a block's units.
type mask uint64

const maxUnits = 64

func (m mask) covers(other mask) bool { return other&^m == 0 }
func (m mask) size() int              { return bits.OnesCount64(uint64(m)) }
func (m mask) first() int             { return bits.TrailingZeros64(uint64(m)) }

func (m mask) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; m != 0 && yield(m.first()); m &= m - 1 {
		}
	}
}

// A block is a tree of joins whose order is free: a graph of units and the conditions between them.
type block struct {
	*search
	need  algebra.Set
	split *rewrite.Split

	units   []unit
	classes [][]member // columns that must all be equal
	preds   []predicate

	subsets map[mask]*subset
	sources map[mask]*plan
	keySets map[keyRequest]*reducer
}

// A unit is an input of a block.
type unit struct {
	node *algebra.Node
	cols algebra.Set // all that it brings, to its join's conditions too
	// A dependent unit is the right side of join, and can only be joined on its own to a set that covers requires.
	join     *algebra.Node
	requires mask
	near     mask // the units that share a condition with it
	// resident is its plan, if it is independent, lives at one site and can be read twice.
	resident *plan
}

type member struct {
	col  algebra.Col
	unit mask
}

type predicate struct {
	expr  *algebra.Expr
	cols  algebra.Set
	units mask
}

// startsBlock reports whether n is a join that can be reordered, or a filter on one.
func startsBlock(n *algebra.Node) bool {
	return inBlock(n) && countUnits(n) <= maxUnits
}

func inBlock(n *algebra.Node) bool {
	if n.Op == algebra.OpFilter {
		return inBlock(n.In[0]) && !n.Is(algebra.Volatile|algebra.Pinned)
	}
	return n.Op == algebra.OpJoin && (n.Join == algebra.Inner || n.Join.Dependent()) && !n.Is(algebra.Volatile|algebra.Pinned)
}

func countUnits(n *algebra.Node) int {
	switch {
	case !inBlock(n):
		return 1
	case n.Op == algebra.OpFilter:
		return countUnits(n.In[0])
	case n.Join == algebra.Inner:
		return countUnits(n.In[0]) + countUnits(n.In[1])
	}
	return countUnits(n.In[0]) + 1
}

func newBlock(s *search, n *algebra.Node, need algebra.Set, split *rewrite.Split) *block {
	b := &block{search: s, need: need, split: split, subsets: map[mask]*subset{}, sources: map[mask]*plan{}, keySets: map[keyRequest]*reducer{}}
	var conds []*algebra.Expr
	all := b.collect(n, &conds)
	for _, class := range rewrite.Classes(s.q, conds) {
		if b.addClass(class) {
			conds = slices.DeleteFunc(conds, func(c *algebra.Expr) bool {
				col, _, ok := rewrite.EqualColumns(c)
				return ok && class.Has(col)
			})
		}
	}
	for _, c := range conds {
		p := predicate{expr: c, cols: algebra.Used(c)}
		p.units = b.unitsOf(p.cols)
		b.connect(p.units)
		if p.units.size() < 2 && (p.units == 0 || b.units[p.units.first()].join == nil) {
			p.units = all // no join brings it together, so it waits for the last
		}
		b.preds = append(b.preds, p)
	}
	return b
}

func (b *block) collect(n *algebra.Node, conds *[]*algebra.Expr) (units mask) {
	if !inBlock(n) {
		b.units = append(b.units, unit{node: n, cols: n.Output()})
		return 1 << (len(b.units) - 1)
	}
	units = b.collect(n.In[0], conds)
	if n.Op == algebra.OpFilter || n.Join == algebra.Inner {
		if n.Op == algebra.OpJoin {
			units |= b.collect(n.In[1], conds)
		}
		*conds = append(*conds, n.Conds...)
		return units
	}
	u := unit{node: n.In[1], cols: n.In[1].Output().With(n.Cols...), join: n, requires: b.unitsOf(algebra.Used(n.Conds...))}
	// A join that can raise an error must see no more rows than it was written over.
	if u.requires == 0 || n.Join == algebra.Single || n.Is(algebra.Fallible) {
		u.requires = units
	}
	self := mask(1) << len(b.units)
	b.units = append(b.units, u)
	for i := range u.requires.all() {
		b.connect(self | 1<<i)
	}
	return units | self
}

// addClass records a class, unless two of its columns are in one unit, where no join would compare them.
func (b *block) addClass(class algebra.Set) bool {
	var members []member
	var units mask
	for c := range class.All() {
		m := member{c, b.unitsOf(algebra.SetOf(c))}
		if units&m.unit != 0 {
			return false
		}
		// The first member of a set stands for the class, so those that are wanted anyway come first.
		if units |= m.unit; b.need.Has(c) {
			members = slices.Insert(members, 0, m)
		} else {
			members = append(members, m)
		}
	}
	b.classes = append(b.classes, members)
	b.connect(units)
	return true
}

func (b *block) unitsOf(cols algebra.Set) (m mask) {
	for i, u := range b.units {
		if u.cols.Overlaps(cols) {
			m |= 1 << i
		}
	}
	return m
}

func (b *block) connect(m mask) {
	for i := range m.all() {
		b.units[i].near |= m &^ (1 << i)
	}
}

func (b *block) near(m mask) (near mask) {
	for i := range m.all() {
		near |= b.units[i].near
	}
	return near &^ m
}

// dependent returns m's only unit if that is a dependent one.
func (b *block) dependent(m mask) *unit {
	if u := &b.units[m.first()]; m.size() == 1 && u.join != nil {
		return u
	}
	return nil
}

// joinable reports whether l and r can be the left and right of a join.
func (b *block) joinable(l, r mask) bool {
	u := b.dependent(r)
	return b.dependent(l) == nil && (u == nil || l.covers(u.requires))
}

func representative(class []member, m mask) (algebra.Col, bool) {
	for _, c := range class {
		if m&c.unit != 0 {
			return c.col, true
		}
	}
	return 0, false
}

// conditions returns what has to be tested once l and r are joined, besides a dependent unit's own conditions.
func (b *block) conditions(l, r mask) (conds []*algebra.Expr) {
	for _, class := range b.classes {
		if x, ok := representative(class, l); ok {
			if y, ok := representative(class, r); ok {
				conds = append(conds, algebra.Compare(algebra.Equal, algebra.Ref(x), algebra.Ref(y)))
			}
		}
	}
	for _, p := range b.preds {
		if (l | r).covers(p.units) && !l.covers(p.units) && (!r.covers(p.units) || b.dependent(r) != nil) {
			conds = append(conds, p.expr)
		}
	}
	return conds
}

// A step is the operators that join two sets: a join, and a filter if the join is not an inner one.
type step struct {
	join, filter *algebra.Node
}

func (b *block) step(l, r mask) step {
	conds := b.conditions(l, r)
	u := b.dependent(r)
	switch {
	case u == nil:
		return step{join: algebra.Join(algebra.Inner, nil, nil, conds)}
	case len(conds) == 0:
		return step{join: u.join}
	}
	return step{u.join, &algebra.Node{Op: algebra.OpFilter, Conds: conds}}
}

func (b *block) estimate(st step, l, r *cost.Estimate) *cost.Estimate {
	est := b.Estimator.Apply(st.join, l, r)
	if st.filter != nil {
		return b.Estimator.Apply(st.filter, est)
	}
	return est
}

// live returns the columns of m that the block's later joins read, and those in wanted.
func (b *block) live(m mask, wanted algebra.Set) algebra.Set {
	var have algebra.Set
	alone := b.dependent(m)
	for i, u := range b.units {
		if m&(1<<i) != 0 {
			have = have.Union(u.cols)
		}
		if u.join != nil && (m&(1<<i) == 0 || alone != nil) {
			wanted = wanted.WithUsed(u.join.Conds...)
		}
	}
	if alone != nil {
		have = alone.node.Output()
	}
	for _, class := range b.classes {
		if c, ok := representative(class, m); ok {
			if _, more := representative(class, ^m); more {
				wanted = wanted.With(c)
			}
		}
	}
	for _, p := range b.preds {
		if !m.covers(p.units) || alone != nil {
			wanted = wanted.Union(p.cols)
		}
	}
	return wanted.Intersect(have)
}
