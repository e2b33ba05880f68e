package conn

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// A delivery says how the rows of a source will be used.
type delivery struct {
	last       bool                     // nothing else will be delivered
	once       bool                     // the rows are scanned once, so they can stream
	written    bool                     // they are what the statement writes, so share_local does not hold them back
	collations bool                     // the columns are compared or stored, so their collations matter
	wanted     func(column string) bool // if set, only these columns are needed
}

// An input is a delivered source.
type input struct {
	n          int
	names      []string
	collations []string // nil, or one for each column
}

func inputCall(n int) string { return fmt.Sprintf("%s(%d)", duck.InputFunction, n) }

// query reads the input under the source's column names.
func (in input) query() string {
	items := make([]string, len(in.names))
	for i, name := range in.names {
		items[i] = fmt.Sprint("c", i)
		if i < len(in.collations) {
			items[i] += mirror.Collate(in.collations[i])
		}
		items[i] += " AS " + duck.QuoteName(name)
	}
	return "SELECT " + strings.Join(items, ", ") + " FROM " + inputCall(in.n)
}

// deliver runs a query and makes its rows, in order, an input on a site, or on the client if to is nil.
// It returns errStay if the client would only be reading its own rows.
func (r *run) deliver(b sqltext.Bound, to *site, d delivery) (in input, err error) {
	all, err := r.resolve(b.Statement)
	if err != nil {
		return in, err
	}
	if to != nil && !r.shareLocal && !d.written && all.any(func(o object) bool { return o.site == nil && !o.state && o.Kind != sqltext.Type }) {
		return in, duck.NewError("Permission Error: share_local is off, and the statement needs local rows on site " + to.String() +
			" that it does not write there: " + b.SQL)
	}
	if d.wanted != nil && !all.any(object.siteOnly) {
		b = r.prune(b, d.wanted)
	}
	in.n = r.newInput()
	home, err := r.homeOf(b, all)
	if err != nil {
		return in, err
	}
	if d.collations && !all.any(object.siteOnly) && r.mayCollate(b, all) {
		if in.collations, err = r.collationsOf(b, all); err != nil {
			return in, err
		}
	}
	if home != nil {
		err = r.relay(b, all, home, to, d, &in)
		return in, err
	}
	b = b.Replace(r.standIns(b, all)...)
	distant := all.remote() || all.any(func(o object) bool {
		return o.local.view || o.Kind != sqltext.Table && (r.isMacro(o) || slices.Contains([]string{mirror.RowsFunction, "query", "query_table"}, o.Last()))
	})
	if distant {
		q, err := r.plannable(b, all)
		if err == nil && q != nil {
			if err = r.deliverPlanned(q, to, d, in.n); err == nil {
				in.names = q.Columns
				return in, nil
			}
		}
		if err = r.fallBack(err); err != nil {
			return in, err
		}
	}
	if to == nil {
		return in, errStay
	}
	// A plain scan's requests must not queue behind an upload that waits for them.
	rel, err := r.startLocal(b.SQL, b.Args, d.once && !distant && !all.any(func(o object) bool { return o.Kind == sqltext.TableFunction && !isFileReader(o) }))
	if err != nil {
		return in, err
	}
	err = r.forward(rel, to, &in)
	return in, err
}

func isFileReader(o object) bool { return strings.HasPrefix(o.Last(), "read_") }

func (r *run) deliverPlanned(q *read, to *site, d delivery, n int) error {
	// The planner may keep the local connection busy until a delivery to a site has been read, so any
	// but the last comes by way of the client.
	via := to
	if !d.last {
		via = nil
	}
	if err := r.planDeliver(q, via, n); err != nil {
		return err
	}
	if r.route(RoutePlanned, ""); via == to || r.dry {
		return nil
	}
	rel, err := r.startLocal("FROM "+inputCall(n), nil, false)
	if err == nil {
		_, err = r.upload(to, n, rel)
	}
	return err
}

// relay delivers a query that one site runs whole.
func (r *run) relay(b sqltext.Bound, all objects, home, to *site, d delivery, in *input) (err error) {
	if b, err = r.bring(b, all, home); err != nil {
		return err
	}
	// A source that advances a sequence must commit that, and DuckDB counts it as a write to its database.
	advances := home != to && r.writes != nil && r.writes.site == home
	if advances {
		if err := r.begin(); err != nil {
			return err
		}
	}
	r.route(RoutePlanned, "")
	rel := duck.NewRelation(duck.Options{Once: d.once && home != to})
	r.onEnd(func() { rel.Finish(duck.ErrAbandoned) })
	if _, err = r.ownQuery(home, remote.Query{SQL: b.SQL, Args: b.Args, Last: advances}, rel); err == nil && r.dry {
		rel, err = r.probe(home, b)
	}
	if err != nil {
		return err
	}
	return r.forward(rel, to, in)
}

