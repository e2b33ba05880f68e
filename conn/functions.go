package conn

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

const siteQueryFunction = "site_query"

// registerFunctions gives a local connection the table functions that reach the sites, for whichever run it serves.
func registerFunctions(c *duck.Conn, current func() *run) error {
	register := func(name string, params int, bind func(*run, []string) (duck.Table, error)) error {
		return c.Register(name, params, func(_ context.Context, args []string) (duck.Table, error) {
			r := current()
			if r == nil {
				return duck.Table{}, duck.NewError("Binder Error: " + name + " works only in a statement of the user's")
			}
			t, err := bind(r, args)
			if scan := t.Scan; scan != nil {
				// A statement that PREPARE has bound runs in a later run.
				t.Scan = func(ctx context.Context, projected []int) (*duck.Relation, func(), error) {
					now := current()
					if now.dry || now.blank {
						return emptyRelation(t.Columns, projected), nil, nil
					}
					if now != r {
						return rebind(ctx, now, args, bind, t.Columns, projected)
					}
					return scan(ctx, projected)
				}
			}
			return t, err
		})
	}
	table := func(function string) func(*run, []string) (duck.Table, error) {
		return func(r *run, args []string) (duck.Table, error) { return r.bindTable(function, args) }
	}
	return errors.Join(
		register(mirror.TableFunction, 3, table(mirror.TableFunction)),
		register(mirror.RowsFunction, 3, table(mirror.RowsFunction)),
		register(siteQueryFunction, 2, (*run).bindSiteQuery),
		register(cacheFunction, 0, (*run).bindCache),
		register(catalogFunction, 2, (*run).bindCatalog),
	)
}

func emptyRelation(columns []duck.Column, projected []int) *duck.Relation {
	var o duck.Options
	for _, i := range projected {
		o.Columns = append(o.Columns, columns[i])
	}
	rel := duck.NewRelation(o)
	rel.Finish(nil)
	return rel
}

func rebind(ctx context.Context, r *run, args []string, bind func(*run, []string) (duck.Table, error), columns []duck.Column, projected []int) (*duck.Relation, func(), error) {
	t, err := bind(r, args)
	if err != nil {
		return nil, nil, err
	}
	if !slices.Equal(t.Columns, columns) {
		return nil, nil, duck.NewError("Binder Error: a remote table has changed since the statement was prepared; prepare it again")
	}
	return t.Scan(ctx, projected)
}

// A remoteTable is a site's table or view, as one call of a mirror function shows it.
type remoteTable struct {
	site    *site
	Version uint64 // of the catalog
	mirror.Table
	rowid bool // it is the last of Columns
}

// SQL is a FROM item for the table's site that has exactly the table's Columns.
func (t *remoteTable) SQL() string {
	if t.rowid {
		return "(SELECT *, rowid FROM " + t.Qualified() + ")"
	}
	return t.Qualified()
}

// table tells which remote table a call of a table function stands for, if any.
func (r *run) table(function string, args []string) (*remoteTable, bool) {
	if len(args) != 3 || function != mirror.TableFunction && function != mirror.RowsFunction {
		return nil, false
	}
	key := mirror.NewKey(sqltext.Table, args[0], args[1], args[2])
	s, x := r.siteOf(key.Database)
	if s == nil {
		return nil, false
	}
	found, _ := x.Lookup(key)
	if found == nil {
		return nil, false
	}
	t := &remoteTable{site: s, Version: x.Version, Table: *found, rowid: function == mirror.RowsFunction}
	if t.rowid {
		t.Columns = append(slices.Clip(t.Columns), remote.Column{Name: "rowid", Type: "BIGINT"})
	}
	return t, true
}

func (r *run) touch(s *site) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.touched = addSite(r.touched, s)
}

func (r *run) bindTable(function string, args []string) (duck.Table, error) {
	t, ok := r.table(function, args)
	if !ok {
		return duck.Table{}, duck.NewError("Catalog Error: Table with name " + args[2] + " does not exist!")
	}
	if r.mirroring {
		return duck.Table{Columns: mirror.Placeholder(&t.Table)}, nil
	}
	r.touch(t.site)
	if holdsStates(t.Columns) {
		return duck.Table{}, errStates
	}
	if len(t.Columns) == 0 {
		return duck.Table{}, duck.NewError("Catalog Error: view " + t.Qualified() + " no longer binds on its site")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.bound, func(o *remoteTable) bool { return o.SQL() == t.SQL() }) {
		r.bound = append(r.bound, t)
	}
	columns := mirror.DuckColumns(t.Columns)
	return duck.Table{Columns: columns, Rows: t.Rows, Scan: func(_ context.Context, projected []int) (*duck.Relation, func(), error) {
		r.notePlainScan()
		rel, err := r.scan(t, selectColumns(columns, projected)+" FROM "+t.SQL())
		return rel, nil, err
	}}, nil
}

