package conn

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

// errAgain asks for another attempt at a statement of which nothing has run.
var errAgain = errors.New("hybridduck: the statement must be routed again")

// unsupported is the error for what plain DuckDB can do and hybridduck cannot.
func unsupported(format string, args ...any) error {
	return duck.NewError("Not implemented Error: " + fmt.Sprintf(format, args...))
}

// dispatch routes a statement and runs it.
func (r *run) dispatch(req request) (result, error) {
	if req.preparing != nil {
		return result{}, r.prepare(req.preparing)
	}
	switch req.Verb {
	case "begin", "start", "commit", "end", "rollback", "abort":
		return r.control(req)
	case "select", "from", "values", "insert", "update", "delete", "merge":
		r.conn.state.marked = r.conn.state.marked || slices.ContainsFunc(req.Refs, mayMark)
	default:
		r.conn.state.marked = true
	}
	if r.conn.aborted() {
		return result{}, r.refuseAborted(req.Statement)
	}
	if isPreview(req.Statement) {
		return r.dispatchPreview(req)
	}
	if r.catalogs == nil {
		return r.runLocal(req)
	}
	if err := r.outrunDDL(); err != nil {
		return result{}, err
	}
	if res, handled, err := r.dispatchSpecial(req); handled {
		return res, err
	}
	all, err := r.siteObjects(req.Statement)
	if err != nil {
		return result{}, err
	}
	if !all.remote() {
		return r.tryLocal(req)
	}
	return r.runHybrid(req, all)
}

// mayMark reports whether a call in a query could leave something on the connection, as enable_profiling does.
func mayMark(ref sqltext.Ref) bool {
	return ref.Kind == sqltext.TableFunction && !portableTableFunctions[ref.Last()] || ref.Last() == "setseed"
}

// refuseAborted is the error of a statement in an aborted transaction. DuckDB binds it before it says so.
func (r *run) refuseAborted(st *sqltext.Statement) error {
	if !st.Mentions(siteQueryFunction) && !isPreview(st) {
		stmt, err := r.prepareLocal(st.SQL)
		if err == nil {
			_ = stmt.Close() // It never fails.
		}
		// The mirror's views make a write fail to bind, whatever it is.
		if e, ok := errors.AsType[*duckdb.Error](err); ok && (e.Type == duckdb.ErrorTypeParser || isQuery(st) ||
			e.Type == duckdb.ErrorTypeCatalog && strings.Contains(e.Msg, "does not exist")) {
			return err
		}
	}
	return r.exec(r.ctx, "SELECT 1")
}

// siteObjects resolves a statement's names if any may be a site's. A name that no catalog has is looked up first.
func (r *run) siteObjects(st *sqltext.Statement) (objects, error) {
	if r.catalogs == nil || !r.mayNameSite(st) {
		return nil, nil
	}
	all, err := r.resolve(st)
	if err != nil {
		return nil, err
	}
	if target, ok := all.at(st.Target()); ok && target.site != nil && isDefinition(st) {
		return all, nil // Its other names are the site's to resolve.
	}
	for _, o := range all {
		// A statement that goes to one site as it is learns there whether the catalog is current.
		if o.missing() && (!all.allAt(o.site) || st.Verb == "copy" || r.placement == sites.Local) {
			r.doubted = addSite(r.doubted, o.site)
		}
	}
	return all, r.refreshDoubted()
}

// refreshDoubted fetches the doubted catalogs, once in a statement, and returns errAgain if one has changed.
func (r *run) refreshDoubted() error {
	if r.history.refreshed || len(r.doubted) == 0 {
		return nil
	}
	r.history.refreshed = true
	var again error
	for _, s := range r.doubted {
		if r.conn.pinned(s) != nil {
			continue
		}
		old := r.catalogs[s.index]
		if old != nil {
			if _, err := s.client.Refresh(r.userCtx); err != nil {
				return err
			}
		}
		x, err := r.pool.reach(r.userCtx, s)
		if err != nil {
			return err
		}
		if stats := statsFrom(r.userCtx); stats != nil {
			stats.RoundTrips++
		}
		if old == nil || x.Version != old.Version {
			again = errAgain
		}
	}
	return again
}

