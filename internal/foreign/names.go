package foreign

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/rewrite"
)

// catalog implements rewrite.Catalog.
type catalog struct{ *Plan }

func (c catalog) Table(path []string) *algebra.Source {
	if len(path) < 2 { // a CTE
		return nil
	}
	sources, err := survey.Tables(c.ctx, c.side, [][]string{path})
	if err != nil {
		return nil // The parser declines the query.
	}
	return sources[0]
}

func (c catalog) Remote(function string, args []string) *algebra.Source {
	if t, site := c.session.find(args); function == TableFunction && t != nil {
		source := t.source(site)
		c.tables[source] = t
		return source
	}
	if function != duck.InputFunction {
		return nil
	}
	n, err := strconv.Atoi(args[0])
	input := c.inputs[n]
	if err != nil || input == nil {
		return nil
	}
	columns, _ := input.Columns(c.ctx) // DuckDB has just bound them.
	rows, _ := input.Cardinality()
	source := &algebra.Source{SQL: fmt.Sprintf("%s%s(%d)", algebra.Builtin, function, n), Rows: float64(rows), Table: !input.Once()}
	for i, column := range columns {
		source.Columns = append(source.Columns, algebra.Column{Name: "c" + strconv.Itoa(i), Type: column.Type})
	}
	return source
}

func (catalog) Function(name string) (rewrite.Function, error) {
	builtins, err := survey.Builtins()
	f := builtins[name]
	f.Exports = true
	return f, err
}

// Fold reads the clock of the statement's own transaction.
func (c catalog) Fold(call string) (value, typ string, err error) {
	rows, err := c.session.conn.Values(c.ctx, fmt.Sprintf("SELECT %s::VARCHAR, system.main.typeof(%[1]s), system.main.current_setting('Calendar')", call))
	if err != nil {
		return "", "", err
	}
	if rows[0][2] != "gregorian" {
		return "", "", fmt.Errorf("the time has no portable text in the calendar %v", rows[0][2])
	}
	return fmt.Sprint(rows[0][0]), fmt.Sprint(rows[0][1]), nil
}

// foldable reports whether DuckDB can evaluate e on its own.
func foldable(e *algebra.Expr) bool {
	switch {
	case e.Kind == algebra.KindColumn, e.Kind == algebra.KindAggregate, e.Kind == algebra.KindWindow, e.Kind == algebra.KindOther,
		e.Kind == algebra.KindCollate, e.Own&(algebra.Volatile|algebra.Pinned) != 0, e.Kind == algebra.KindCall && e.Name == "unnest":
		return false
	}
	return !slices.ContainsFunc(e.Args, func(a *algebra.Expr) bool { return !foldable(a) })
}

// foldConstants evaluates the query's constants together, which is quicker than one by one.
func (p *Plan) foldConstants() {
	var texts []string
	p.query.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpValues {
			return
		}
		for _, e := range n.Expressions() {
			e.Replace(func(e *algebra.Expr) *algebra.Expr {
				if !foldable(e) {
					return nil
				}
				texts = append(texts, e.SQL(nil))
				return e
			})
		}
	})
	slices.Sort(texts)
	for some := range slices.Chunk(slices.Compact(texts), 500) {
		p.evaluate(some)
	}
}

func (p *Plan) evaluate(texts []string) {
	rows, err := query(p.ctx, p.side, "SELECT "+strings.Join(texts, ", "))
	if err != nil {
		return
	}
	for i, text := range texts {
		p.constants[text] = &Constant{rows.Values[0][i], rows.Columns[i].Type}
	}
}

func (p *Plan) constant(e *algebra.Expr) (Constant, bool) {
	if !foldable(e) {
		return Constant{}, false
	}
	text := e.SQL(nil)
	if _, tried := p.constants[text]; !tried {
		p.constants[text] = nil
		p.evaluate([]string{text})
	}
	if c := p.constants[text]; c != nil {
		return *c, true
	}
	return Constant{}, false
}
