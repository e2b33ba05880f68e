// Package sqltext finds the outline of a DuckDB statement: its verb, the catalog objects that it names and its
// parameters. That is enough to route a statement before DuckDB prepares it, in microseconds.
//
// It validates nothing: DuckDB parses every statement. Any input gives an outline, never a panic.
package sqltext

import (
	"strings"
	"unicode/utf8"
)

// TokenKind is the lexical class of a Token.
type TokenKind uint8

const (
	// End is the kind of the token before the first and after the last.
	End TokenKind = iota
	// Word is a keyword or an unquoted name.
	Word
	// Quoted is a name in double quotes.
	Quoted
	// String is a string constant, in any of its spellings.
	String
	// Number is a numeric constant.
	Number
	// Param is a parameter marker.
	Param
	// Symbol is a bracket, a separator or one character of an operator; "::" and ":=" are one symbol each.
	Symbol
)

// A Token is one lexeme of a statement.
type Token struct {
	Kind       TokenKind
	Start, End int    // byte offsets
	Value      string // folded for a Word, unquoted for a Quoted or a String, the name or number of a Param
	mate       int    // for an opening bracket, the index of its closing one
}

// Is reports whether t is one of the given keywords or symbols.
func (t Token) Is(values ...string) bool {
	if t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for _, v := range values {
		if t.Value == v {
			return true
		}
	}
	return false
}

func (t Token) isName() bool { return t.Kind == Word || t.Kind == Quoted }

// Fold gives the form in which DuckDB compares names: only ASCII letters lose their case.
func Fold(name string) string {
	i := strings.IndexFunc(name, func(r rune) bool { return 'A' <= r && r <= 'Z' })
	if i < 0 {
		return name
	}
	folded := []byte(name)
	for ; i < len(folded); i++ {
		if 'A' <= folded[i] && folded[i] <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// Tokenize cuts sql into tokens as DuckDB does, leaving out comments.
func Tokenize(sql string) []Token {
	tokens := make([]Token, 0, min(len(sql)/4+1, 1024))
	for i := skipBlank(sql, 0); i < len(sql); i = skipBlank(sql, i) {
		t := lex(sql, i)
		t.Start, i = i, t.End
		tokens = append(tokens, t)
	}
	return tokens
}

func lex(sql string, i int) Token {
	c, rest := sql[i], sql[i+1:]
	switch {
	case c == '\'':
		return lexQuoted(sql, i, String, false)
	case c == '"' || c == '`':
		return lexQuoted(sql, i, Quoted, false)
	case strings.HasPrefix(rest, "'") && strings.IndexByte("eEnNxXbB", c) >= 0:
		return lexQuoted(sql, i+1, String, c == 'e' || c == 'E')
	case c == '/' && strings.HasPrefix(rest, "*"): // A comment that is never closed stays, for DuckDB to judge.
		return Token{Kind: Symbol, End: len(sql), Value: "/*"}
	case c == '$':
		return lexDollar(sql, i)
	case c == '?':
		end := skipWhile(sql, i+1, isDigit)
		return Token{Kind: Param, End: end, Value: sql[i+1 : end]}
	case isDigit(c) || c == '.' && rest != "" && isDigit(rest[0]):
		end := skipNumber(sql, i)
		return Token{Kind: Number, End: end, Value: sql[i:end]}
	case isWordByte(c):
		end := i + 1
		for end < len(sql) && (isWordByte(sql[end]) || sql[end] == '$') && wideSpace(sql[end:]) == 0 {
			end++
		}
		return Token{Kind: Word, End: end, Value: Fold(sql[i:end])}
	case c == ':' && rest != "" && (rest[0] == ':' || rest[0] == '='):
		return Token{Kind: Symbol, End: i + 2, Value: sql[i : i+2]}
	}
	return Token{Kind: Symbol, End: i + 1, Value: sql[i : i+1]}
}

func lexQuoted(sql string, open int, kind TokenKind, backslashes bool) Token {
	quote := sql[open : open+1]
	for i := open + 1; i < len(sql); i++ {
		switch {
		case backslashes && sql[i] == '\\':
			i++
		case sql[i] != quote[0]:
		case strings.HasPrefix(sql[i+1:], quote):
			i++
		default:
			return Token{Kind: kind, End: i + 1, Value: strings.ReplaceAll(sql[open+1:i], quote+quote, quote)}
		}
	}
	return Token{Kind: kind, End: len(sql), Value: sql[open+1:]}
}

// lexDollar reads $1, $name, $"name" or a $tag$string$tag$.
func lexDollar(sql string, i int) Token {
	if end := skipWhile(sql, i+1, isDigit); end > i+1 {
		return Token{Kind: Param, End: end, Value: sql[i+1 : end]}
	}
	if strings.HasPrefix(sql[i+1:], `"`) {
		return lexQuoted(sql, i+1, Param, false)
	}
	end := skipWhile(sql, i+1, isWordByte)
	if !strings.HasPrefix(sql[end:], "$") {
		if end == i+1 {
			return Token{Kind: Symbol, End: end, Value: "$"}
		}
		return Token{Kind: Param, End: end, Value: sql[i+1 : end]}
	}
	tag := sql[i : end+1]
	body, after, _ := strings.Cut(sql[end+1:], tag)
	return Token{Kind: String, End: len(sql) - len(after), Value: body}
}

func skipNumber(sql string, i int) int {
	digits := func(c byte) bool { return isDigit(c) || c == '.' || c == '_' }
	i = skipWhile(sql, i, digits)
	if i < len(sql) && sql[i]|0x20 == 'e' {
		j := i + 1
		if j < len(sql) && (sql[j] == '+' || sql[j] == '-') {
			j++
		}
		if j < len(sql) && isDigit(sql[j]) {
			return skipWhile(sql, j, digits)
		}
	}
	return i
}

func skipBlank(sql string, i int) int {
	for i < len(sql) {
		switch rest := sql[i:]; {
		case rest[0] == ' ' || '\t' <= rest[0] && rest[0] <= '\r':
			i++
		case strings.HasPrefix(rest, "--"):
			i = skipWhile(sql, i, func(c byte) bool { return c != '\n' && c != '\r' })
		case strings.HasPrefix(rest, "/*"):
			end, closed := skipComment(sql, i)
			if !closed {
				return i
			}
			i = end
		case wideSpace(rest) > 0:
			i += wideSpace(rest)
		default:
			return i
		}
	}
	return i
}

// skipComment passes a block comment; they nest.
func skipComment(sql string, i int) (end int, closed bool) {
	for depth := 0; i < len(sql); {
		switch {
		case strings.HasPrefix(sql[i:], "/*"):
			depth, i = depth+1, i+2
		case strings.HasPrefix(sql[i:], "*/"):
			if depth, i = depth-1, i+2; depth == 0 {
				return i, true
			}
		default:
			i++
		}
	}
	return len(sql), false
}

// wideSpace is the size of the non-ASCII space that starts s, or 0. DuckDB reads these as blanks.
func wideSpace(s string) int {
	if s[0] < utf8.RuneSelf {
		return 0
	}
	switch r, size := utf8.DecodeRuneInString(s); {
	case r == 0xA0, 0x2000 <= r && r <= 0x200F, r == 0x202F, r == 0x205F, r == 0x2060, r == 0x3000, r == 0xFEFF:
		return size
	}
	return 0
}

func skipWhile(sql string, i int, match func(byte) bool) int {
	for i < len(sql) && match(sql[i]) {
		i++
	}
	return i
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWordByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) || c == '_' || c >= utf8.RuneSelf
}
