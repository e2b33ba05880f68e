package conn

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/rewrite"
)

// Rows assumed of a source that gives no estimate. A view is taken to be large, so that it is not fetched lightly.
const (
	viewRows     = 1e6
	functionRows = 1e3
)

// A planCatalog resolves the names in one statement's canonical SQL. It implements rewrite.Catalog.
type planCatalog struct {
	run    *run
	local  map[string]*algebra.Source // by folded, qualified name
	remote map[*algebra.Source]*remoteTable
}

func newPlanCatalog(r *run) *planCatalog {
	return &planCatalog{run: r, local: map[string]*algebra.Source{}, remote: map[*algebra.Source]*remoteTable{}}
}

func syntaxOf(ctx context.Context, c *duck.Conn, sql string) (string, error) {
	rows, err := c.Ask(ctx, rewrite.SyntaxSQL(sql))
	if err != nil {
		return "", err
	}
	return text(rows[0][0]), nil
}

func (c *planCatalog) parse(sql string) (*algebra.Query, error) {
	r := c.run
	parsed := r.pool.planner.get().parsed
	syntax, known := parsed.Get(sql)
	var syntaxErr error
	var parsing sync.WaitGroup
	if !known {
		parsing.Go(func() {
			syntaxErr = r.pool.side(func(conn *duck.Conn) (err error) {
				if syntax, err = syntaxOf(r.ctx, conn, sql); err == nil && len(sql)+len(syntax) <= maxParsedBytes {
					parsed.Add(sql, syntax)
				}
				return err
			})
		})
	}
	err := c.describeTables(sql)
	parsing.Wait()
	if err = errors.Join(err, syntaxErr); err != nil {
		return nil, r.decline(err)
	}
	query, err := rewrite.Parse(syntax, c)
	if err != nil {
		return nil, r.decline(err)
	}
	query.Collated = r.settings.shared["default_collation"] != ""
	return query, nil
}

// describeTables looks up the client's tables, which canonical SQL writes as database.schema.name AS alias.
func (c *planCatalog) describeTables(sql string) error {
	var paths [][]string
	form := sqltext.Lex(sql)
	for i := range form.Tokens {
		if !form.At(i+1).Is(".") || !form.At(i+3).Is(".") || !form.At(i+5).Is("as") {
			continue
		}
		path, _ := form.NameAt(i)
		if key := sqltext.Fold(rewrite.QualifiedName(path)); len(path) == 3 && c.local[key] == nil {
			c.local[key], paths = &algebra.Source{}, append(paths, path)
		}
	}
	sources, err := survey.Tables(c.run.ctx, c.run.local(), paths)
	for _, s := range sources {
		c.local[sqltext.Fold(s.SQL)] = s
		c.run.pool.planner.get().summaries.local(c.run.ctx, c.run.pool, s) // The parser is still busy.
	}
	return err
}

func (c *planCatalog) Table(path []string) *algebra.Source {
	return c.local[sqltext.Fold(rewrite.QualifiedName(path))]
}

func (c *planCatalog) Remote(function string, args []string) *algebra.Source {
	t, ok := c.run.table(function, args)
	if !ok {
		return nil
	}
	source := t.source()
	c.remote[source] = t
	return source
}

func (t *remoteTable) source() *algebra.Source {
	s := &algebra.Source{Site: siteID(t.site), SQL: t.Qualified(), Label: t.Database + "." + t.Name, Table: !t.View, Rows: float64(t.Rows)}
	if t.View {
		s.Rows = viewRows
	}
	for _, c := range t.Columns {
		s.Columns = append(s.Columns, algebra.Column{Name: c.Name, Type: c.Type, Collation: survey.Collation(c.Collation)})
	}
	return s
}

func (c *planCatalog) Function(name string) (f rewrite.Function, err error) {
	r := c.run
	if r.isUDF(name) {
		return rewrite.Function{Volatile: true}, nil
	}
	builtins, err := survey.Builtins()
	if f, ok := builtins[name]; ok || err != nil {
		return f, err
	}
	known := &r.pool.planner.functions
	if f, ok := known.Load(name); ok {
		return f.(rewrite.Function), nil
	}
	err = r.pool.side(func(conn *duck.Conn) (err error) {
		if f, err = survey.ExtensionFunction(r.ctx, conn, name); err == nil {
			known.Store(name, f)
		}
		return err
	})
	return f, err
}

func (c *planCatalog) Fold(call string) (value, typ string, err error) {
	rows, err := c.run.local().Ask(c.run.ctx, fmt.Sprintf("SELECT %s::VARCHAR, system.main.typeof(%[1]s)", call))
	if err != nil {
		return "", "", err
	}
	if calendar := c.run.settings.shared["Calendar"]; calendar != "" && calendar != "gregorian" {
		return "", "", errors.New("the time has no portable text in this calendar")
	}
	return text(rows[0][0]), text(rows[0][1]), nil
}

// summaries returns what is known of the query's tables, and fills in the rows of its table functions.
func (c *planCatalog) summaries(q *algebra.Query) (map[*algebra.Source]*survey.Summary, error) {
	r, known := c.run, c.run.pool.planner.summaries
	found := map[*algebra.Source]*survey.Summary{}
	q.Walk(func(n *algebra.Node) {
		s := n.Source
		if _, seen := found[s]; seen || s == nil {
			return
		}
		switch t := c.remote[s]; {
		case t != nil:
			found[s] = known.await(r.ctx, known.request(r, t))
		case s.Table:
			found[s] = known.local(r.ctx, r.pool, s)
		case s.Rows == 0:
			found[s], s.Rows = nil, c.functionRows(s)
		}
	})
	return found, r.ctx.Err()
}

func (c *planCatalog) functionRows(s *algebra.Source) (rows float64) {
	// Binding any other function again might repeat its work.
	if s.Site == algebra.Anywhere || s.File() {
		_ = c.run.side(true, func(conn *duck.Conn) error { // Without an estimate the guess below serves.
			plan, err := conn.Ask(c.run.ctx, survey.Explain+"FROM "+s.SQL)
			if err == nil {
				rows, _ = survey.EstimatedRows(text(plan[0][1]))
			}
			return err
		})
	}
	if rows == 0 {
		return functionRows
	}
	return rows
}
