package foreign

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
)

// partFunction reads a part of the present plan, given its number.
const partFunction = "hybridduck_part"

// A Session lets one connection read the engines' tables. It serves one statement at a time.
type Session struct {
	conn      *duck.Conn
	databases []*Database
	bound     []*table
	parts     []duck.Table
}

// NewSession registers the table functions on conn, which must be in no transaction.
func NewSession(conn *duck.Conn, databases []*Database) (*Session, error) {
	s := &Session{conn: conn, databases: databases}
	return s, errors.Join(conn.Register(TableFunction, 3, s.bindTable), conn.Register(partFunction, 1, s.bindPart))
}

// Reset starts a statement.
func (s *Session) Reset() { s.bound, s.parts = nil, nil }

// Touched reports whether an engine's table has been bound since Reset.
func (s *Session) Touched() bool { return len(s.bound) > 0 }

// find returns the table that the arguments of TableFunction name, or nil.
func (s *Session) find(args []string) (*table, algebra.Site) {
	i := slices.IndexFunc(s.databases, func(d *Database) bool { return len(args) == 3 && d.Name == args[0] })
	if i < 0 {
		return nil, 0
	}
	return s.databases[i].table(args[1], args[2]), algebra.Site(i + 1)
}

// bindTable gives the plain scan, which leaves out only the columns that nothing reads.
func (s *Session) bindTable(_ context.Context, args []string) (duck.Table, error) {
	t, site := s.find(args)
	if t == nil {
		return duck.Table{}, duck.NewError(fmt.Sprintf("Catalog Error: Table with name %s does not exist", strings.Join(args, ".")))
	}
	s.bound = append(s.bound[:min(len(s.bound), 1)], t)
	out := duck.Table{Rows: t.database.Rows(t.Schema, t.Name)}
	for _, c := range t.Columns {
		out.Columns = append(out.Columns, duck.Column{Name: c.Name, Type: c.Type})
	}
	out.Scan = func(ctx context.Context, projected []int) (*duck.Relation, func(), error) {
		if _, err := t.statistics(ctx); err != nil {
			return nil, nil, err
		}
		q, scan := &algebra.Query{}, &algebra.Node{Op: algebra.OpScan, Source: t.source(site), Fields: projected}
		for _, field := range projected {
			scan.Cols = append(scan.Cols, q.NewColumn(scan.Source.Columns[field]))
		}
		dialect := t.database.Engine.Dialect(Query{Query: q, Table: func(*algebra.Source) *Table { return t.Table }})
		fetch, err := dialect.Compile(scan, scan.Cols, nil)
		if err != nil {
			return nil, nil, err
		}
		all := make([]int, len(projected))
		for i := range all {
			all[i] = i
		}
		return start(ctx, fetch, all)
	}
	return out, nil
}

// start runs a fetch for one scan, which stops it by calling done.
func start(ctx context.Context, fetch Fetch, projected []int) (r *duck.Relation, done func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	r = duck.NewRelation(duck.Options{Once: true})
	go fetch.Run(ctx, projected, r)
	return r, cancel, nil
}

func (s *Session) bindPart(_ context.Context, args []string) (duck.Table, error) {
	n, err := strconv.Atoi(args[0])
	if err != nil || n < 0 || n >= len(s.parts) {
		return duck.Table{}, duck.NewError("Binder Error: the plan has no such part")
	}
	return s.parts[n], nil
}

// addPart returns the FROM item that reads t.
func (s *Session) addPart(t duck.Table) string {
	s.parts = append(s.parts, t)
	return fmt.Sprintf("%s%s('%d')", algebra.Builtin, partFunction, len(s.parts)-1)
}

// Summary answers the queries by which clients ask for a table's statistics, which must have just been bound,
// from the engine's own. It returns "" for any other statement. Clients do not know that a table is an
// engine's, so the queries are told by their text, which the functions of package survey make at both ends.
func (s *Session) Summary(ctx context.Context, sql string) (string, error) {
	switch {
	case !s.Touched():
		return "", nil
	case sql == survey.TextSQL(s.bound[0].source(0)): // Even the first rows of a view can be costly.
		return "SELECT 0 WHERE false", nil
	case sql != survey.SummarySQL(s.bound[0].source(0)):
		return "", nil
	}
	stats, err := s.bound[0].statistics(ctx)
	if err != nil {
		return "", err
	}
	answer := fmt.Sprintf("SELECT %d::BIGINT", stats.rows())
	for _, column := range stats.summaryRow()[1:] {
		answer += ", " + duck.QuoteString(column.(string))
	}
	return answer, nil
}
