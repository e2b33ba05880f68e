package server

import (
	"context"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

const (
	maxStatementBytes = 16 << 20
	maxNesting        = 1000 // of brackets; DuckDB's parser is slow to refuse more
	maxQueryDepth     = 8    // of query() within query()
)

// A class is the most that a kind of statement does. A read may hold a write in a CTE, which is left
// for the READ ONLY transaction to refuse.
type class uint8

const (
	classRead class = iota + 1
	classWrite
	classDDL
)

// plainKinds are the first words of the statements that need no look at the words after them.
var plainKinds = map[string]class{
	"select": classRead, "from": classRead, "with": classRead, "values": classRead, "table": classRead, "call": classRead,
	"pivot": classRead, "pivot_wider": classRead, "unpivot": classRead, "pivot_longer": classRead, "summarize": classRead,
	"insert": classWrite, "update": classWrite, "delete": classWrite, "merge": classWrite, "truncate": classWrite,
	"analyze": classWrite, "analyse": classWrite, "vacuum": classWrite, "checkpoint": classWrite, "comment": classDDL,
}

var (
	objectKinds     = set("table view index sequence type schema macro function trigger")
	objectModifiers = set("or replace unique recursive temp temporary local global materialized secure")
	allowedPragmas  = set("table_info show show_tables show_tables_expanded show_databases storage_info database_size version collations functions")
)

// A verdict describes a statement that may run.
type verdict struct {
	class    class
	reusable bool // its prepared form can be run again
	marks    bool // it may leave state on its connection
}

func refusal(format string, args ...any) error {
	return duck.NewError("Permission Error: the site refuses this statement: " + fmt.Sprintf(format, args...))
}

// check passes most statements on their words alone. Only one that has a doubtful word is tokenized.
func (g *guard) check(ctx context.Context, conn *duck.Conn, sql string) (verdict, error) {
	switch {
	case len(sql) > maxStatementBytes:
		return verdict{}, refusal("it is over the limit of 16 MiB")
	case nestsTooDeep(sql):
		return verdict{}, refusal("it nests more than %d brackets", maxNesting)
	case !utf8.ValidString(sql) || strings.Contains(sql, "\x00"):
		return verdict{}, duck.NewError("Parser Error: the statement holds a NUL or invalid UTF-8")
	}
	s := g.scan(sql)
	v := verdict{class: plainKinds[s.first]}
	if v.class == 0 || s.suspicious || strings.Contains(strings.TrimRight(sql, "; \t\r\n"), ";") {
		tokens, err := tokenize(ctx, conn, sql)
		if err != nil {
			return v, err
		}
		if v.class, err = g.checkTokens(ctx, conn, tokens, 0); err != nil {
			return v, err
		}
	}
	v.marks = v.class == classDDL || s.pivots || s.seeds
	v.reusable = !v.marks && !s.inputs && plainKinds[s.first] != 0
	return v, nil
}

// nestsTooDeep only saves DuckDB's time, so it need not use DuckDB's tokenizer.
func nestsTooDeep(sql string) bool {
	if strings.Count(sql, "(")+strings.Count(sql, "[")+strings.Count(sql, "{") <= maxNesting {
		return false
	}
	open := 0
	for _, t := range sqltext.Tokenize(sql) {
		if t.Is("(", "[", "{") {
			open++
		} else if t.Is(")", "]", "}") {
			open--
		}
		if open > maxNesting {
			return true
		}
	}
	return false
}

// A token is one of DuckDB's, without comments.
type token struct {
	text string // folded
	raw  string
}

// name returns what the token names, as an identifier or as a simple string.
func (t token) name() string {
	if q := t.text[:min(1, len(t.text))]; len(t.text) >= 2 && (q == `"` || q == "'") {
		return strings.ReplaceAll(t.text[1:len(t.text)-1], q+q, q)
	}
	return t.text
}

type tokens []token

// at returns an empty token outside the statement.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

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
		ts = append(ts, token{fold(raw), raw})
	}
	for len(ts) > 0 && ts[len(ts)-1].text == ";" {
		ts = ts[:len(ts)-1]
	}
	return ts, nil
}

func isUnicodeSpace(r rune) bool {
	return r >= utf8.RuneSelf && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
}

