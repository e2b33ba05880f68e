package conn

import (
	"cmp"
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A preparedText is a statement that SQL's PREPARE has named.
type preparedText struct {
	*sqltext.Statement
	hybrid bool // it touched a site, so EXECUTE routes its text
}

// prepareText runs PREPARE name AS statement.
func (r *run) prepareText(req request) (result, error) {
	name := sqltext.Fold(req.At(1).Value)
	inner := sqltext.Parse(req.Text(req.Rest(req.Find(req.All(), "as") + 1)))
	if err := r.syntaxFirst(req.SQL, nil); err != nil {
		return result{}, err
	}
	if err := r.guardMirror(inner); err != nil {
		return result{}, err
	}
	all, err := r.siteObjects(inner)
	if err != nil {
		return result{}, err
	}
	if all.any(func(o object) bool { return o.site != nil && (o.written() || o.found && o.siteOnly()) }) || all.remote() && inner.Mentions("rowid") {
		// The mirror cannot check it, but DuckDB must know the name.
		req = request{Statement: sqltext.Parse("PREPARE " + duck.QuoteName(name) + " AS SELECT 1"), wantRows: req.wantRows}
	}
	res, err := r.runLocal(req)
	if state := &r.conn.state; err == nil {
		if state.prepared == nil {
			state.prepared = map[string]preparedText{}
		}
		state.prepared[name] = preparedText{inner, all.remote() || len(r.touched) > 0}
	}
	return res, err
}

// executeText runs EXECUTE name(arguments).
func (r *run) executeText(req request) (result, error) {
	p := r.conn.state.prepared[sqltext.Fold(req.At(1).Value)]
	if !p.hybrid {
		if p.Statement != nil {
			r.noteState(p.Statement)
			defer r.noteChanges(p.Statement)
		}
		return r.runLocal(req)
	}
	r.leaveLocal()
	call, err := req.Bind(req.args)
	if err := r.syntaxFirst(req.SQL, err); err != nil {
		return result{}, err
	}
	expressions, err := executeArguments(call, p.Params)
	if err != nil {
		return result{}, err
	}
	b := sqltext.Bound{Statement: p.Statement}
	var edits []sqltext.Edit
	spelled := map[string]string{}
	for i, name := range p.Params {
		// A site takes no arguments with a PIVOT, which may be several statements.
		value, constant, err := r.argument(call, expressions[i], p.Mentions("pivot", "pivot_wider"))
		if err != nil {
			return result{}, err
		}
		b.Args, spelled[sqltext.Fold(name)] = append(b.Args, driver.NamedValue{Ordinal: i + 1, Value: value}), constant
	}
	for i, t := range p.Tokens {
		if constant := spelled[sqltext.Fold(t.Value)]; t.Kind == sqltext.Param && constant != "" {
			edits = append(edits, sqltext.Edit{Span: span(i, i+1), Text: constant})
		}
	}
	b = b.Replace(edits...)
	return r.dispatch(request{Statement: b.Statement, args: b.Args, wantRows: req.wantRows})
}

// executeArguments matches the arguments of EXECUTE to a statement's parameters.
func executeArguments(call sqltext.Bound, params []string) ([]sqltext.Span, error) {
	given := map[string]sqltext.Span{}
	if call.At(2).Is("(") {
		for i, item := range call.List(call.Inside(2)) {
			name := strconv.Itoa(i + 1)
			if call.At(item.From + 1).Is(":=") {
				name, item.From = sqltext.Fold(call.At(item.From).Value), item.From+2
			} else if call.At(item.From+1).Is("=") && call.At(item.From+2).Is(">") {
				name, item.From = sqltext.Fold(call.At(item.From).Value), item.From+3
			}
			given[name] = item
		}
	}
	expressions := make([]sqltext.Span, len(params))
	for i, name := range params {
		expressions[i] = given[sqltext.Fold(name)]
	}
	if len(given) != len(params) || slices.ContainsFunc(expressions, sqltext.Span.Empty) {
		return nil, duck.NewError(fmt.Sprintf("Invalid Input Error: the statement's parameters are (%s), and EXECUTE gives %d arguments that do not match them",
			strings.Join(params, ", "), len(given)))
	}
	return expressions, nil
}

// argument evaluates an argument of EXECUTE. It gives a value that duckdb-go binds with the same type, or else a constant in SQL.
func (r *run) argument(call sqltext.Bound, expression sqltext.Span, spell bool) (value driver.Value, constant string, err error) {
	if t := call.At(expression.From); t.Kind == sqltext.Param && expression.To == expression.From+1 {
		return call.Compose(expression).Args[0].Value, "", nil
	}
	query := call.Compose(sqltext.SQL("SELECT"), expression)
	rel := duck.NewRelation(duck.Options{})
	if _, err := r.local().Run(r.ctx, query.SQL, query.Args, rel); err != nil {
		return nil, "", err
	}
	columns, err := rel.Columns(r.ctx)
	if err != nil {
		return nil, "", err
	}
	if rows, err := rel.Values(r.ctx); err == nil && len(rows) == 1 && !spell {
		switch value = rows[0][0]; value.(type) {
		case bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64, duckdb.Interval:
			if columns[0].Type != "JSON" && columns[0].Type != "VARIANT" {
				return value, "", nil
			}
		case nil, string:
			if columns[0].Type == "VARCHAR" && value != nil || columns[0].Type == `"NULL"` {
				return value, "", nil
			}
		}
	}
	n := r.newInput()
	r.local().SetInput(n, rel)
	rows, err := r.local().Values(r.ctx, "SELECT CAST(c0 AS VARCHAR) FROM "+inputCall(n))
	if err != nil || len(rows) != 1 {
		return nil, "", cmp.Or(err, error(duck.NewError("Binder Error: an argument of EXECUTE must be one value")))
	}
	return nil, typedConstant(rows[0][0], columns[0].Type), nil
}

// typedConstant spells a value, given as text or NULL, in SQL.
func typedConstant(value driver.Value, sqlType string) string {
	if value == nil {
		return "CAST(NULL AS " + sqlType + ")"
	}
	return "CAST(" + canonical.String(text(value)) + " AS " + sqlType + ")"
}
