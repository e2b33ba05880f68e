package algebra

import (
	"slices"
	"strings"
)

// Kind tells the planner as much as it needs to know of an expression's shape.
type Kind uint8

// The kinds of expression.
const (
	KindOther     Kind = iota // opaque but for its arguments
	KindColumn                // Col
	KindLiteral               // Name is its SQL text
	KindCast                  // Name is the type
	KindCollate               // Name is the collation
	KindCall                  // Name is a scalar function
	KindAggregate             // Name is an aggregate function
	KindWindow                // Name is a window function
	KindCompare               // Name is the operator
	KindAnd
	KindOr
	KindNot
	KindIsNull
	KindIsNotNull
	KindIn
	KindCase // condition, result, ..., else
	KindCoalesce
	KindTry
)

// Comparison operators that the planner treats as join keys.
const (
	Equal       = "="
	NotDistinct = "IS NOT DISTINCT FROM"
)

// Traits are the properties of an expression that limit where and how often it may run.
type Traits uint8

const (
	// Volatile expressions run once for each row that they were written over.
	Volatile Traits = 1 << iota
	// Pinned expressions run on the client.
	Pinned
	// Fallible expressions can raise an error on some rows.
	Fallible
	// Distinct marks an aggregate call with DISTINCT. It is not inherited, nor is Ordered.
	Distinct
	// Ordered marks an aggregate call with ORDER BY.
	Ordered

	inherited = Volatile | Pinned | Fallible
)

// An Expr is an immutable scalar expression. Its SQL is Text[0] Args[0] Text[1] ... Text[len(Args)].
type Expr struct {
	Kind Kind
	Col  Col
	Name string
	Args []*Expr
	Text []string
	Own  Traits // of this node alone
}

// Is reports whether e has any of the traits, itself or through an argument.
func (e *Expr) Is(t Traits) bool {
	return e.Own&t != 0 || (e.Kind != KindTry || t&^Fallible != 0) && AnyIs(e.Args, e.passes(t))
}

func (e *Expr) passes(t Traits) Traits {
	if e.Kind == KindTry {
		t &^= Fallible
	}
	return t & inherited
}

// AnyIs reports whether any of exprs has any of the traits.
func AnyIs(exprs []*Expr, t Traits) bool {
	return slices.ContainsFunc(exprs, func(e *Expr) bool { return e.Is(t) })
}

// Walk visits e and then its arguments, at every depth.
func (e *Expr) Walk(visit func(*Expr)) {
	visit(e)
	for _, a := range e.Args {
		a.Walk(visit)
	}
}

// Used returns the columns that exprs read.
func Used(exprs ...*Expr) Set { return Set{}.WithUsed(exprs...) }

// Replace returns e with each outermost subexpression for which f is not nil replaced by that value.
func (e *Expr) Replace(f func(*Expr) *Expr) *Expr {
	if r := f(e); r != nil {
		return r
	}
	out := e
	for i, a := range e.Args {
		if r := a.Replace(f); r != a {
			if out == e {
				c := *e
				c.Args, out = slices.Clone(e.Args), &c
			}
			out.Args[i] = r
		}
	}
	return out
}

// Substitute returns exprs with cols[i] replaced by defs[i].
func Substitute(exprs []*Expr, cols []Col, defs []*Expr) []*Expr {
	out := make([]*Expr, len(exprs))
	for i, e := range exprs {
		out[i] = e.Replace(func(e *Expr) *Expr {
			if e.Kind == KindColumn {
				if k := slices.Index(cols, e.Col); k >= 0 {
					return defs[k]
				}
			}
			return nil
		})
	}
	return out
}

// Same reports whether e and f are the same expression.
func (e *Expr) Same(f *Expr) bool {
	return e == f || e.Kind == f.Kind && e.Col == f.Col && slices.Equal(e.Text, f.Text) &&
		slices.EqualFunc(e.Args, f.Args, (*Expr).Same)
}

// SQL prints e, with name giving the text of each column.
func (e *Expr) SQL(name func(Col) string) string {
	var b strings.Builder
	e.write(&b, name)
	return b.String()
}

func (e *Expr) write(b *strings.Builder, name func(Col) string) {
	if e.Kind == KindColumn {
		b.WriteString(name(e.Col))
		return
	}
	for i, a := range e.Args {
		b.WriteString(e.Text[i])
		a.write(b, name)
	}
	b.WriteString(e.Text[len(e.Args)])
}

// Constant reports whether e has one value for every row.
func (e *Expr) Constant() bool { return Used(e).Empty() && !e.Is(Volatile) }

// IsEquality reports whether e is a comparison that a hash join can serve.
func (e *Expr) IsEquality() bool {
	return e.Kind == KindCompare && (e.Name == Equal || e.Name == NotDistinct)
}

// Sides returns the operands of an equality between the columns of left and those of right, in that order.
func (e *Expr) Sides(left, right Set) (l, r *Expr, ok bool) {
	if !e.IsEquality() {
		return nil, nil, false
	}
	l, r = e.Args[0], e.Args[1]
	lu, ru := Used(l), Used(r)
	switch {
	case lu.Empty() || ru.Empty():
		return nil, nil, false
	case left.Covers(lu) && right.Covers(ru):
		return l, r, true
	}
	return r, l, left.Covers(ru) && right.Covers(lu)
}

// Split returns the operands of nested ANDs or ORs, or e alone.
func (e *Expr) Split(kind Kind) []*Expr {
	if e.Kind != kind {
		return []*Expr{e}
	}
	var out []*Expr
	for _, a := range e.Args {
		out = append(out, a.Split(kind)...)
	}
	return out
}