func (g *guard) checkTokens(ctx context.Context, conn *duck.Conn, ts tokens, depth int) (class, error) {
	for _, t := range ts {
		if t.text == ";" {
			return 0, refusal("a step must be one statement")
		}
	}
	c, err := g.classify(ts)
	if err != nil || ts.at(0).text == "drop" { // Dropping a denied view is the way to be rid of it.
		return c, err
	}
	return c, g.checkNames(ctx, conn, ts, depth)
}

// classify allows kinds of statement by list.
func (g *guard) classify(ts tokens) (class, error) {
	if ts.at(0).text == "explain" {
		ts = explained(ts[1:])
	}
	for ts.at(0).text == "(" {
		ts = ts[1:]
	}
	first, second := ts.at(0).text, ts.at(1)
	switch first {
	case "create", "drop", "alter":
		for objectModifiers[ts.at(1).text] {
			ts = ts[1:]
		}
		if objectKinds[ts.at(1).text] {
			return classDDL, nil
		}
		first += " " + ts.at(1).text
	case "pragma":
		if allowedPragmas[second.text] {
			return classRead, nil
		}
		first += " " + second.text
	case "show", "describe", "desc":
		if name := second.name(); first != "show" || !g.settings[name] || readableSettings[name] {
			return classRead, nil
		}
		first += " of the server's settings"
	case "update":
		if second.text != "extensions" || len(ts) > 2 && ts[2].text != "(" {
			return classWrite, nil
		}
		first += " extensions"
	case "":
		return 0, duck.NewError("Parser Error: the statement is empty")
	}
	if c := plainKinds[first]; c != 0 {
		return c, nil
	}
	return 0, refusal("%.60s is not allowed", strings.ToUpper(first))
}

// explained skips the options of EXPLAIN.
func explained(ts tokens) tokens {
	if t := ts.at(0).text; t == "analyze" || t == "analyse" {
		ts = ts[1:]
	}
	if ts.at(0).text != "(" {
		return ts
	}
	for i, open := 0, 0; i < len(ts); i++ {
		switch ts[i].text {
		case "(":
			open++
		case ")":
			open--
		}
		if open > 0 {
			continue
		}
		// What follows a query in parentheses continues it.
		if next := ts.at(i + 1).text; next == "" || queryContinuations[next] {
			return ts
		}
		return ts[i+1:]
	}
	return nil
}

var queryContinuations = set("union except intersect order limit offset fetch")

// checkNames refuses denied calls and views, and statements nested in a CTE that are not plain.
func (g *guard) checkNames(ctx context.Context, conn *duck.Conn, ts tokens, depth int) error {
	for i, t := range ts {
		name, before := t.name(), ts.at(i-1).text
		switch {
		case t.text == "copy" || t.text == "explain":
			if opens := ts.at(i - 2).text; before == "(" && (opens == "as" || opens == "materialized") {
				return refusal("%s is not allowed", strings.ToUpper(t.text))
			}
		case g.functions[name] && ts.at(i+1).text == "(" && !ts.namesTable(i):
			if err := g.checkCall(ctx, conn, name, ts[i+2:], depth); err != nil {
				return err
			}
		}
		if g.views[name] {
			return refusal("%.60q reaches the server's files or state", name)
		}
	}
	return nil
}

// namesTable reports whether the name at i is a table's, so that a parenthesis after it lists columns.
func (ts tokens) namesTable(i int) bool {
	for ts.at(i-1).text == "." {
		i -= 2
	}
	return beforeTableName[ts.at(i-1).text]
}

var beforeTableName = set("table into references exists")

// checkCall lets through the few denied functions that are harmless with a constant argument.
func (g *guard) checkCall(ctx context.Context, conn *duck.Conn, name string, args tokens, depth int) error {
	arg := args.at(0)
	constant := len(arg.raw) >= 2 && arg.raw[0] == '\'' && args.at(1).text == ")"
	if constant && name == "current_setting" && readableSettings[arg.name()] {
		return nil
	}
	if !constant || name != "query" && name != "query_table" || depth == maxQueryDepth {
		return refusal("%.60s() is not allowed here", name)
	}
	inner, err := tokenize(ctx, conn, strings.ReplaceAll(arg.raw[1:len(arg.raw)-1], "''", "'"))
	if err != nil {
		return err
	}
	if name == "query_table" {
		return g.checkNames(ctx, conn, inner, depth+1)
	}
	_, err = g.checkTokens(ctx, conn, inner, depth+1)
	return err
}
