package foreign

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/internal/survey"
	"github.com/hybridduck/hybridduck/rewrite"
	"github.com/hybridduck/hybridduck/sites"
)

// ErrDeclined means that a query has to go by the plain scan. Nothing has happened to its transaction.
var ErrDeclined = errors.New("the planner declines the query")

// maxSearches bounds the plans tried for one query. The last sends the engines nothing.
const maxSearches = 4

// A Plan is a query on its way to being shared between DuckDB and the engines.
type Plan struct {
	ctx     context.Context
	session *Session
	side    *duck.Conn
	inputs  map[int]*duck.Relation

	query     *algebra.Query
	names     []string
	tables    map[*algebra.Source]*table
	dialects  map[algebra.Site]Dialect
	constants map[string]*Constant // nil for one that fails
	stats     map[*algebra.Node]cost.ScanStats
}

// Plan binds a query on side, where a failure harms nothing. That connection has the statement's
// settings and inputs, and is in use until the plan has been started.
func (s *Session) Plan(ctx context.Context, side *duck.Conn, b sqltext.Bound, inputs map[int]*duck.Relation) (*Plan, error) {
	p := &Plan{ctx: ctx, session: s, side: side, inputs: inputs,
		tables: map[*algebra.Source]*table{}, dialects: map[algebra.Site]Dialect{}, constants: map[string]*Constant{}}
	if err := p.parse(b); err != nil || len(p.tables) == 0 {
		return nil, p.decline(err)
	}
	summaries := map[*algebra.Source]*survey.Summary{}
	for source, t := range p.tables {
		stats, err := t.statistics(ctx)
		if err != nil {
			return nil, err
		}
		source.Rows, summaries[source] = float64(stats.rows()), survey.ParseSummary(source, [][]driver.Value{stats.summaryRow()})
		p.dialects[source.Site] = t.database.Engine.Dialect(Query{p.query, p.tableAt(source.Site), p.constant})
	}
	// A failure would abort the statement's transaction, so there is no second try.
	p.query.Careful = true
	p.query.Walk(func(n *algebra.Node) { splitAverages(p.query, n) })
	rewrite.Normalize(p.query)
	rewrite.Thin(p.query)
	var err error
	if p.stats, err = survey.NewProber().Measure(ctx, side, p.query, summaries, nil); err != nil {
		return nil, p.decline(err)
	}
	p.foldConstants()
	p.query.Walk(func(n *algebra.Node) {
		for _, d := range p.dialects {
			d.Can(n) // It learns the types of n's columns.
		}
	})
	return p, nil
}

func (p *Plan) decline(cause error) error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return errors.Join(ErrDeclined, cause)
}

func (p *Plan) parse(b sqltext.Bound) (err error) {
	optimizer := func(on bool) error {
		_, err := p.side.Run(context.WithoutCancel(p.ctx), "SET SESSION enable_optimizer = "+strconv.FormatBool(on), nil, nil)
		return err
	}
	if err := optimizer(false); err != nil {
		return err
	}
	var sql string
	sql, p.names, err = canonical.Bind(p.ctx, p.side, b)
	if err := errors.Join(err, optimizer(true)); err != nil {
		return err
	}
	rows, err := p.side.Values(p.ctx, rewrite.SyntaxSQL(sql))
	if err != nil {
		return err
	}
	if p.query, err = rewrite.Parse(fmt.Sprint(rows[0][0]), catalog{p}); err != nil {
		return err
	}
	if rows, err = p.side.Values(p.ctx, "SELECT system.main.current_setting('default_collation') <> ''"); err == nil {
		p.query.Collated = rows[0][0] == true
	}
	return err
}

func (p *Plan) tableAt(site algebra.Site) func(*algebra.Source) *Table {
	return func(s *algebra.Source) *Table {
		if s.Site != site {
			return nil
		}
		return p.tables[s].Table
	}
}

