package sqltext

import (
	"slices"
	"strings"
)

// Kind is the namespace in which a name is looked up.
type Kind uint8

// The namespaces. Views share the tables'.
const (
	Table Kind = iota
	TableFunction
	Function
	Type
	Sequence
	Index
	Schema
)

// Use is what a statement does with an object that it names.
type Use uint8

const (
	// Reads is any use that changes nothing.
	Reads Use = iota
	// Describes asks for a table's definition: DESCRIBE, pragma_table_info and the like. The span is that whole call.
	Describes
	// Writes changes or drops an object that exists.
	Writes
	// Creates makes an object.
	Creates
)

// A Span is the tokens from From up to, but not including, To.
type Span struct{ From, To int }

// Contains reports whether all of o lies within s.
func (s Span) Contains(o Span) bool { return s.From <= o.From && o.To <= s.To }

// Empty reports whether s holds no token.
func (s Span) Empty() bool { return s.From >= s.To }

// A Ref is a place where a statement names a catalog object.
type Ref struct {
	Span // the name, with the arguments of a call
	Kind Kind
	Use  Use
	Name []string // folded, with its qualifiers first
	CTE  bool     // it names a common table expression of the statement
}

// Last is the name without its qualifiers.
func (r Ref) Last() string { return r.Name[len(r.Name)-1] }

// A Statement is the outline of one statement.
type Statement struct {
	SQL    string
	Tokens []Token
	Verb   string // the first keyword, after any WITH clause
	VerbAt int    // its index; the tokens before it are the WITH clause
	Object string // for CREATE, DROP and ALTER, the keyword that follows: "table", "macro", ...
	Temp   bool   // CREATE TEMPORARY
	Refs   []Ref  // in the order of the text
	Params []string
}

// Split outlines each statement of a script. Like DuckDB, it stops at a NUL byte.
func Split(script string) []*Statement {
	script, _, _ = strings.Cut(script, "\x00")
	var statements []*Statement
	for tokens := Tokenize(script); len(tokens) > 0; {
		n := slices.IndexFunc(tokens, func(t Token) bool { return t.Is(";") })
		if n < 0 {
			n = len(tokens)
		}
		if n > 0 {
			statements = append(statements, outline(script, tokens[:n:n]).trim())
		}
		tokens = tokens[min(n+1, len(tokens)):]
	}
	return statements
}

// Parse outlines the text of one statement.
func Parse(sql string) *Statement { return outline(sql, Tokenize(sql)) }

// Lex gives a statement with tokens and brackets only, for text that needs no routing.
func Lex(sql string) *Statement {
	s := &Statement{SQL: sql, Tokens: Tokenize(sql)}
	s.matchBrackets()
	return s
}

func outline(sql string, tokens []Token) *Statement {
	s := &Statement{SQL: sql, Tokens: tokens}
	s.matchBrackets()
	s.numberParams()
	if s.At(0).Is("with") {
		s.VerbAt = s.afterWith()
	}
	if t := s.At(s.VerbAt); t.Kind == Word {
		s.Verb = t.Value
	}
	sc := scanner{Statement: s, frames: []frame{{}}, typeAt: -1, fieldsAt: -1}
	sc.scan(sc.head())
	return s
}

// trim cuts the statement out of its script.
func (s *Statement) trim() *Statement {
	start := s.Tokens[0].Start
	s.SQL = s.SQL[start:s.Tokens[len(s.Tokens)-1].End]
	for i := range s.Tokens {
		s.Tokens[i].Start -= start
		s.Tokens[i].End -= start
	}
	return s
}

func (s *Statement) matchBrackets() {
	var open []int
	for i, t := range s.Tokens {
		switch {
		case t.Kind != Symbol:
		case t.Is("(", "[", "{"):
			s.Tokens[i].mate = len(s.Tokens) - 1
			open = append(open, i)
		case t.Is(")", "]", "}") && len(open) > 0:
			s.Tokens[open[len(open)-1]].mate = i
			open = open[:len(open)-1]
		}
	}
}

