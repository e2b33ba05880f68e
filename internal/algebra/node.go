// Package algebra is the operator tree that the planner's packages share.
//
// Columns have identities that are unique in a query and do not change as they flow up the tree,
// so moving an operator never renames anything. An operator lists only the columns that it adds.
package algebra

import (
	"slices"
	"strconv"
	"strings"
)

// Col identifies a column within one Query.
type Col uint32

// Site identifies a DuckDB that can run operators. Remote sites count from 1.
type Site int

const (
	// Client is the embedded DuckDB.
	Client Site = 0
	// Anywhere is the site of a source that every DuckDB can produce, such as range(10).
	Anywhere Site = -1
)

// Op is a kind of operator. Each comment names the Node fields that it uses.
type Op uint8

// The operators.
const (
	OpScan      Op = iota // Cols[i] is field Fields[i] of Source
	OpValues              // Exprs holds Count rows of len(Cols) values
	OpShared              // Cols[i] is column Fields[i] of Shared
	OpWorking             // the rows that the enclosing OpRecursive made last; as OpShared
	OpFilter              // Conds
	OpProject             // adds Cols, defined by Exprs
	OpFence               // keeps the conditions above it from the rows that its input drops
	OpWindow              // as OpProject, with window functions
	OpUnnest              // as OpProject, with unnest
	OpLateral             // adds Cols, the output of the table function Exprs[0] for each row
	OpAggregate           // outputs only Cols, defined by Exprs, of which Count are groups; Sets
	OpDistinct            // one row for each value of Exprs, the first by Order
	OpSort                // Order
	OpLimit               // Clause; Count is the limit plus the offset, or -1 if that is no plain number
	OpSample              // Clause
	OpJoin                // Join, Conds; a mark join adds Cols[0]
	OpSetOp               // Clause; Cols[i] is Branches[k][i] of In[k]
	OpRecursive           // as OpSetOp; In[1] reads OpWorking of Shared
	OpTransfer            // moves Cols of its input to Site
)

// UnionAll is the Clause of the set operation that keeps every row.
const UnionAll = "UNION ALL"

// JoinKind is the SQL that introduces a join's right input.
type JoinKind string

// The joins that the planner reorders. It only places the others, such as ASOF and POSITIONAL joins.
const (
	Inner  JoinKind = "JOIN"
	Left   JoinKind = "LEFT JOIN"
	Semi   JoinKind = "SEMI JOIN"
	Anti   JoinKind = "ANTI JOIN"
	Mark   JoinKind = "JOIN BY (TYPE MARK)"
	Single JoinKind = "JOIN BY (TYPE SINGLE)"

	Full       JoinKind = "FULL JOIN"
	Positional JoinKind = "POSITIONAL JOIN"
	AsOfSemi   JoinKind = "ASOF SEMI JOIN"
	AsOfAnti   JoinKind = "ASOF ANTI JOIN"
)

// Tests reports whether the join only asks its right input whether a match exists.
func (k JoinKind) Tests() bool { return k == Semi || k == Anti || k == Mark }

// Dependent reports whether the join treats each left row on its own, given the whole right input.
func (k JoinKind) Dependent() bool { return k.Tests() || k == Left || k == Single }

// RowID is the field number of a table's rowid.
const RowID = -1

// A Source is a table, or a call of a table function.
type Source struct {
	Site     Site
	SQL      string   // how its own site names it in FROM
	Label    string   // how a person would
	Columns  []Column // may lack names and types, but for a remote source
	Function string   // the table function, if it is one
	Rows     float64  // counted, or estimated
	Table    bool     // a stored table, which is cheap to read again and gives the same rows
}

// File reports whether s reads files.
func (s *Source) File() bool {
	return strings.HasPrefix(s.Function, "read_") || s.Function == "parquet_scan"
}

// A Shared is a subquery that is computed once and read several times.
type Shared struct {
	Name string
	Body *Node
	Cols []Col
}

// A SortKey is an expression and its direction, such as "DESC NULLS LAST".
type SortKey struct {
	Expr      *Expr
	Direction string
}

