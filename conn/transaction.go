package conn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"maps"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/remote"
)

// A transaction is the user's. The local DuckDB runs it too, and so judges which database it may write to
// and whether it is aborted. A site joins at the first statement that needs it.
type transaction struct {
	readOnly       bool
	aborted        bool
	changedCatalog bool // the client's
	joined         map[*site]bool
	pinned         map[*site]*mirror.Index // the catalog of each site's snapshot, once that is taken
	written        *site
	mirrored       mirror.Changes // for its own remote DDL
	afterwards     string         // restores a setting that could not be restored once it was aborted
}

// harmless marks a failure that leaves a transaction alive, as it would in duckdb-go.
type harmless struct{ error }

func (h harmless) Unwrap() error { return h.error }

func (c *Conn) aborted() bool { return c.tx != nil && c.tx.aborted }

func (c *Conn) pinned(s *site) *mirror.Index {
	if c.tx == nil {
		return nil
	}
	return c.tx.pinned[s]
}

// session returns the connection's session on a site, which joins any open transaction.
func (c *Conn) session(s *site) *remote.Session {
	if c.sessions[s.index] == nil {
		c.sessions[s.index] = s.client.NewSession()
	}
	if c.tx != nil && !c.tx.joined[s] {
		c.tx.joined[s] = true
		c.sessions[s.index].Begin(c.tx.readOnly)
	}
	return c.sessions[s.index]
}

// control runs BEGIN, COMMIT or ROLLBACK.
func (r *run) control(req request) (result, error) {
	c := r.conn
	if req.Verb == "begin" || req.Verb == "start" || c.tx == nil {
		res, err := r.runLocal(req)
		if err == nil && c.tx == nil && (req.Verb == "begin" || req.Verb == "start") {
			c.tx = &transaction{readOnly: req.Mentions("only"), joined: map[*site]bool{}, pinned: map[*site]*mirror.Index{}}
		}
		return res, err
	}
	if err := r.syntaxFirst(req.SQL, nil); err != nil {
		return result{}, err
	}
	tx := c.tx
	defer c.leaveTransaction()
	// From here the local transaction must end, whatever becomes of the context.
	r.ctx = context.WithoutCancel(r.ctx)
	if tx.written != nil {
		r.stats.Route, r.stats.RoundTrips = RouteOneSite, 1
	}
	if tx.aborted || req.Verb == "rollback" || req.Verb == "abort" {
		if tx.written != nil {
			// Waiting keeps the next statement from conflicting with these writes. A site that cannot
			// be told rolls back by itself.
			_ = c.sessions[tx.written.index].Rollback(r.userCtx)
		}
		return r.runLocal(req)
	}
	var res result
	err := c.pool.instance.mirror.Commit(tx.mirrored, func() (err error) {
		if tx.written != nil {
			if err := c.sessions[tx.written.index].Commit(r.userCtx); err != nil {
				return errors.Join(err, r.exec(r.ctx, "ROLLBACK"))
			}
		}
		res, err = r.runLocal(req)
		return err
	})
	return res, err
}

// leaveTransaction lets go of the sites' snapshots, without waiting.
func (c *Conn) leaveTransaction() {
	for s := range c.tx.joined {
		c.sessions[s.index].Close()
		c.sessions[s.index] = nil
	}
	if c.tx.changedCatalog {
		c.pool.instance.catalogChanges.Add(1)
	}
	if c.tx.afterwards != "" {
		_, _ = c.local.Run(context.Background(), c.tx.afterwards, nil, nil) // It fails if the schema has gone.
		c.pool.instance.settingChanges.Add(1)
	}
	c.tx, c.names = nil, nil
}

// pin makes sure that the sites' catalogs are current before the user's connection reads from them: in a
// transaction, a failure there cannot be taken back.
func (r *run) pin(sites ...*site) error {
	if !r.inTransaction() || r.dry {
		return nil
	}
	var steps []*remote.Step
	for _, s := range sites {
		if s == nil || r.conn.pinned(s) != nil || r.statements[s] != nil {
			continue
		}
		step, err := r.query(s, remote.Query{SQL: "SELECT 1"}, nil)
		if err != nil {
			return err
		}
		steps = append(steps, step)
	}
	for _, step := range steps {
		if _, err := step.Wait(r.ctx); err != nil {
			return err
		}
		r.answered = true
	}
	return nil
}