func selectColumns(columns []duck.Column, projected []int) string {
	names := make([]string, len(projected))
	for i, column := range projected {
		names[i] = duck.QuoteName(columns[column].Name)
	}
	return "SELECT " + strings.Join(names, ", ")
}

type fetchKey struct {
	site *site
	sql  string
}

// heldRows is the size up to which a scanned table is held, in case the statement scans it again.
const heldRows = 100_000

// scan fetches columns of a table. A large one streams, unless the statement has scanned them before.
func (r *run) scan(t *remoteTable, sql string) (*duck.Relation, error) {
	key := fetchKey{t.site, sql}
	r.fetching.Lock()
	_, again := r.fetched[key]
	stream := !again && (t.View || t.Rows > heldRows)
	if stream {
		r.remember(key, nil)
	}
	r.fetching.Unlock()
	if !stream {
		return r.fetchOnce(t.site, sql)
	}
	rel := duck.NewRelation(duck.Options{Once: true})
	_, err := r.ownQuery(t.site, remote.Query{SQL: sql}, rel)
	return rel, err
}

func (r *run) remember(key fetchKey, rel *duck.Relation) {
	if r.fetched == nil {
		r.fetched = map[fetchKey]*duck.Relation{}
	}
	r.fetched[key] = rel
}

// fetchOnce runs a query on a site. However often the statement binds or scans it, the rows cross once.
func (r *run) fetchOnce(s *site, sql string) (*duck.Relation, error) {
	r.fetching.Lock()
	defer r.fetching.Unlock()
	if rel := r.fetched[fetchKey{s, sql}]; rel != nil {
		return rel, nil
	}
	rel := duck.NewRelation(duck.Options{})
	if _, err := r.ownQuery(s, remote.Query{SQL: sql}, rel); err != nil {
		return nil, err
	}
	r.remember(fetchKey{s, sql}, rel)
	return rel, nil
}

// siteQuery checks the arguments of site_query.
func (r *run) siteQuery(database, query string) (*site, *sqltext.Statement, error) {
	s, _ := r.siteOf(sqltext.Fold(database))
	if s == nil {
		r.doubtUnreached()
		return nil, nil, duck.NewError("Catalog Error: " + siteQueryFunction + ": no site has a database named " + duck.QuoteName(database))
	}
	st := sqltext.Parse(strings.TrimRight(query, "; \t\r\n"))
	if inner, _ := explained(st); writes(st) || st.Verb == "explain" && writes(inner) {
		return nil, nil, duck.NewError("Permission Error: " + siteQueryFunction + " runs only queries that write nothing")
	}
	return s, st, nil
}

func writes(st *sqltext.Statement) bool {
	return slices.ContainsFunc(st.Refs, func(ref sqltext.Ref) bool { return ref.Use >= sqltext.Writes })
}

// bareSiteQuery gives the arguments of a statement that is nothing but a call of site_query with plain strings.
// Its rows can stream to the user.
func bareSiteQuery(st *sqltext.Statement) (database, query string, ok bool) {
	i := 0
	if st.At(0).Is("select") && st.At(1).Is("*") {
		i = 2
	}
	plain := func(t sqltext.Token) bool { return t.Kind == sqltext.String && st.SQL[t.Start] == '\'' }
	ok = len(st.Tokens) == i+7 && st.At(i).Is("from") && st.At(i+1).Is(siteQueryFunction) && st.At(i+2).Is("(") &&
		plain(st.At(i+3)) && st.At(i+4).Is(",") && plain(st.At(i+5)) && st.At(i+6).Is(")")
	return st.At(i + 3).Value, st.At(i + 5).Value, ok
}

// bindSiteQuery starts the query at once, since only its site can tell its columns.
func (r *run) bindSiteQuery(args []string) (duck.Table, error) {
	s, st, err := r.siteQuery(args[0], args[1])
	if err != nil {
		return duck.Table{}, err
	}
	r.touch(s)
	r.route(RouteOneSite, "")
	rel, err := r.fetchOnce(s, args[1])
	if err != nil {
		return duck.Table{}, err
	}
	if r.dry {
		if rel, err = r.probe(s, sqltext.Bound{Statement: st}); err != nil {
			return duck.Table{}, err
		}
	}
	return duck.TableOf(r.ctx, rel)
}