// A Node is an operator and its inputs.
type Node struct {
	Op       Op
	In       []*Node
	Cols     []Col
	Exprs    []*Expr
	Conds    []*Expr
	Order    []SortKey
	Fields   []int
	Count    int
	Sets     [][]int // grouping sets; nil is the one set of all groups
	Branches [][]Col
	Clause   string
	Join     JoinKind
	Source   *Source
	Shared   *Shared

	// The search sets these.
	Site  Site
	Rows  float64 // estimated
	Bytes float64 // estimated, of a transfer
	// Relevant, if not 0, is the row count that the DuckDB which receives a transfer should plan with.
	Relevant float64
	Key      uint64 // identifies the rows of a transfer across statements, unless it is 0
	Fixed    bool   // DuckDB is not to reorder this join with those below it
	Why      string // the reducer that added this operator, if one did
}

// With returns a copy of n over other inputs.
func (n *Node) With(in ...*Node) *Node {
	c := *n
	c.In = in
	return &c
}

// Walk visits n and its inputs at every depth, but not the bodies of shared subqueries.
func (n *Node) Walk(visit func(*Node)) {
	visit(n)
	for _, in := range n.In {
		in.Walk(visit)
	}
}

// Expressions returns every expression of n itself.
func (n *Node) Expressions() []*Expr {
	out := slices.Concat(n.Exprs, n.Conds)
	for _, k := range n.Order {
		out = append(out, k.Expr)
	}
	return out
}

// Is reports whether an expression of n itself has any of the traits.
func (n *Node) Is(t Traits) bool { return AnyIs(n.Expressions(), t) }

// Output returns the columns that n can give.
func (n *Node) Output() Set {
	switch {
	case len(n.In) == 0, n.Op == OpAggregate, n.Op == OpSetOp, n.Op == OpRecursive, n.Op == OpTransfer:
		return SetOf(n.Cols...)
	case n.Op == OpJoin && !n.Join.Tests() && n.Join != AsOfSemi && n.Join != AsOfAnti:
		return n.In[0].Output().Union(n.In[1].Output())
	}
	return n.In[0].Output().With(n.Cols...)
}

// Needs returns the columns of input i that n reads or hands on when its reader wants need.
func (n *Node) Needs(i int, need Set) Set {
	switch n.Op {
	case OpSetOp, OpRecursive:
		return SetOf(n.Branches[i]...)
	case OpAggregate:
		need = Set{}
	case OpTransfer:
		return SetOf(n.Cols...)
	}
	return need.WithUsed(n.Expressions()...).Intersect(n.In[i].Output())
}

// Groups returns the grouping expressions of an aggregate.
func (n *Node) Groups() []*Expr { return n.Exprs[:n.Count] }

// Aggregates returns the aggregate calls of an aggregate.
func (n *Node) Aggregates() []*Expr { return n.Exprs[n.Count:] }

// Filter returns in filtered by conds, which are tested after any filter that is already there.
func Filter(in *Node, conds ...*Expr) *Node {
	switch {
	case len(conds) == 0:
		return in
	case in.Op == OpFilter && !AnyIs(in.Conds, Volatile|Pinned) && !AnyIs(conds, Volatile|Pinned):
		return &Node{Op: OpFilter, In: in.In, Conds: slices.Concat(in.Conds, conds)}
	}
	return &Node{Op: OpFilter, In: []*Node{in}, Conds: conds}
}

// Project returns in with more columns.
func Project(in *Node, cols []Col, defs []*Expr) *Node {
	if len(cols) == 0 {
		return in
	}
	return &Node{Op: OpProject, In: []*Node{in}, Cols: cols, Exprs: defs}
}

// Limit returns the first rows of in.
func Limit(in *Node, rows int) *Node {
	return &Node{Op: OpLimit, In: []*Node{in}, Count: rows, Clause: "LIMIT " + strconv.Itoa(rows)}
}

// Join joins l and r.
func Join(kind JoinKind, l, r *Node, conds []*Expr) *Node {
	return &Node{Op: OpJoin, Join: kind, In: []*Node{l, r}, Conds: conds}
}

// FilteredScan returns the scan and conditions of n if n only filters a scan.
func (n *Node) FilteredScan() (scan *Node, conds []*Expr, ok bool) {
	if n.Op == OpFilter {
		n, conds = n.In[0], n.Conds
	}
	return n, conds, n.Op == OpScan
}
