package console

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A Statement is one statement of a script, without the comments around it or its semicolon.
type Statement struct {
	SQL    string
	Offset int // in bytes
	Line   int // from 1
}

// Statements cuts a script into statements, and keeps their places.
func Statements(script string) (all []Statement) {
	last := Statement{Line: 1}
	for tokens := sqltext.Tokenize(script); len(tokens) > 0; {
		n := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is(";") })
		if n < 0 {
			n = len(tokens)
		}
		if start := tokens[0].Start; n > 0 {
			last = Statement{script[start:tokens[n-1].End], start, last.Line + strings.Count(script[last.Offset:start], "\n")}
			all = append(all, last)
		}
		tokens = tokens[min(n+1, len(tokens)):]
	}
	return all
}

func isQuery(s *sqltext.Statement) bool {
	switch s.Verb {
	case "select", "from", "values", "table", "pivot", "unpivot", "pivot_wider", "pivot_longer":
		return true
	}
	return s.At(s.VerbAt).Is("(")
}

// sideEffects are the functions by which a query changes something.
var sideEffects = []string{
	"nextval", "setval", "setseed", "write_log", "checkpoint", "force_checkpoint", "dbgen", "dsdgen", "json_execute_serialized_sql",
	"enable_logging", "disable_logging", "truncate_duckdb_logs", "enable_profiling", "disable_profiling",
}

// OnlyReads reports whether a statement is a query whose own text asks for no change.
func OnlyReads(sql string) bool {
	s := sqltext.Parse(sql)
	for i, t := range s.Tokens {
		call := s.At(i+1).Is("(") && slices.Contains(sideEffects, sqltext.Fold(t.Value))
		inCTE := s.At(i-1).Is("(") && s.At(i-2).Is("as", "materialized") && t.Is("insert", "update", "delete", "merge", "copy", "truncate")
		if call || inCTE {
			return false
		}
	}
	return isQuery(s) && !slices.ContainsFunc(s.Refs, func(r sqltext.Ref) bool { return r.Use == sqltext.Writes || r.Use == sqltext.Creates })
}
