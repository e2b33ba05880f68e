package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// An Engine is another query engine, such as package trino's, whose tables a server shows as a read-only database.
type Engine = foreign.Engine

const (
	// A listing of the engines' tables is renewed in the background of a statement once it is listingAge old,
	// and when a client looks up a name, but no more often than listingPause.
	listingAge     = time.Minute
	listingPause   = time.Second
	listingTimeout = 5 * time.Minute
)

// foreignSet holds a server's databases that are other engines.
type foreignSet struct {
	databases []*foreign.Database
	ctx       context.Context // ends when the server closes
	cancel    context.CancelFunc

	listing sync.Mutex   // held while the tables are listed
	listed  atomic.Int64 // when that last ended, in Unix nanoseconds
	files   map[*foreign.Database]string
}

// newForeignSet returns nil if there is no other engine.
func newForeignSet(databases []Database) *foreignSet {
	f := &foreignSet{files: map[*foreign.Database]string{}}
	for _, d := range databases {
		if d.Engine != nil {
			f.databases = append(f.databases, &foreign.Database{Name: d.Name, Engine: d.Engine})
		}
	}
	if f.databases == nil {
		return nil
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

func (f *foreignSet) close() {
	if f != nil {
		f.cancel()
		f.listing.Lock()
		defer f.listing.Unlock()
	}
}

func (f *foreignSet) connect(w *worker) (err error) {
	if f != nil {
		w.foreign, err = foreign.NewSession(w.Conn, f.within(w.scope))
	}
	return err
}

// within returns a scope's databases. Its workers know of no others.
func (f *foreignSet) within(s *scope) []*foreign.Database {
	return slices.DeleteFunc(slices.Clone(f.databases), func(d *foreign.Database) bool { return !s.has(d.Name) })
}

// amend shows the views that stand for the engines' tables as tables, so that clients ask for their statistics.
func (f *foreignSet) amend(catalog *remote.Catalog) {
	for i := range catalog.Databases {
		db := &catalog.Databases[i]
		d := f.named(db.Name)
		if d == nil {
			continue
		}
		db.ReadOnly = true
		for _, schema := range db.Schemas {
			for k, t := range schema.Tables {
				schema.Tables[k].View, schema.Tables[k].Rows = false, d.Rows(schema.Name, t.Name)
			}
		}
	}
}

func (f *foreignSet) named(name string) *foreign.Database {
	if f == nil {
		return nil
	}
	if i := slices.IndexFunc(f.databases, func(d *foreign.Database) bool { return fold(d.Name) == fold(name) }); i >= 0 {
		return f.databases[i]
	}
	return nil
}

func (f *foreignSet) age() time.Duration { return time.Since(time.Unix(0, f.listed.Load())) }

// listForeign attaches the present tables of each engine whose tables have changed, unless the last listing is
// younger than age. An engine that fails keeps the tables that it had.
func (e *engine) listForeign(ctx context.Context, age time.Duration) (err error) {
	f := e.foreign
	if f == nil || f.age() < age {
		return nil
	}
	f.listing.Lock()
	defer f.listing.Unlock()
	if f.age() < age || f.ctx.Err() != nil {
		return nil
	}
	defer func() { f.listed.Store(time.Now().UnixNano()) }()
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	defer context.AfterFunc(f.ctx, cancel)()
	for _, d := range f.databases {
		if failure := e.attachForeign(ctx, d); failure != nil {
			err = errors.Join(err, fmt.Errorf("listing the tables of %s: %w", d.Name, failure))
		}
	}
	return err
}

func (e *engine) attachForeign(ctx context.Context, d *foreign.Database) error {
	path := filepath.Join(e.tempDir, fmt.Sprint("views-", newVersion(), ".duckdb"))
	unused := path
	defer func() { _ = os.Remove(unused) }() // Whatever is left goes with the folder.
	adopt, err := d.List(ctx, path)
	if adopt == nil {
		return err
	}
	e.schema.Lock()
	defer e.schema.Unlock()
	ctx = context.WithoutCancel(ctx)
	attach := "ATTACH "
	if e.foreign.files[d] != "" {
		attach += "OR REPLACE "
	}
	if _, err := e.admin.Run(ctx, attach+duck.QuoteString(path)+" AS "+duck.QuoteName(d.Name)+" (READ_ONLY)", nil, nil); err != nil {
		return err
	}
	adopt()
	if unused, e.foreign.files[d] = e.foreign.files[d], path; e.latest == nil {
		return nil
	}
	return e.publish(ctx)
}

// prepareForeign is worker.prepare for a server with other engines. A statement that reads their tables is
// replaced by one that leaves them as much of the work as they can do.
func (st *statement) prepareForeign(t *transaction, q *protocol.Query, p *prepared) (_ *prepared, err error) {
	w, e := t.worker, t.engine
	if last := e.foreign.listed.Load(); e.foreign.age() > listingAge && e.foreign.listed.CompareAndSwap(last, time.Now().UnixNano()) {
		go func() {
			if err := e.listForeign(context.Background(), 0); err != nil {
				st.server.log.Warn("could not list another engine's tables", "error", err)
			}
		}()
	}
	w.foreign.Reset()
	switch err := w.prepare(st.ctx, q.SQL, p); {
	case err != nil && st.header.Write && w.foreign.Touched() && lacksRowid(err):
		return nil, duck.NewError("Invalid Input Error: another engine's tables are read-only, and have no rowid")
	case err != nil && p.class != classRead:
		return nil, cmp.Or(st.refuseForeignWrite(q.SQL), err)
	case err != nil:
		return nil, err
	case !w.foreign.Touched() && (len(q.Args) == 0 || !st.namesForeign(q)): // A parameter can end binding early.
		return p, nil
	}
	if p.cached { // Its plan has to be made each time.
		delete(w.prepared, q.SQL)
		p.cached = false
	}
	sql, err := w.foreign.Summary(st.ctx, q.SQL)
	if sql == "" && err == nil {
		sql, err = st.planForeign(t, q)
	}
	if errors.Is(err, foreign.ErrDeclined) {
		st.server.log.Debug("a statement over another engine's tables was not planned")
		return p, nil
	}
	if _ = p.Close(); err != nil { // It cannot fail.
		return nil, err
	}
	p.Stmt, err = w.PrepareStmt(st.ctx, sql)
	return p, err
}

// foreignFailure lists the engines' tables again if an old listing could explain why q failed.
// If a name was missing and the catalog has changed, the client is told to start again.
func (st *statement) foreignFailure(q *protocol.Query, err error) error {
	e := st.server.engine
	failure, ok := errors.AsType[*duckdb.Error](err)
	if e.foreign == nil || !ok {
		return err
	}
	if slices.ContainsFunc(e.foreign.databases, (*foreign.Database).Changed) {
		_ = e.listForeign(st.ctx, 0) // The next statement that needs the table tries again.
		return err
	}
	if !st.namesForeign(q) || lacksRowid(err) || failure.Type != duckdb.ErrorTypeCatalog && failure.Type != duckdb.ErrorTypeBinder {
		return err
	}
	_ = e.listForeign(st.ctx, listingPause) // An engine that is down keeps its tables.
	if now, planned := e.catalog(st.scope), st.header.CatalogVersion; st.own != nil && q.Last && planned != 0 && planned != now.version {
		st.addCatalog(now)
		return &protocol.Error{Code: protocol.CodeStale}
	}
	return err
}

// namesForeign errs towards yes.
func (st *statement) namesForeign(q *protocol.Query) bool {
	text := fold(q.SQL + st.header.SearchPath)
	return slices.ContainsFunc(st.server.engine.foreign.within(st.scope), func(d *foreign.Database) bool { return strings.Contains(text, fold(d.Name)) })
}

// lacksRowid is true of a client's request for a sample, and of the first step of a mixed UPDATE or DELETE.
func lacksRowid(err error) bool { return strings.Contains(err.Error(), `"rowid"`) }

// refuseForeignWrite gives a clearer error than DuckDB's, which speaks of views.
func (st *statement) refuseForeignWrite(sql string) error {
	target := sqltext.Parse(sql).Target()
	if target == nil {
		return nil
	}
	name := target.Name
	if len(name) == 1 && st.header.SearchPath != "" {
		if path := sqltext.SplitNames(st.header.SearchPath, ','); len(path) > 0 {
			name = slices.Concat(path[0], name)
		}
	}
	if d := st.server.engine.foreign.named(name[0]); d != nil && len(name) > 1 {
		return duck.NewError(fmt.Sprintf("Invalid Input Error: cannot write to database %q, which is read-only: its tables are another engine's", d.Name))
	}
	return nil
}

// planForeign returns the statement with its query planned.
func (st *statement) planForeign(t *transaction, q *protocol.Query) (string, error) {
	whole, err := sqltext.Parse(q.SQL).Bind(q.Args)
	if err != nil {
		return "", err
	}
	span, ok := querySpan(whole.Statement)
	// DuckDB makes several statements of a PIVOT whose columns depend on its data.
	if count, _ := t.worker.Split(q.SQL); !ok || count > 1 {
		return "", foreign.ErrDeclined
	}
	e := t.engine
	side, err := e.acquire(st.scope)
	if err != nil {
		return "", err
	}
	defer e.release(side)
	defer side.ClearInputs()
	defer side.foreign.Reset()
	if err := side.configure(st.ctx, &st.header); err != nil {
		return "", err
	}
	for n, r := range st.inputs {
		if r.Once() {
			side.SetInput(n, r)
		} else if side.SetInput(n, r); r.Wait(st.ctx) != nil { // What may be sent to an engine has to be counted.
			return "", r.Wait(st.ctx)
		}
	}
	plan, err := t.worker.foreign.Plan(st.ctx, side.Conn, whole.Compose(span), st.inputs)
	if err != nil {
		return "", err
	}
	if e.catalog(st.scope).version != t.catalog.version { // A name may mean something else to this transaction.
		return "", foreign.ErrDeclined
	}
	sql, err := plan.Start()
	return whole.Text(sqltext.Span{To: span.From}) + " " + sql, err
}

// querySpan finds the query of a SELECT, or that which ends an INSERT or a CREATE TABLE AS.
func querySpan(s *sqltext.Statement) (sqltext.Span, bool) {
	target, end := s.Target(), len(s.Tokens)
	if target == nil {
		return s.All(), true
	}
	rest := s.Rest(target.To)
	start := s.Find(rest, "select", "from", "with")
	ok := s.VerbAt == 0 && (s.Verb == "insert" || s.Verb == "create" && s.Object == "table") && start < end &&
		s.Find(rest, "union", "except", "intersect", "values") > start && s.Find(rest, "conflict", "returning") == end
	return s.Rest(start), ok
}