// afterWith finds the token that follows the last common table expression.
func (s *Statement) afterWith() int {
	for i := 1; i < len(s.Tokens); i = s.Next(i) {
		if s.At(i).Is("(") && s.At(i-1).Is("as", "materialized") && !s.At(s.Next(i)).Is(",") {
			return s.Next(i)
		}
	}
	return 0
}

// At is token i, or an End token.
func (s *Statement) At(i int) Token {
	if i < 0 || i >= len(s.Tokens) {
		return Token{}
	}
	return s.Tokens[i]
}

// Next is the index after token i, or after the bracketed group that it opens.
func (s *Statement) Next(i int) int { return max(i, s.At(i).mate) + 1 }

// All spans the whole statement.
func (s *Statement) All() Span { return Span{0, len(s.Tokens)} }

// Rest spans the tokens from i on.
func (s *Statement) Rest(i int) Span { return Span{min(i, len(s.Tokens)), len(s.Tokens)} }

// Inside spans what the bracket at i encloses.
func (s *Statement) Inside(i int) Span { return Span{i + 1, max(i+1, s.At(i).mate)} }

// Text is the statement's own text for a span.
func (s *Statement) Text(span Span) string {
	span.To = min(span.To, len(s.Tokens))
	if span.Empty() {
		return ""
	}
	return s.SQL[s.Tokens[span.From].Start:s.Tokens[span.To-1].End]
}

// Find is the index of the first of the keywords or symbols in span that no bracket encloses, or span.To.
// It passes over keywords that serve as labels, and the FROM of IS DISTINCT FROM.
func (s *Statement) Find(span Span, values ...string) int {
	for i := span.From; i < span.To; i = s.Next(i) {
		if t := s.At(i); t.Is(values...) && (t.Kind == Symbol || s.isKeyword(i)) {
			return i
		}
	}
	return span.To
}

func (s *Statement) isKeyword(i int) bool {
	before := s.At(i - 1)
	return !before.Is(".") && (!before.Is("distinct") || !s.At(i-2).Is("is", "not"))
}

// List cuts a span at its commas. A trailing comma adds no item.
func (s *Statement) List(span Span) []Span {
	var items []Span
	for !span.Empty() {
		comma := s.Find(span, ",")
		items = append(items, Span{span.From, comma})
		span.From = comma + 1
	}
	return items
}

// Mentions reports whether any of the keywords or unquoted names occurs in the statement.
func (s *Statement) Mentions(words ...string) bool {
	return slices.ContainsFunc(s.Tokens, func(t Token) bool { return t.Is(words...) })
}

// Target is the object that the statement's verb writes or creates, or nil.
func (s *Statement) Target() *Ref {
	switch s.Verb {
	case "select", "from", "values", "":
		return nil
	}
	for i, ref := range s.Refs {
		if ref.Use >= Writes && ref.From > s.VerbAt {
			return &s.Refs[i]
		}
	}
	return nil
}

// NameAt reads the dotted name at token i, and returns the index after it. There may be none.
func (s *Statement) NameAt(i int) (name []string, next int) {
	for t := s.At(i); t.isName() || t.Kind == String; t = s.At(i) {
		name = append(name, Fold(t.Value))
		if !s.At(i + 1).Is(".") {
			return name, i + 1
		}
		i += 2
	}
	return name, i
}

// SplitName reads a dotted name that is held in a string, as nextval and search_path take it: only dots and
// double quotes are special. The parts keep their case.
func SplitName(text string) []string { return SplitNames(text, 0)[0] }

// SplitNames is SplitName for a list of names with the given separator.
func SplitNames(text string, separator byte) [][]string {
	var names [][]string
	var name []string
	var part []byte
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"' && quoted && strings.HasPrefix(text[i+1:], `"`):
			part, i = append(part, c), i+1
		case c == '"':
			quoted = !quoted
		case c == '.' && !quoted:
			name, part = append(name, string(part)), nil
		case c == separator && c != 0 && !quoted:
			names, name, part = append(names, append(name, string(part))), nil, nil
		default:
			part = append(part, c)
		}
	}
	return append(names, append(name, string(part)))
}
