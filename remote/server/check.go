package server

import (
	"context"
	"fmt"
	"strings"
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
	v, in := verdict{class: plainKinds[s.first]}, g.inspect(ctx, conn)
	if v.class == 0 || s.suspicious || strings.Contains(strings.TrimRight(sql, "; \t\r\n"), ";") {
		tokens, err := tokenize(ctx, conn, sql)
		if err != nil {
			return v, err
		}
		if v.class, err = in.statement(tokens); err != nil {
			return v, err
		}
		if err := g.folders.check(in.paths); err != nil {
			return v, err
		}
	}
	// A reader binds the files that it finds, and can keep rejected rows in temporary tables.
	v.marks = v.class == classDDL || s.pivots || s.seeds || len(in.paths) > 0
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

// statement checks a whole statement, or the text of a call of query.
func (in *inspection) statement(ts tokens) (class, error) {
	for _, t := range ts {
		if t.text == ";" {
			return 0, refusal("a step must be one statement")
		}
	}
	c, body, object, err := classify(ts)
	if err != nil {
		return 0, err
	}
	if err := in.declarations(c, body, object); err != nil {
		return 0, err
	}
	if ts.at(0).text == "drop" && in.fence == nil { // Dropping a denied view is the way to be rid of it.
		return c, nil
	}
	return c, in.names(ts)
}

// classify allows kinds of statement by list. It returns what follows EXPLAIN, and the kind of object of DDL.
func classify(ts tokens) (c class, body tokens, object string, err error) {
	if ts.at(0).text == "explain" {
		ts = explained(ts[1:])
	}
	for ts.at(0).text == "(" {
		ts = ts[1:]
	}
	first, second := ts.at(0).text, ts.at(1).text
	switch first {
	case "create", "drop", "alter":
		at := 1
		for objectModifiers[ts.at(at).text] {
			at++
		}
		if object = ts.at(at).text; objectKinds[object] {
			return classDDL, ts, object, nil
		}
		first += " " + object
	case "pragma":
		if allowedPragmas[second] {
			return classRead, ts, "", nil
		}
		first += " " + second
	case "show", "describe", "desc":
		return classRead, ts, "", nil
	case "update":
		if second == "extensions" && (len(ts) == 2 || ts[2].text == "(") {
			first += " extensions"
		}
	case "":
		return 0, nil, "", duck.NewError("Parser Error: the statement is empty")
	}
	if c := plainKinds[first]; c != 0 {
		return c, ts, "", nil
	}
	return 0, nil, "", refusal("%.60s is not allowed", strings.ToUpper(first))
}

// declarations refuses a statement that would change what the other checks take a name to mean.
func (in *inspection) declarations(c class, body tokens, object string) error {
	declared := true // up to a macro's parameters
	for _, t := range body {
		switch declared = declared && t.text != "("; {
		case declared && t.name == listFunction && (object == "macro" || object == "function") && (in.fence != nil || in.folders.open()):
			return refusal("a macro cannot be named %s", listFunction)
		case in.fence == nil:
		case c == classDDL && isListing(t.name):
			return refusal("a token for some databases cannot use %s in DDL", t.name)
		case in.fence.others[t.name] && (object == "schema" || body[0].text == "checkpoint"):
			return errOutside(t.name)
		}
	}
	return nil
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
