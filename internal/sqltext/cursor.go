package sqltext

import (
	"errors"
	"slices"
)

// QueryAt returns a query that gives the rows of the innermost common table expression or subquery that holds
// the byte at cursor, with the definitions that it can see. Elsewhere it returns the statement at the cursor.
func QueryAt(script string, cursor int) (string, error) {
	if cursor < 0 || cursor > len(script) {
		return "", errors.New("the cursor is outside the text")
	}
	s := &Statement{SQL: script, Tokens: Tokenize(script)}
	s.matchBrackets()
	// A cursor just after a statement still belongs to it.
	var current Span
	for rest := s.All(); !rest.Empty() && (current.Empty() || s.At(rest.From).Start <= cursor); {
		end := s.Find(rest, ";")
		if end > rest.From && (current.Empty() || s.At(rest.From-1).End < cursor || s.At(rest.From).Start < cursor) {
			current = Span{rest.From, end}
		}
		rest.From = end + 1
	}
	if current.Empty() {
		return "", errors.New("there is no statement")
	}
	if inner := s.innerQuery(current, cursor); inner != "" {
		return inner, nil
	}
	return s.Text(current), nil
}

// innerQuery returns "" if no query within span holds the cursor.
func (s *Statement) innerQuery(span Span, cursor int) string {
	// Each definition is the tokens of its name, and the bracket of its body.
	type definition struct{ name, body int }
	var defs []definition
	if s.At(span.From).Is("with") {
		name := span.From + 1
		if s.At(name).Is("recursive") {
			name++
		}
		for i := name; i < span.To; i = s.Next(i) {
			if s.At(i).Is("(") && s.At(i-1).Is("as", "materialized") {
				defs, name = append(defs, definition{name, i}), s.Next(i)+1
				if !s.At(s.Next(i)).Is(",") {
					break
				}
			}
		}
	}
	// within gives a query the first n definitions.
	within := func(n int, query string) string {
		if n == 0 {
			return query
		}
		return s.Text(Span{span.From, s.Next(defs[n-1].body)}) + " " + query
	}

	for i := span.From; i < span.To; i = s.Next(i) {
		if !s.At(i).Is("(", "[", "{") || cursor > s.At(s.At(i).mate).Start {
			continue
		}
		def := slices.IndexFunc(defs, func(d definition) bool { return d.body == i })
		if cursor < s.At(i).End && (def < 0 || cursor < s.At(defs[def].name).Start) {
			continue
		}
		inner := s.innerQuery(s.Inside(i), cursor)
		switch {
		case def >= 0 && inner == "":
			return within(def+1, "FROM "+s.Text(Span{defs[def].name, defs[def].name + 1}))
		case def >= 0:
			return within(def, "FROM ("+inner+")")
		case inner == "" && s.At(i+1).Is("select", "from", "with", "values", "pivot", "unpivot"):
			inner = s.Text(s.Inside(i))
		}
		if inner != "" && len(defs) > 0 {
			return within(len(defs), "FROM ("+inner+")")
		}
		return inner
	}
	return ""
}
