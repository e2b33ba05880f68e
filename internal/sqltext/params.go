package sqltext

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// numberParams gives each ? its number, and lists the parameters in the order in which DuckDB numbers them.
func (s *Statement) numberParams() {
	var seen map[string]bool
	highest := 0
	for i := range s.Tokens {
		t := &s.Tokens[i]
		if t.Kind != Param {
			continue
		}
		if t.Value == "" {
			t.Value = strconv.Itoa(highest + 1)
		}
		if n, err := strconv.Atoi(t.Value); err == nil {
			highest = max(highest, n)
		}
		if seen == nil {
			seen = map[string]bool{}
		}
		if !seen[Fold(t.Value)] {
			seen[Fold(t.Value)] = true
			s.Params = append(s.Params, t.Value)
		}
	}
	if !s.NamedParams() {
		slices.SortFunc(s.Params, func(a, b string) int {
			if len(a) != len(b) {
				return len(a) - len(b)
			}
			return strings.Compare(a, b)
		})
	}
}

// NamedParams reports whether the parameters are written $name.
func (s *Statement) NamedParams() bool {
	return len(s.Params) > 0 && (s.Params[0] == "" || !isDigit(s.Params[0][0]))
}

// Bound is a statement with the value of each of its parameters.
type Bound struct {
	*Statement
	Args []driver.NamedValue // one for each of Params
}

// Bind matches arguments to parameters by duckdb-go's rules: by name, then by position. Spare arguments are dropped.
func (s *Statement) Bind(args []driver.NamedValue) (Bound, error) {
	if len(args) < len(s.Params) {
		return Bound{}, fmt.Errorf("incorrect argument count for command: have %d want %d", len(args), len(s.Params))
	}
	named := map[string]driver.Value{}
	for _, arg := range args {
		if arg.Name != "" {
			named[arg.Name] = arg.Value
		}
	}
	b := Bound{Statement: s}
	for i, name := range s.Params {
		value, ok := named[name]
		if !ok && args[i].Name != "" {
			return Bound{}, fmt.Errorf("could not bind parameter: no argument for parameter %q", name)
		}
		if !ok {
			value = args[i].Value
		}
		b.Args = append(b.Args, driver.NamedValue{Ordinal: i + 1, Value: value})
	}
	return b, nil
}

// An Edit replaces a span with other text.
type Edit struct {
	Span
	Text string
}

// Compose makes a new statement of parts, each a Span of b or a string, joined by spaces. It takes along the
// arguments of the parameters that the spans hold. A string must hold no parameter.
func (b Bound) Compose(parts ...Part) Bound {
	values := make(map[string]driver.Value, len(b.Params))
	for i, name := range b.Params {
		values[Fold(name)] = b.Args[i].Value
	}
	var out strings.Builder
	var args []driver.NamedValue
	numbers := map[string]int{}
	for _, part := range parts {
		if out.Len() > 0 {
			out.WriteByte(' ')
		}
		span, ok := part.(Span)
		if !ok {
			out.WriteString(string(part.(SQL)))
			continue
		}
		if span.To = min(span.To, len(b.Tokens)); span.Empty() {
			continue
		}
		at := b.Tokens[span.From].Start
		for _, t := range b.Tokens[span.From:span.To] {
			if t.Kind != Param {
				continue
			}
			name := Fold(t.Value)
			if numbers[name] == 0 {
				args = append(args, driver.NamedValue{Ordinal: len(args) + 1, Value: values[name]})
				numbers[name] = len(args)
			}
			if !b.NamedParams() {
				fmt.Fprintf(&out, "%s$%d", b.SQL[at:t.Start], numbers[name])
				at = t.End
			}
		}
		out.WriteString(b.SQL[at:b.Tokens[span.To-1].End])
	}
	return Bound{Parse(out.String()), args}
}

// A Part is a Span or SQL.
type Part interface{ part() }

// SQL is new text in a composed statement.
type SQL string

func (Span) part() {}
func (SQL) part()  {}

// Replace is Compose for a few changes, given in the order of the text. An edit that overlaps an earlier one is dropped.
func (b Bound) Replace(edits ...Edit) Bound {
	if len(edits) == 0 {
		return b
	}
	var parts []Part
	at := 0
	for _, e := range edits {
		if e.From >= at {
			parts, at = append(parts, Span{at, e.From}, SQL(e.Text)), e.To
		}
	}
	return b.Compose(append(parts, b.Rest(at))...)
}
