package server

import (
	"context"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// A token is one of DuckDB's. The guard must cut a text exactly as the parser will, so it asks DuckDB.
type token struct {
	text  string // as written, folded
	value string // without quotes
	name  string // value, folded
	form  form
}

// A form is a way of quoting. DuckDB takes each of them for a name in some places.
type form uint8

const (
	formBare    form = iota
	formQuoted       // "name" or `name`
	formString       // 'text' or $$text$$
	formEscaped      // E'text' and the like, whose value is not what is written
)

func newToken(raw string) token {
	t := token{text: fold(raw), value: raw}
	switch first, last := raw[:1], raw[len(raw)-1:]; {
	case len(raw) < 2:
	case first == last && strings.Contains("\"`'", first):
		if t.value, t.form = strings.ReplaceAll(raw[1:len(raw)-1], first+first, first), formQuoted; first == "'" {
			t.form = formString
		}
	case first == "$" && last == "$":
		tag := raw[:2+strings.IndexByte(raw[1:], '$')]
		t.value, t.form = strings.TrimSuffix(raw[len(tag):], tag), formString
	case strings.ContainsAny(raw, `'"`):
		t.form = formEscaped
	}
	t.name = fold(t.value)
	return t
}

// isDot allows for DuckDB's reading a dot as the start of a number.
func (t token) isDot() bool { return strings.HasPrefix(t.text, ".") }

type tokens []token

// at returns an empty token outside the statement.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// tokenize leaves out comments and final semicolons.
func tokenize(ctx context.Context, conn *duck.Conn, sql string) (tokens, error) {
	rows, err := conn.Values(ctx, "SELECT * FROM system.main.sql_tokenize(?)", sql)
	if err != nil {
		return nil, err
	}
	var ts tokens
	for _, row := range rows {
		kind, _ := row[1].(string)
		raw, _ := row[2].(string)
		if kind == "COMMENT" || raw == "" {
			continue
		}
		// The parser turns these into blanks first, and so would see other tokens.
		if raw[0] != '\'' && raw[0] != '"' && strings.ContainsFunc(raw, isUnicodeSpace) {
			return nil, refusal("it has a Unicode space outside quotes")
		}
		ts = append(ts, newToken(raw))
	}
	for len(ts) > 0 && ts[len(ts)-1].text == ";" {
		ts = ts[:len(ts)-1]
	}
	return ts, nil
}

func isUnicodeSpace(r rune) bool {
	return r >= utf8.RuneSelf && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
}

// head returns where the dotted name that holds i starts.
func (ts tokens) head(i int) int {
	for ts.at(i-1).text == "." {
		i -= 2
	}
	return i
}

// dotted joins the name that starts at i, as DuckDB does to try it as a path.
func (ts tokens) dotted(i int) string {
	parts := []string{ts.at(i).value}
	for ; ts.at(i+1).text == "."; i += 2 {
		parts = append(parts, ts.at(i+2).value)
	}
	return strings.Join(parts, ".")
}

// namesTable reports whether the name at i is a table's, so that a parenthesis after it lists columns.
func (ts tokens) namesTable(i int) bool { return beforeTableName[ts.at(ts.head(i)-1).text] }

var (
	beforeTableName = set("table into references exists")
	// beforeTable are the words after which a FROM item may stand, and withinFrom the symbols, once one has.
	beforeTable = set(`from join using lateral table call update into truncate analyze analyse vacuum
		describe desc show summarize pivot pivot_wider unpivot pivot_longer`)
	withinFrom  = set(", : ( )")
	beforeQuery = set("( union except intersect all distinct name")
)

// tablePlaces marks the tokens at which a FROM item may start. It errs towards more.
func (ts tokens) tablePlaces() []bool {
	places := make([]bool, len(ts))
	inFrom := []bool{false} // for each open bracket
	for i, t := range ts {
		before, top := ts.at(i-1).text, len(inFrom)-1
		places[i] = beforeTable[before] && !ts.compares(i-1) || inFrom[top] && withinFrom[before]
		switch {
		case ts.compares(i):
		case t.text == "(" || t.text == "[" || t.text == "{":
			inFrom = append(inFrom, t.text == "(" && places[i])
		case t.text == ")" || t.text == "]" || t.text == "}":
			inFrom = inFrom[:max(top, 1)]
		case t.text == "from" || t.text == "join" || t.text == "using" || strings.Contains(t.text, "pivot") && beforeTable[t.text]:
			inFrom[top] = true
		case t.text == "select" && beforeQuery[before], t.text == "values" && before == "(":
			inFrom[top] = false
		}
	}
	return places
}

// compares reports whether the token at i ends IS [NOT] DISTINCT FROM.
func (ts tokens) compares(i int) bool {
	return ts.at(i).text == "from" && ts.at(i-1).text == "distinct" && (ts.at(i-2).text == "is" || ts.at(i-2).text == "not")
}

// items splits what is in the bracket that opens at i.
func (ts tokens) items(i int) (items []tokens, end int) {
	start, open := i+1, 0
	for end = i; end < len(ts); end++ {
		switch ts[end].text {
		case "(", "[", "{":
			open++
		case ")", "]", "}":
			open--
		}
		if open == 0 || open == 1 && ts[end].text == "," {
			if end > start {
				items = append(items, ts[start:end])
			}
			if start = end + 1; open == 0 {
				break
			}
		}
	}
	return items, end
}

// listFunction is what DuckDB calls for [a, b], and prints for it in a definition.
const listFunction = "list_value"

// constant returns the strings of an argument that is a string constant or a list of them, and otherwise nil.
func (ts tokens) constant() (values []string) {
	if text, ok := ts.text(); ok {
		return []string{text}
	}
	open := 0
	for ts.at(open+1).text == "." && (ts[open].name == "system" || ts[open].name == "main") {
		open += 2
	}
	if ts.at(open).name == listFunction && ts.at(open+1).text == "(" {
		open++
	} else if ts.at(0).text != "[" {
		return nil
	}
	items, end := ts.items(open)
	for _, item := range items {
		text, ok := item.text()
		if !ok || end != len(ts)-1 {
			return nil
		}
		values = append(values, text)
	}
	return values
}

// text returns the value of a string constant, which may be cast as DuckDB prints it.
func (ts tokens) text() (string, bool) {
	if len(ts) == 6 && ts[0].text == "cast" && ts[1].text == "(" && ts[3].text == "as" && ts[4].text == "varchar" {
		ts = ts[2:3]
	}
	return ts.at(0).value, len(ts) == 1 && ts[0].form == formString
}