// recover returns errAgain if another attempt may fare better, and otherwise the error for the user.
// The run has ended.
func (r *run) recover(req request, err error) error {
	if isStale(err) {
		for s := range r.statements {
			r.history.asked = addSite(r.history.asked, s)
		}
		return errAgain
	}
	if errors.Is(err, errCareful) && !r.careful {
		r.history.careful = true
		return errAgain
	}
	e, ok := errors.AsType[*duckdb.Error](err)
	if !ok || r.inTransaction() || r.catalogs == nil {
		return err
	}
	switch e.Type {
	case duckdb.ErrorTypeCatalog, duckdb.ErrorTypePermission, duckdb.ErrorTypeMissingExtension, duckdb.ErrorTypeAutoLoad:
		if r.asWritten { // The client may have a function that the site lacks or refuses.
			r.history.plain = "the site could not run the statement: " + firstLine(e)
			return errAgain
		}
	}
	// The query itself has been bound, so a fragment is at fault.
	if r.asPlanned && slices.Contains([]duckdb.ErrorType{duckdb.ErrorTypeParser, duckdb.ErrorTypeBinder, duckdb.ErrorTypeCatalog}, e.Type) {
		r.history.plain = "a part of the plan could not be bound: " + firstLine(e)
		return errAgain
	}
	if len(r.statements) > 0 || e.Type != duckdb.ErrorTypeCatalog && e.Type != duckdb.ErrorTypeBinder {
		return err
	}
	// The client could not bind the statement, and no site has vouched for its catalog.
	r.doubt(req, e)
	switch again := r.refreshDoubted(); {
	case again == nil:
		return err
	case errors.Is(again, errAgain):
		return again
	default:
		return fmt.Errorf("%w (without it: %w)", again, err)
	}
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// doubt picks the sites whose new tables, columns or schemas could explain a statement's failure to bind.
func (r *run) doubt(req request, e *duckdb.Error) {
	for _, s := range r.touched {
		r.doubted = addSite(r.doubted, s)
	}
	r.ctx = r.userCtx
	all, _ := r.resolve(req.Statement) // Without them, there is less to doubt.
	for _, o := range all {
		r.doubted = addSite(r.doubted, o.site)
	}
	if slices.ContainsFunc(req.Refs, func(ref sqltext.Ref) bool { return ref.Use == sqltext.Creates && len(ref.Name) > 1 }) {
		r.doubtUnreached()
	}
	hidden := all.any(func(o object) bool {
		return o.local.view || o.site == nil && o.Kind == sqltext.TableFunction && r.isMacro(o)
	})
	if e.Type == duckdb.ErrorTypeCatalog && (hidden || setsPath(req.Statement)) ||
		req.Object == "tables" || req.Object == "database" {
		r.doubted = r.pool.sites
	}
}

func setsPath(st *sqltext.Statement) bool {
	return st.Verb == "use" || st.Verb == "set" && st.Mentions("search_path", "schema")
}

func (r *run) isMacro(o object) bool {
	macro, _ := r.pool.instance.function(o.Last())
	return macro
}

func isStale(err error) bool {
	_, stale := errors.AsType[*remote.StaleError](err)
	return stale || errors.Is(err, errAgain)
}

// tryLocal runs a statement that names nothing on a site, unless a view or a macro turns out to lead there.
func (r *run) tryLocal(req request) (result, error) {
	if req.prepared != nil {
		return r.runLocal(req)
	}
	stmt, err := r.prepareLocal(req.SQL)
	if err != nil {
		return result{}, err
	}
	if len(r.bound) == 0 || len(r.steps) > 0 || !readsNow(req.Statement) || req.Verb == "pragma" {
		return r.runPrepared(req, stmt)
	}
	_ = stmt.Close() // It never fails.
	all, err := r.resolve(req.Statement)
	if err != nil {
		return result{}, err
	}
	return r.runHybrid(req, all)
}

// runHybrid runs a statement that touches a site.
func (r *run) runHybrid(req request, all objects) (result, error) {
	r.leaveLocal()
	b, err := req.Bind(req.args)
	if err != nil || r.inTransaction() {
		if err := r.syntaxFirst(req.SQL, err); err != nil {
			return result{}, err
		}
	}
	if b.Verb == "call" || b.Verb == "pragma" {
		b = asQuery(b)
		if all, err = r.resolve(b.Statement); err != nil {
			return result{}, err
		}
	}
	if all.any(object.written) || isCommand(req.Statement) {
		return r.write(b, all, req.wantRows)
	}
	return r.read(b, all, req.wantRows)
}

// asQuery rewrites CALL f(...) or PRAGMA f(table) as a query of the table function.
func asQuery(b sqltext.Bound) sqltext.Bound {
	if b.Verb == "call" {
		return b.Compose(sqltext.SQL("FROM"), b.Rest(1))
	}
	table := b.Text(b.Inside(2))
	if b.At(3).Kind != sqltext.String {
		table = duck.QuoteString(table)
	}
	return b.Compose(sqltext.SQL("FROM pragma_" + b.At(1).Value + "(" + table + ")"))
}

// syntaxFirst returns the statement's syntax error if it has one, and otherwise err.
func (r *run) syntaxFirst(sql string, err error) error {
	if _, syntaxErr := r.local().Split(sql); syntaxErr != nil {
		return harmless{syntaxErr}
	}
	if _, isSQL := errors.AsType[*duckdb.Error](err); err != nil && !isSQL {
		return harmless{err}
	}
	return err
}

// prepareLocal prepares a statement on the user's connection.
func (r *run) prepareLocal(sql string) (*duckdb.Stmt, error) {
	// Should it read a site that has not vouched for its catalog, a retry would come too late for the transaction.
	r.unchecked = r.inTransaction()
	defer func() { r.unchecked = false }()
	r.bound = nil
	return r.local().PrepareStmt(r.ctx, sql)
}

// runLocal runs a statement on the user's connection. Any mirror table in it is fetched by the plain scan.
func (r *run) runLocal(req request) (result, error) {
	if req.prepared != nil {
		return r.runPrepared(req, req.prepared)
	}
	stmt, err := r.prepareLocal(req.SQL)
	if err != nil {
		return result{}, err
	}
	return r.runPrepared(req, stmt)
}

// runPrepared closes stmt, or has the rows close it, unless it is the request's own.
func (r *run) runPrepared(req request, stmt *duckdb.Stmt) (res result, err error) {
	owned := stmt != req.prepared
	defer func() {
		if owned && res.rows == nil {
			_ = stmt.Close() // It never fails.
		}
	}()
	if readsNow(req.Statement) && !describes(req.Statement) {
		r.notePlainScan()
	}
	if r.dry {
		return result{}, nil
	}
	if readsNow(req.Statement) {
		if err := r.pin(r.touched...); err != nil {
			return result{}, err
		}
	}
	r.unchecked = r.inTransaction()
	r.noteState(req.Statement)
	defer r.noteChanges(req.Statement)
	if req.wantRows && r.asRelation {
		owned = false
		return r.fillRelation(req, stmt)
	}
	if !req.wantRows && r.inputs > 0 { // Its rows may still be arriving, and duckdb-go would spin meanwhile.
		res.changed, err = r.local().RunStmt(r.ctx, stmt, req.args, nil)
		return res, err
	}
	err = r.local().Do(r.ctx, func() (err error) {
		if req.wantRows {
			res.rows, err = stmt.QueryContext(r.ctx, req.args)
			return err
		}
		var counted driver.Result
		if counted, err = stmt.ExecContext(r.ctx, req.args); err == nil {
			res.changed, err = counted.RowsAffected()
		}
		return err
	})
	if err != nil {
		return result{}, err
	}
	if owned && res.rows != nil {
		res.rows = &ownedRows{res.rows.(typedRows), stmt}
	}
	if len(r.bound) > 0 && req.Mentions("json_serialize_plan") {
		return res, unsupported("json_serialize_plan cannot show a site's tables; EXPLAIN can")
	}
	return res, nil
}

// noteState records what a statement is about to leave on the connection.
func (r *run) noteState(st *sqltext.Statement) {
	state := &r.conn.state
	switch target := st.Target(); {
	case st.Verb == "create":
		state.temporaries = state.temporaries || st.Temp
		if st.Object == "macro" && target != nil {
			r.pool.instance.noteMacro(target.Last())
			state.tempMacros = state.tempMacros || st.Temp
		}
	case st.Verb == "set" && st.At(1).Is("variable"):
		if state.variables == nil {
			state.variables = map[string]bool{}
		}
		state.variables[sqltext.Fold(st.At(2).Value)] = true
	case st.Verb == "reset" && st.At(1).Is("variable"):
		delete(state.variables, sqltext.Fold(st.At(2).Value))
	default:
		state.seeded = state.seeded || slices.ContainsFunc(st.Refs, func(ref sqltext.Ref) bool { return ref.Last() == "setseed" })
	}
}

// noteChanges tells the instance's connections what a local statement may have changed.
func (r *run) noteChanges(st *sqltext.Statement) {
	in := r.pool.instance
	switch st.Verb {
	case "set", "reset", "use":
		if !st.At(1).Is("variable") {
			in.settingChanges.Add(1)
		}
	case "create", "drop", "alter":
		r.conn.changedCatalog(st.Temp)
	case "call":
		r.conn.changedCatalog(false)
	case "pragma", "attach", "detach", "import", "load":
		in.settingChanges.Add(1)
		r.conn.changedCatalog(false)
		if st.Verb != "pragma" && st.Verb != "detach" {
			in.forgetMacros()
		}
	case "copy":
		if st.Object == "database" {
			r.conn.changedCatalog(false)
			in.forgetMacros()
		}
	case "explain":
		if inner, analyze := explained(st); analyze {
			r.noteState(inner)
			r.noteChanges(inner)
		}
	}
}

func (c *Conn) changedCatalog(temporary bool) {
	if c.names = nil; temporary {
		return
	}
	c.pool.instance.catalogChanges.Add(1)
	if c.tx != nil {
		c.tx.changedCatalog = true
	}
}

// exec runs a statement of the driver's own on the user's connection.
func (r *run) exec(ctx context.Context, sql string) error {
	_, err := r.local().Ask(ctx, sql)
	return err
}