// probe gives EXPLAIN the columns of a query that only its site can bind.
func (r *run) probe(s *site, b sqltext.Bound) (*duck.Relation, error) {
	r.dry = false
	steps := r.steps
	defer func() { r.dry, r.steps = true, steps }()
	rel := duck.NewRelation(duck.Options{})
	_, err := r.query(s, remote.Query{SQL: "FROM (" + b.SQL + "\n) LIMIT 0", Args: b.Args}, rel)
	return rel, err
}

// forward makes rows that are arriving here an input.
func (r *run) forward(rel *duck.Relation, to *site, in *input) error {
	columns, err := rel.Columns(r.ctx)
	if err != nil {
		return err
	}
	for _, c := range columns {
		in.names = append(in.names, c.Name)
	}
	if to == nil {
		r.local().SetInput(in.n, rel)
		return nil
	}
	_, err = r.upload(to, in.n, rel)
	return err
}

// startLocal runs a query on the client. If it streams, the local connection is busy until the run ends.
func (r *run) startLocal(sql string, args []driver.NamedValue, stream bool) (*duck.Relation, error) {
	if err := r.begin(); err != nil {
		return nil, err
	}
	r.steps = append(r.steps, &step{SQL: sql, own: true})
	if r.dry {
		sql = "FROM (" + sql + ") LIMIT 0"
	}
	stmt, err := r.prepareLocal(sql)
	if err != nil {
		return nil, err
	}
	r.notePlainScan()
	if err := r.pin(r.touched...); err != nil {
		_ = stmt.Close() // It never fails.
		return nil, err
	}
	return r.produce(stmt, args, stream)
}

// produce runs a local statement into a relation, in the background if it streams, and then closes it.
func (r *run) produce(stmt *duckdb.Stmt, args []driver.NamedValue, stream bool) (*duck.Relation, error) {
	rel := duck.NewRelation(duck.Options{Once: stream})
	produce := func() error {
		defer stmt.Close()
		_, err := r.local().RunStmt(r.ctx, stmt, args, rel)
		return err
	}
	if !stream {
		return rel, produce()
	}
	r.onEnd(func() { rel.Finish(duck.ErrAbandoned) })
	r.spawn(func() { _ = produce() }) // The relation carries the error.
	return rel, nil
}

// prune keeps the wanted columns of a query.
func (r *run) prune(b sqltext.Bound, wanted func(string) bool) sqltext.Bound {
	var names []string
	if r.unoptimized(func(c *duck.Conn) (err error) { names, err = canonical.Names(r.ctx, c, b); return err }) != nil {
		return b
	}
	kept := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !wanted(name) })
	if len(kept) == len(names) {
		return b
	}
	items := []string{"NULL::INTEGER AS hybridduck_row"}
	for _, name := range kept {
		items = append(items, duck.QuoteName(name))
	}
	return b.Compose(sqltext.SQL("SELECT "+strings.Join(items[min(1, len(kept)):], ", ")+" FROM ("), b.All(), sqltext.SQL(")"))
}

// mayCollate reports whether a column of the query could have a collation.
func (r *run) mayCollate(b sqltext.Bound, all objects) bool {
	if tx := r.conn.tx; tx != nil && tx.readOnly {
		return false
	}
	hasCollation := func(t *mirror.Table) bool {
		return t != nil && slices.ContainsFunc(t.Columns, func(c remote.Column) bool { return c.Collation != "" })
	}
	return b.Mentions("collate") || r.conn.names.collated || all.any(func(o object) bool { return hasCollation(o.table) }) ||
		slices.ContainsFunc(r.bound, func(t *remoteTable) bool { return hasCollation(&t.Table) })
}

// collationsOf finds the collations of a query's columns. Only a table's definition shows them.
func (r *run) collationsOf(b sqltext.Bound, all objects) ([]string, error) {
	for _, o := range all {
		if err := r.pin(o.site); err != nil {
			return nil, err
		}
	}
	const scratch = "hybridduck_collations"
	if _, err := r.local().Run(r.ctx, "CREATE OR REPLACE TEMP TABLE "+scratch+" AS FROM ("+b.SQL+") LIMIT 0", b.Args, nil); err != nil {
		return nil, err
	}
	ctx := context.WithoutCancel(r.ctx)
	rows, err := r.local().Values(ctx, "SELECT sql FROM system.main.duckdb_tables() WHERE database_name = 'temp' AND table_name = ?", scratch)
	if err != nil {
		return nil, err
	}
	var collations []string
	for _, column := range sqltext.Columns(text(rows[0][0])) {
		collations = append(collations, column.Collation)
	}
	return collations, r.exec(ctx, "DROP TABLE temp.main."+scratch)
}
