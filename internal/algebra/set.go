package algebra

import (
	"iter"
	"math/bits"
	"slices"
)

// A Set is an immutable set of columns. The zero value is empty.
type Set struct{ words []uint64 }

// SetOf returns the set of cols.
func SetOf(cols ...Col) Set { return Set{}.With(cols...) }

// Has reports whether c is in s.
func (s Set) Has(c Col) bool {
	return int(c/64) < len(s.words) && s.words[c/64]&(1<<(c%64)) != 0
}

// With returns s and cols.
func (s Set) With(cols ...Col) Set {
	out := Set{slices.Clone(s.words)}
	for _, c := range cols {
		out.add(c)
	}
	return out
}

// WithUsed returns s and the columns that exprs read.
func (s Set) WithUsed(exprs ...*Expr) Set {
	out := Set{slices.Clone(s.words)}
	for _, e := range exprs {
		e.Walk(func(e *Expr) {
			if e.Kind == KindColumn {
				out.add(e.Col)
			}
		})
	}
	return out
}

func (s *Set) add(c Col) {
	for int(c/64) >= len(s.words) {
		s.words = append(s.words, 0)
	}
	s.words[c/64] |= 1 << (c % 64)
}

// Union returns the columns in s or t.
func (s Set) Union(t Set) Set {
	if len(s.words) < len(t.words) {
		s, t = t, s
	}
	out := slices.Clone(s.words)
	for i, w := range t.words {
		out[i] |= w
	}
	return Set{out}
}

// Intersect returns the columns in both s and t.
func (s Set) Intersect(t Set) Set {
	out := slices.Clone(s.words[:min(len(s.words), len(t.words))])
	for i := range out {
		out[i] &= t.words[i]
	}
	return Set{out}
}

// Overlaps reports whether s and t share a column.
func (s Set) Overlaps(t Set) bool {
	for i := range min(len(s.words), len(t.words)) {
		if s.words[i]&t.words[i] != 0 {
			return true
		}
	}
	return false
}

// Covers reports whether every column of t is in s.
func (s Set) Covers(t Set) bool {
	for i, w := range t.words {
		if i < len(s.words) {
			w &^= s.words[i]
		}
		if w != 0 {
			return false
		}
	}
	return true
}

// Empty reports whether s has no column.
func (s Set) Empty() bool { return Set{}.Covers(s) }

// All yields the columns in ascending order.
func (s Set) All() iter.Seq[Col] {
	return func(yield func(Col) bool) {
		for i, w := range s.words {
			for ; w != 0; w &= w - 1 {
				if !yield(Col(i*64 + bits.TrailingZeros64(w))) {
					return
				}
			}
		}
	}
}

// List returns the columns in ascending order.
func (s Set) List() []Col { return slices.Collect(s.All()) }
