package conn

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

// A read is a query as DuckDB's binder leaves it: names qualified, views, macros and parameters expanded.
type read struct {
	SQL     string
	Columns []string
	Tables  []*remoteTable
}

// canonical binds a query without optimising it. Whatever goes wrong, the query is declined and the user's
// transaction is unharmed: if the fault is the query's, the plain scan reports it.
func (r *run) canonical(b sqltext.Bound) (*read, error) {
	if b.Mentions("pivot", "pivot_wider") {
		if count, _ := r.local().Split(b.SQL); count > 1 {
			return nil, declined("the columns of a PIVOT depend on its data")
		}
	}
	r.bound = nil
	q := &read{}
	err := r.unoptimized(func(c *duck.Conn) error { return q.bind(r.ctx, c, b) })
	q.Tables = r.bound
	if _, refused := errors.AsType[declinedError](err); err == nil || refused || isStale(err) || r.ctx.Err() != nil {
		return q, err
	}
	reason, _, _ := strings.Cut(err.Error(), "\n")
	return nil, declined(reason)
}

// unoptimized lends f a connection that binds names as the user's does, with the optimizer off.
func (r *run) unoptimized(f func(*duck.Conn) error) error {
	if r.inTransaction() || r.ownTx {
		return r.impersonate(f)
	}
	if !r.settings.optimizer {
		return f(r.local())
	}
	if err := setOptimizer(r.ctx, r.local(), false); err != nil {
		return err
	}
	return errors.Join(f(r.local()), setOptimizer(r.ctx, r.local(), true))
}

// impersonate lends f a side connection with the user's search path, variables and (empty) temporary tables.
func (r *run) impersonate(f func(*duck.Conn) error) error {
	if tx := r.conn.tx; tx != nil && (tx.changedCatalog || len(tx.mirrored) > 0) {
		return declined("the transaction has changed a catalog")
	}
	if r.conn.state.tempMacros {
		return declined("a transaction is open on a connection with temporary macros")
	}
	names, err := r.localNames()
	if err != nil {
		return err
	}
	var setUp, cleanUp []string
	if r.settings.rawPath != "" {
		setUp, cleanUp = append(setUp, "SET search_path = "+duck.QuoteString(r.settings.rawPath)), append(cleanUp, "RESET search_path")
	}
	var values []*duck.Relation
	for name := range r.conn.state.variables {
		value := duck.NewRelation(duck.Options{})
		if _, err := r.local().Run(r.ctx, "SELECT getvariable("+duck.QuoteString(name)+")", nil, value); err != nil {
			return err
		}
		setUp = append(setUp, "SET VARIABLE "+duck.QuoteName(name)+" = (FROM "+inputCall(len(values))+")")
		cleanUp, values = append(cleanUp, "RESET VARIABLE "+duck.QuoteName(name)), append(values, value)
	}
	if len(names.temporary) > 0 {
		setUp, cleanUp = append(append(setUp, "BEGIN"), names.temporary...), append([]string{"ROLLBACK"}, cleanUp...)
	}
	return r.side(false, func(c *duck.Conn) error {
		defer func() {
			for _, statement := range cleanUp {
				_, _ = c.Run(context.WithoutCancel(r.ctx), statement, nil, nil) // It fails only if there is nothing to undo.
			}
		}()
		for n, value := range values {
			c.SetInput(n, value)
		}
		for _, statement := range setUp {
			if _, err := c.Run(r.ctx, statement, nil, nil); err != nil {
				return err
			}
		}
		r.bound = nil // Making a temporary view binds its tables.
		return f(c)
	})
}

// renamed matches the names that a subquery gives to repeated columns.
var renamed = regexp.MustCompile(`_\d+$`)

func (q *read) bind(ctx context.Context, c *duck.Conn, b sqltext.Bound) error {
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
	rows, err := values(ctx, c, "EXPLAIN (SQL) "+query, args)
	if err != nil {
		return err
	}
	form := sqltext.Lex(text(rows[0][1]))
	end := len(form.Tokens)
	if len(args) > 0 {
		end = form.Find(form.All(), "where")
	}
	q.SQL, q.Columns = withoutNULs(form, end), outputNames(form)
	if strings.Contains(q.SQL, "\x00") {
		return declined("a name holds a NUL byte")
	}
	if q.Columns == nil || len(args) > 0 && slices.ContainsFunc(q.Columns, renamed.MatchString) {
		q.Columns, err = describeNames(ctx, c, b)
	}
	return err
}

func values(ctx context.Context, c *duck.Conn, sql string, args []driver.NamedValue) ([][]driver.Value, error) {
	rel := duck.NewRelation(duck.Options{})
	if _, err := c.Run(ctx, sql, args, rel); err != nil {
		return nil, err
	}
	return rel.Values(ctx)
}

// describeNames gives a query's column names without running it.
func describeNames(ctx context.Context, c *duck.Conn, b sqltext.Bound) ([]string, error) {
	rows, err := values(ctx, c, "DESCRIBE ("+b.SQL+")", b.Args)
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = text(row[0])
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

// stringConstant spells a string in SQL. DuckDB would take a NUL in the text for the end of the statement.
func stringConstant(s string) string {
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
			out.WriteString(stringConstant(t.Value))
			at = t.End
		}
	}
	out.WriteString(form.SQL[at:form.At(end-1).End])
	return out.String()
}
