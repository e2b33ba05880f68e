package sites

import (
	"fmt"
	"slices"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A Fragment is one statement of a plan.
type Fragment struct {
	Site algebra.Site
	SQL  string
	// To is where the rows are wanted: Site itself, or the other end of a link.
	To algebra.Site
	// Input is the number under which later fragments at To read the rows.
	Input int
	// Rows and Bytes are estimates. Key is the cost.Estimate.Key of the rows, or 0.
	Rows, Bytes float64
	Key         uint64
	// Relevant is algebra.Node.Relevant.
	Relevant float64

	// wave orders the fragments: even at the client and odd at a site, each after those that it reads.
	wave int
	body *algebra.Node
	cols []algebra.Col
}

// A Plan is a tree cut into fragments.
type Plan struct {
	*Tree
	// Fragments is in an order in which issuing each in turn, and waiting only for
	// those at the client, takes the fewest round trips. The last gives the result.
	Fragments []*Fragment

	fragmentOf map[*algebra.Node]*Fragment // by transfer
	readers    map[*algebra.Shared][]reader
}

// Cut makes t's fragments. The result's columns get names, unless that is nil, and newInput numbers the relations in between.
func (t *Tree) Cut(names []string, newInput func() int) *Plan {
	c := &cutter{Plan: &Plan{Tree: t, fragmentOf: map[*algebra.Node]*Fragment{}, readers: map[*algebra.Shared][]reader{}},
		newInput: newInput, kept: map[*algebra.Shared]*Fragment{}}
	root := t.Query.Root
	c.findReaders(root, reader{transfer: root})
	body := root
	if root.Op == algebra.OpTransfer {
		body = root.In[0]
	}
	last := c.print(body, t.Query.Result, names, root)
	c.fragmentOf[root] = last
	slices.SortStableFunc(c.Fragments, func(a, b *Fragment) int { return a.wave - b.wave })
	c.Fragments = append(c.Fragments, last)
	return c.Plan
}

// Result returns the last fragment.
func (p *Plan) Result() *Fragment { return p.Fragments[len(p.Fragments)-1] }

// Uncut returns the query that gives f's rows from the tables alone, in one DuckDB that holds them all.
func (p *Plan) Uncut(f *Fragment) string {
	return rewrite.SQL(p.Query, rewrite.Fragment{Root: f.body, Cols: f.cols})
}

type cutter struct {
	*Plan
	newInput func() int
	kept     map[*algebra.Shared]*Fragment
}

// A reader is where a shared subquery is read: in the fragment below a transfer, or in another shared subquery.
type reader struct {
	transfer *algebra.Node
	shared   *algebra.Shared
}

func (c *cutter) findReaders(n *algebra.Node, at reader) {
	switch n.Op {
	case algebra.OpTransfer:
		at = reader{transfer: n}
	case algebra.OpShared:
		if c.readers[n.Shared] = append(c.readers[n.Shared], at); len(c.readers[n.Shared]) == 1 {
			c.findReaders(n.Shared.Body, reader{shared: n.Shared})
		}
	}
	for _, in := range n.In {
		c.findReaders(in, at)
	}
}

// owner returns the one fragment that reads s, or s itself if it has to be kept for several.
func (c *cutter) owner(s *algebra.Shared) reader {
	var owners []reader
	for _, r := range slices.Compact(slices.Clone(c.readers[s])) {
		if r.shared != nil {
			r = c.owner(r.shared)
		}
		owners = append(owners, r)
	}
	if len(slices.Compact(owners)) > 1 {
		return reader{shared: s}
	}
	return owners[0]
}

// source returns the fragment that gives n's rows, or nil if the fragment that reads n computes them.
func (c *cutter) source(n *algebra.Node) *Fragment {
	switch {
	case n.Op == algebra.OpTransfer:
		if c.fragmentOf[n] == nil {
			c.fragmentOf[n] = c.add(c.print(n.In[0], n.Cols, nil, n))
		}
		return c.fragmentOf[n]
	case n.Op != algebra.OpShared:
		return nil
	}
	s := n.Shared
	switch {
	case s.Body.Op == algebra.OpTransfer && slices.Equal(s.Body.Cols, s.Cols):
		return c.source(s.Body)
	case c.kept[s] == nil && c.owner(s).shared == s:
		c.kept[s] = c.add(c.print(s.Body, s.Cols, nil, s.Body))
	}
	return c.kept[s]
}

// print makes the fragment that computes body for the node end, which is the transfer above it or body itself.
func (c *cutter) print(body *algebra.Node, cols []algebra.Col, names []string, end *algebra.Node) *Fragment {
	f := &Fragment{Site: body.Site, To: end.Site, Rows: end.Rows, Bytes: end.Bytes, Key: end.Key, Relevant: end.Relevant, body: body, cols: cols}
	if f.Site != algebra.Client {
		f.wave = -1
	}
	f.SQL = rewrite.SQL(c.Query, rewrite.Fragment{Root: body, Cols: cols, Names: names, Input: func(n *algebra.Node) string {
		in := c.source(n)
		if in == nil {
			return ""
		}
		after := in.wave
		if in.Site != f.Site {
			after = max(in.wave, 1) + 1
			if in.Site == algebra.Client {
				after = in.wave + 1
			}
		}
		f.wave = max(f.wave, after)
		return fmt.Sprintf("%shybridduck_input(%d)", algebra.Builtin, in.Input)
	}})
	return f
}

// add returns f, or an earlier fragment that delivers the same rows to the same place.
func (c *cutter) add(f *Fragment) *Fragment {
	for _, g := range c.Fragments {
		if g.Site == f.Site && g.To == f.To && g.SQL == f.SQL && rewrite.Deterministic(f.body) {
			return g
		}
	}
	f.Input = c.newInput()
	c.Fragments = append(c.Fragments, f)
	return f
}
