package algebra

import "strings"

// Builtin qualifies DuckDB's own functions, so that no macro can stand in for one.
const Builtin = "system.main."

// Ref reads a column.
func Ref(c Col) *Expr { return &Expr{Kind: KindColumn, Col: c} }

// Refs reads each of cols.
func Refs(cols []Col) []*Expr {
	out := make([]*Expr, len(cols))
	for i, c := range cols {
		out[i] = Ref(c)
	}
	return out
}

// Literal is a constant with the given SQL text.
func Literal(text string) *Expr { return &Expr{Kind: KindLiteral, Name: text, Text: []string{text}} }

// Bool is a boolean constant.
func Bool(v bool) *Expr {
	if v {
		return Cast(Literal("true"), "BOOLEAN")
	}
	return Cast(Literal("false"), "BOOLEAN")
}

// List is open, then args with sep between them, then end.
func List(kind Kind, name, open, sep, end string, args ...*Expr) *Expr {
	text := make([]string, len(args)+1)
	for i := range text {
		text[i] = sep
	}
	text[0] = open
	if len(args) == 0 {
		end = open + end
	}
	text[len(args)] = end
	return &Expr{Kind: kind, Name: name, Args: args, Text: text}
}

// Cast converts e to a type, in a way that the caller knows cannot fail.
func Cast(e *Expr, typ string) *Expr { return List(KindCast, typ, "CAST(", "", " AS "+typ+")", e) }

// Call calls a built-in scalar or aggregate function.
func Call(kind Kind, name string, args ...*Expr) *Expr {
	return List(kind, name, Builtin+Identifier(name)+"(", ", ", ")", args...)
}

// Compare applies a comparison operator.
func Compare(op string, l, r *Expr) *Expr { return List(KindCompare, op, "(", " "+op+" ", ")", l, r) }

// And is the conjunction of one or more terms.
func And(terms ...*Expr) *Expr { return connect(KindAnd, " AND ", terms) }

// Or is the disjunction of one or more terms.
func Or(terms ...*Expr) *Expr { return connect(KindOr, " OR ", terms) }

func connect(kind Kind, sep string, terms []*Expr) *Expr {
	if len(terms) == 1 {
		return terms[0]
	}
	return List(kind, "", "(", sep, ")", terms...)
}

// Coalesce is the first of args that is not NULL.
func Coalesce(args ...*Expr) *Expr { return List(KindCoalesce, "", "COALESCE(", ", ", ")", args...) }

// Try is e, or NULL where e fails. DuckDB refuses it over a volatile expression.
func Try(e *Expr) *Expr {
	if !e.Is(Fallible) {
		return e
	}
	return List(KindTry, "", "TRY(", "", ")", e)
}

// Identifier quotes a name.
func Identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Quote makes a string literal.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
