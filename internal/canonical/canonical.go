// Package canonical has DuckDB bind a query and print it again: names qualified, and views, macros and parameters expanded.
package canonical

import (
	"context"
	"database/sql/driver"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// renamed matches the names that a subquery gives to repeated columns.
var renamed = regexp.MustCompile(`_\d+$`)

// Bind returns a query's canonical SQL and the names of its columns. c must have its optimizer off,
// and be in no transaction that matters, since a failure aborts it.
func Bind(ctx context.Context, c *duck.Conn, b sqltext.Bound) (sql string, columns []string, err error) {
	query, args := b.SQL, b.Args
	if len(args) > 0 {
		// EXPLAIN (SQL) refuses a parameter. One whose type cannot be inferred makes DuckDB put off binding until
		// it has the values, which it then takes as constants.
		extra := "$" + strconv.Itoa(len(args)+1)
		if b.NamedParams() {
			extra = "$hybridduck_extra"
		}
		query = "SELECT * FROM (" + query + ") WHERE " + extra + " + " + extra + " = 0"
		args = append(slices.Clip(args), driver.NamedValue{Ordinal: len(args) + 1, Value: int32(0)})
	}
	var rows [][]driver.Value
	if len(args) == 0 && !b.Mentions(";") {
		rows, err = c.Ask(ctx, "EXPLAIN (SQL) "+query)
	} else {
		rows, err = Values(ctx, c, "EXPLAIN (SQL) "+query, args)
	}
	if err != nil {
		return "", nil, err
	}
	text, _ := rows[0][1].(string)
	form := sqltext.Lex(text)
	end := len(form.Tokens)
	if len(args) > 0 {
		end = form.Find(form.All(), "where")
	}
	sql, columns = withoutNULs(form, end), outputNames(form)
	if strings.Contains(sql, "\x00") {
		return "", nil, errors.New("a name holds a NUL byte")
	}
	if columns == nil || len(args) > 0 && slices.ContainsFunc(columns, renamed.MatchString) {
		columns, err = Names(ctx, c, b)
	}
	return sql, columns, err
}

// Values runs a small query with bound arguments.
func Values(ctx context.Context, c *duck.Conn, sql string, args []driver.NamedValue) ([][]driver.Value, error) {
	rel := duck.NewRelation(duck.Options{})
	if _, err := c.Run(ctx, sql, args, rel); err != nil {
		return nil, err
	}
	return rel.Values(ctx)
}

// Names gives a query's column names without running it.
func Names(ctx context.Context, c *duck.Conn, b sqltext.Bound) ([]string, error) {
	rows, err := Values(ctx, c, "DESCRIBE ("+b.SQL+")", b.Args)
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i], _ = row[0].(string)
	}
	return names, err
}

// outputNames reads the aliases of a canonical query's outermost select list, or gives nil if it has another shape.
func outputNames(form *sqltext.Statement) (names []string) {
	start := form.Find(form.All(), "select")
	if start == len(form.Tokens) || start > 0 && !form.At(0).Is("with") {
		return nil
	}
	rest := form.Rest(start + 1)
	for _, item := range form.List(sqltext.Span{From: rest.From, To: form.Find(rest, "from")}) {
		alias := form.At(item.To - 1)
		if !form.At(item.To - 2).Is("as") {
			return nil
		}
		if alias.Kind == sqltext.Word {
			alias.Value = form.SQL[alias.Start:alias.End]
		}
		names = append(names, alias.Value)
	}
	return names
}

// String spells a string in SQL. DuckDB would take a NUL in the text for the end of the statement.
func String(s string) string {
	if !strings.Contains(s, "\x00") {
		return duck.QuoteString(s)
	}
	return `"system".main.concat(` + strings.ReplaceAll(duck.QuoteString(s), "\x00", `', "system".main.chr(0), '`) + ")"
}

// withoutNULs gives the text before token end, with its strings respelled if they hold a NUL.
func withoutNULs(form *sqltext.Statement, end int) string {
	var out strings.Builder
	at := 0
	for _, t := range form.Tokens[:end] {
		if t.Kind == sqltext.String && strings.Contains(t.Value, "\x00") {
			out.WriteString(form.SQL[at:t.Start])
			out.WriteString(String(t.Value))
			at = t.End
		}
	}
	out.WriteString(form.SQL[at:form.At(end-1).End])
	return out.String()
}
