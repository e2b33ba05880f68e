package preview

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A role says what a sample in place of a table would do to a query's rows.
type role uint8

const (
	thins    role = iota // only drops some
	distorts             // changes values or order, as an aggregate or a sort that the user wrote is expected to
	invents              // could give a row that is not there, so the table must be whole
)

// A shape is what composing needs to know of a query.
type shape struct {
	query   *algebra.Query
	roles   map[*algebra.Node]role // of each remote scan
	scans   []*algebra.Node        // the same, in a fixed order
	parents map[*algebra.Node]*algebra.Node
	regions map[*algebra.Node]*region // by root
	// most bounds the rows of the true result, or is -1.
	most int
}

func analyze(q *algebra.Query) *shape {
	s := &shape{query: q, roles: map[*algebra.Node]role{}, parents: map[*algebra.Node]*algebra.Node{}, regions: map[*algebra.Node]*region{}, most: -1}
	s.visit(q.Root, thins, true)
	return s
}

// visit records the roles below n. onTop says that only operators of one input are above it.
func (s *shape) visit(n *algebra.Node, r role, onTop bool) {
	switch n.Op {
	case algebra.OpScan:
		if _, seen := s.roles[n]; isRemote(n) {
			if s.roles[n] = max(r, s.roles[n]); !seen {
				s.scans = append(s.scans, n)
			}
		}
	case algebra.OpShared:
		s.visit(n.Shared.Body, r, false)
	case algebra.OpLimit:
		if onTop && r == thins && s.most < 0 && s.onlyProjectionsAbove(n) {
			s.most = n.Count
		}
	case algebra.OpAggregate:
		if n.Count == 0 && onTop && s.onlyProjectionsAbove(n) {
			s.most = 1
		}
	}
	for i, in := range n.In {
		s.parents[in] = n
		s.visit(in, max(r, s.roleOfInput(n, i, onTop)), onTop && len(n.In) == 1)
	}
}

func (s *shape) onlyProjectionsAbove(n *algebra.Node) bool {
	parent := s.parents[n]
	return parent == nil || parent.Op == algebra.OpProject && s.onlyProjectionsAbove(parent)
}

func (s *shape) roleOfInput(n *algebra.Node, i int, onTop bool) role {
	switch n.Op {
	case algebra.OpFilter, algebra.OpProject, algebra.OpFence, algebra.OpUnnest, algebra.OpLateral:
		return thins
	case algebra.OpSort:
		return distorts
	case algebra.OpJoin:
		if n.Join == algebra.Inner || n.Join == algebra.Semi || i == 0 && n.Join.Dependent() {
			return thins
		}
	case algebra.OpSetOp:
		if i == 0 || !strings.HasPrefix(n.Clause, "EXCEPT") {
			return thins
		}
	case algebra.OpLimit:
		// Any rows will do only for a last LIMIT with no order and no offset.
		sorted := false
		n.Walk(func(n *algebra.Node) { sorted = sorted || n.Op == algebra.OpSort })
		if onTop && s.onlyProjectionsAbove(n) && !sorted && n.Count >= 0 && !strings.Contains(n.Clause, "OFFSET") {
			return thins
		}
	case algebra.OpAggregate:
		// DuckDB makes ungrouped aggregates of subqueries in which the user wrote none.
		switch picks := slices.ContainsFunc(n.Aggregates(), func(e *algebra.Expr) bool { return e.Name == "first" }); {
		case len(n.Aggregates()) == 0 && n.Sets == nil:
			return thins
		case !picks && (n.Count > 0 || onTop):
			return distorts
		}
	case algebra.OpWindow:
		if onTop {
			return distorts
		}
	}
	return invents
}

// region returns the largest one that has scan as a leaf.
func (s *shape) region(scan *algebra.Node) *region {
	root := scan
	for parent := s.parents[root]; parent != nil && handsOn(parent, slices.Index(parent.In, root)); parent = s.parents[root] {
		root = parent
	}
	if s.regions[root] == nil {
		s.regions[root] = newRegion(s.query, root)
	}
	return s.regions[root]
}

// showsAll reports whether each row of n is a row of the result, up to a limit.
func (s *shape) showsAll(n *algebra.Node) bool {
	parent := s.parents[n]
	if parent == nil {
		return n == s.query.Root
	}
	return slices.Contains([]algebra.Op{algebra.OpProject, algebra.OpSort, algebra.OpLimit}, parent.Op) && s.showsAll(parent)
}