// claim tells the local DuckDB which remote database the statement writes to, by a change to its mirror that
// changes nothing. DuckDB then refuses a second database, or a read-only transaction, in its own words.
func (r *run) claim() error {
	if r.writes == nil || r.dry {
		return nil
	}
	if err := r.exec(r.ctx, "CREATE SCHEMA IF NOT EXISTS "+duck.QuoteName(r.writes.database)+".main"); err != nil {
		return err
	}
	if r.inTransaction() {
		r.conn.tx.written = r.writes.site
	}
	return nil
}

// updateTransaction carries the outcome of a statement over to the user's transaction.
func (r *run) updateTransaction(ctx context.Context, failure error) error {
	tx := r.conn.tx
	if tx.aborted || isStale(failure) {
		return nil
	}
	if failure != nil {
		if _, spared := errors.AsType[harmless](failure); !spared && r.hybrid {
			_ = r.exec(ctx, "SELECT error('a site has failed')") // It aborts the local transaction.
		}
		tx.aborted = r.exec(ctx, "SELECT 1") != nil
		return nil
	}
	for s := range r.statements {
		if err := r.follow(ctx, s); err != nil {
			_ = r.exec(ctx, "SELECT error('the mirror has failed')")
			tx.aborted = true
			return err
		}
	}
	return nil
}

// follow keeps the mirror, as the transaction sees it, in step with a site's snapshot.
func (r *run) follow(ctx context.Context, s *site) error {
	tx, old := r.conn.tx, r.catalogs[s.index]
	if old == nil {
		return nil
	}
	if tx.pinned[s] == nil {
		tx.pinned[s] = old
		if _, err := r.pool.reach(ctx, s); err != nil {
			return err
		}
		for _, db := range old.Databases { // A look-up takes the mirror's snapshot.
			if err := r.exec(ctx, "DROP VIEW IF EXISTS "+duck.QuoteName(db.Name)+".main."+mirror.TableFunction); err != nil {
				return err
			}
		}
	}
	catalog, err := r.conn.session(s).Catalog(ctx)
	if err != nil || catalog.Version == old.Version {
		return err
	}
	x := mirror.NewIndex(catalog)
	tx.pinned[s], r.catalogs[s.index] = x, x
	if r.writes == nil || r.writes.site != s {
		return nil
	}
	changes := mirror.Diff(ctx, old, x)
	if tx.mirrored == nil {
		tx.mirrored = mirror.Changes{}
	}
	maps.Copy(tx.mirrored, changes)
	r.mirroring = true
	return changes.Apply(ctx, r.local())
}

// Begin is BeginTx with the default options.
func (c *Conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx starts a transaction. It waits for no site.
func (c *Conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if level := sql.IsolationLevel(opts.Isolation); level != sql.LevelDefault && level != sql.LevelSnapshot {
		return nil, errors.New("hybridduck: isolation level " + level.String() + " is not supported; DuckDB gives snapshot isolation")
	}
	begin := "BEGIN"
	if opts.ReadOnly {
		begin = "BEGIN READ ONLY"
	}
	if _, err := c.ExecContext(ctx, begin, nil); err != nil {
		return nil, err
	}
	return driverTx{c}, nil
}

type driverTx struct{ conn *Conn }

func (t driverTx) Commit() error {
	t.conn.settle()
	aborted := t.conn.aborted()
	if _, err := t.conn.ExecContext(context.Background(), "COMMIT", nil); err != nil || !aborted {
		return err
	}
	return duck.NewError("TransactionContext Error: an earlier error aborted the transaction, so it was rolled back")
}

func (t driverTx) Rollback() error {
	_, err := t.conn.ExecContext(context.Background(), "ROLLBACK", nil)
	return err
}