// Start chooses where each operator runs, computes what the engines are to be sent, and returns the SQL that
// gives the result on the session's connection. The engines start as that SQL first reads from them.
func (p *Plan) Start() (string, error) {
	roots := []*algebra.Node{p.arrange(false)}
	if hoisted := p.arrange(true); !sameShape(roots[0], hoisted) {
		roots = append(roots, hoisted)
	}
	observed := map[uint64]float64{}
	options := sites.Options{Model: timeModel{databases: p.session.databases}}
	for attempt := 1; attempt <= maxSearches; attempt++ {
		// Rows that an engine turns out not to take have been computed for nothing, and will be again.
		send := attempt < maxSearches && rewrite.Rerunnable(p.query)
		options.Able = func(site algebra.Site, n *algebra.Node) bool {
			return (send || n.Op != algebra.OpTransfer) && p.able(site, n)
		}
		options.Estimator = cost.NewEstimator(p.stats, func(key uint64) (float64, bool) {
			rows, ok := observed[key]
			return rows, ok
		})
		tree, err := p.search(roots, options)
		if err != nil {
			return "", p.decline(err)
		}
		tree.Query.Walk(p.groupBeforeFetching)
		if p.repeatsUnstable(tree.Query) {
			options.FixedOrder = true
			continue
		}
		sql, err := newCutter(p, tree.Query, observed).result()
		if !errors.Is(err, ErrTooLarge) {
			return sql, err
		}
	}
	return "", p.decline(ErrTooLarge)
}

func (p *Plan) search(roots []*algebra.Node, options sites.Options) (best *sites.Tree, err error) {
	for _, p.query.Root = range roots {
		var tree *sites.Tree
		if tree, err = sites.Search(p.query, options); err == nil && (best == nil || tree.Seconds < best.Seconds) {
			best = tree
		}
	}
	if best == nil {
		return nil, err
	}
	return best, nil
}

// groupBeforeFetching moves an aggregate into the engine that gives its input. Without statistics the search takes
// every row for a group of its own, but there cannot be more than that, and are usually far fewer.
func (p *Plan) groupBeforeFetching(n *algebra.Node) {
	if n.Op != algebra.OpAggregate || n.Site != algebra.Client || n.In[0].Op != algebra.OpTransfer {
		return
	}
	if in := n.In[0].In[0]; p.able(in.Site, n) {
		moved := n.With(in)
		moved.Site = in.Site
		*n = algebra.Node{Op: algebra.OpTransfer, In: []*algebra.Node{moved}, Cols: n.Cols, Rows: n.Rows}
	}
}

func (p *Plan) able(site algebra.Site, n *algebra.Node) bool {
	switch n.Op {
	case algebra.OpTransfer:
		if n.Rows > float64(p.session.databases[site-1].Engine.Costs().MostSent) || sorted(n.In[0]) {
			return false
		}
	case algebra.OpShared:
		if p.unstable(n.Shared.Body) || sorted(n.Shared.Body) {
			return false
		}
	}
	return p.dialects[site].Can(n)
}

// sorted reports whether a reader of n may rely on the order of its rows, which an engine would lose.
func sorted(n *algebra.Node) bool {
	switch {
	case n.Op == algebra.OpShared:
		return sorted(n.Shared.Body)
	case n.Op == algebra.OpAggregate || len(n.In) != 1:
		return false
	}
	return n.Op == algebra.OpSort || sorted(n.In[0])
}

// unstable reports whether an engine, which computes a shared subquery for each reader, might get other rows each time.
func (p *Plan) unstable(body *algebra.Node) (found bool) {
	(&algebra.Query{Root: body}).Walk(func(n *algebra.Node) {
		sumsFloats := n.Op == algebra.OpAggregate && slices.ContainsFunc(n.Aggregates(), func(e *algebra.Expr) bool {
			return (e.Name == "sum" || e.Name == "avg") && !p.query.Plain(e)
		})
		found = found || n.Site != algebra.Client && (n.Op == algebra.OpLimit || n.Op == algebra.OpDistinct || sumsFloats)
	})
	return found
}

func (p *Plan) repeatsUnstable(q *algebra.Query) bool {
	order, readers := q.SharedQueries()
	return slices.ContainsFunc(order, func(s *algebra.Shared) bool {
		return len(readers[s]) > 1 && s.Body.Site != algebra.Client && p.unstable(s.Body)
	})
}

// timeModel takes an engine to compute as fast as DuckDB, so that the transfers decide.
type timeModel struct {
	cost.Time
	databases []*Database
}

func (timeModel) Latency(algebra.Site) float64 { return 0 }

func (m timeModel) Transfer(from, to algebra.Site, v cost.Volume) float64 {
	costs := m.databases[max(from, to)-1].Engine.Costs()
	if from == algebra.Client {
		return v.Values * costs.Sent
	}
	return costs.Query + v.Values*costs.Fetched
}
