package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

const maxIdleWorkers = 64

// An engine is the one DuckDB instance, locked down, with the served databases attached.
type engine struct {
	db       *duckdb.Connector
	names    []string
	tempDir  string
	limit    int
	versions *versions
	foreign  *foreignSet // nil without other engines

	// schema is held for reading while a transaction begins, and for writing while DDL commits, so
	// that each snapshot is paired with its own catalog.
	schema  sync.RWMutex
	admin   *worker // guarded by schema, held for writing
	current *published

	backingUp sync.Mutex
	// noMacros spares each catalog the listing of functions, which takes longer than all the rest.
	noMacros atomic.Bool

	mu    sync.Mutex
	idle  []*worker
	inUse int
}

// published is an immutable catalog, with the guard that goes with it.
type published struct {
	version   uint64
	hasMacros bool
	message   protocol.Catalog
	guard     *guard
	names     *nameGraph
}

func openEngine(databases []Database, limits Limits) (_ *engine, err error) {
	e := &engine{limit: limits.Statements, versions: newVersions(), foreign: newForeignSet(databases)}
	for _, d := range databases {
		if d.Name == "" || (d.Path == "") == (d.Engine == nil) || slices.Contains([]string{"memory", "system", "temp", "main"}, strings.ToLower(d.Name)) {
			return nil, fmt.Errorf("cannot serve %q as %q: it needs a path or an engine, and a name other than memory, system, temp and main", d.Path, d.Name)
		}
		e.names = append(e.names, d.Name)
	}
	if len(databases) == 0 {
		return nil, errors.New("there is no database to serve")
	}
	if e.db, err = duckdb.NewConnector("?autoload_known_extensions=false&autoinstall_known_extensions=false&allow_persistent_secrets=false", nil); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.close())
		}
	}()
	if e.tempDir, err = os.MkdirTemp("", "hybridduck-"); err != nil {
		return nil, err
	}
	if e.admin, err = e.connect(); err != nil {
		return nil, err
	}
	ctx := context.Background()
	if err := e.listForeign(ctx, 0); err != nil {
		return nil, err
	}
	for _, sql := range e.setup(databases, limits) {
		if _, err := e.admin.Run(ctx, sql, nil, nil); err != nil {
			return nil, err
		}
	}
	err = e.publish(ctx, true)
	e.noMacros.Store(err == nil && !e.current.hasMacros)
	return e, err
}

func (e *engine) setup(databases []Database, limits Limits) []string {
	script := []string{"SET temp_directory = " + duck.QuoteString(e.tempDir)}
	if limits.Memory != "" {
		script = append(script, "SET memory_limit = "+duck.QuoteString(limits.Memory))
	}
	for _, d := range databases {
		if d.Engine == nil {
			script = append(script, "ATTACH "+duck.QuoteString(d.Path)+" AS "+duck.QuoteName(d.Name)+" (TYPE duckdb)")
		}
	}
	// DuckDB itself changes the invalidation policy around some forms of ALTER.
	allowed := append(slices.Clone(protocol.Settings), "current_transaction_invalidation_policy", "max_streaming_buffer_size", "enable_optimizer")
	return append(script,
		"USE "+duck.QuoteName(e.names[0]),
		"DETACH memory",
		"SET GLOBAL immediate_transaction_mode = true", // BEGIN takes the snapshot of every database.
		"SET allowed_configs = ['"+strings.Join(allowed, "', '")+"']",
		"SET enable_external_access = false",
		"SET lock_configuration = true")
}

func (e *engine) close() (err error) {
	e.foreign.close()
	e.schema.Lock()
	defer e.schema.Unlock()
	for _, w := range append(e.idle, e.admin) {
		if w != nil {
			err = errors.Join(err, w.close())
		}
	}
	e.idle, e.admin = nil, nil
	return errors.Join(err, e.db.Close(), os.RemoveAll(e.tempDir))
}

func (e *engine) connect() (*worker, error) {
	raw, err := e.db.Connect(context.Background())
	if err != nil {
		return nil, err
	}
	conn, err := duck.Wrap(raw.(*duckdb.Conn))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	// DuckDB gives out no row until this buffer is full. Smaller than this, it slows queries.
	if _, err := conn.Run(context.Background(), "SET max_streaming_buffer_size = '1MB'", nil, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	w := newWorker(conn, duck.QuoteName(e.names[0])+".main")
	if err := e.foreign.connect(w); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

// acquire lends a worker that is in no transaction.
func (e *engine) acquire() (w *worker, err error) {
	e.mu.Lock()
	if e.inUse == e.limit {
		e.mu.Unlock()
		return nil, unavailable(fmt.Sprintf("the site is at its limit of %d open statements and transactions", e.limit))
	}
	e.inUse++
	if n := len(e.idle); n > 0 {
		w, e.idle = e.idle[n-1], e.idle[:n-1]
	}
	e.mu.Unlock()
	if w == nil {
		if w, err = e.connect(); err != nil {
			e.release(nil)
		}
	}
	return w, err
}

func (e *engine) release(w *worker) {
	e.mu.Lock()
	keep := w != nil && !w.marked && len(e.idle) < maxIdleWorkers
	if e.inUse--; keep {
		e.idle = append(e.idle, w)
	}
	e.mu.Unlock()
	if w != nil && !keep {
		_ = w.close() // It fails only if closed twice.
	}
}

func (e *engine) busy() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.inUse
}

func (e *engine) catalog() *published {
	e.schema.RLock()
	defer e.schema.RUnlock()
	return e.current
}

// describe reads the catalog as w sees it.
func (e *engine) describe(ctx context.Context, w *worker, version uint64, g *guard) (*published, error) {
	catalog, err := loadCatalog(ctx, w.Conn, e.names, g, !e.noMacros.Load())
	if err != nil {
		return nil, err
	}
	catalog.Version = version
	e.foreign.amend(catalog)
	p := &published{version: version, guard: g, hasMacros: hasMacros(catalog)}
	if w != e.admin { // After its own DDL a transaction counts as changing everything.
		p.names = &nameGraph{}
	} else if p.names, err = loadNameGraph(ctx, w.Conn, catalog, e.current); err != nil {
		return nil, err
	}
	p.message.JSON, err = json.Marshal(catalog)
	return p, err
}

func newVersion() uint64 { return rand.Uint64() | 1 }

// publish makes a new catalog version current. The caller holds e.schema. unchecked says that SQL
// has run that the guard never saw.
func (e *engine) publish(ctx context.Context, unchecked bool) (err error) {
	var g *guard
	if e.current != nil {
		g = e.current.guard
	}
	if unchecked || g.hasUserObjects {
		if g, err = newGuard(ctx, e.admin.Conn); err != nil {
			return err
		}
	}
	return e.install(ctx, newVersion(), g)
}

func (e *engine) install(ctx context.Context, version uint64, g *guard) error {
	p, err := e.describe(ctx, e.admin, version, g)
	if err != nil {
		return err
	}
	if p.message.Sequence = 1; e.current != nil {
		p.message.Sequence += e.current.message.Sequence
	}
	e.current = p
	return nil
}

// refresh renews the row estimates.
func (e *engine) refresh(ctx context.Context) (*published, error) {
	_ = e.listForeign(ctx, listingPause) // An engine that is down keeps its tables.
	e.schema.Lock()
	defer e.schema.Unlock()
	err := e.install(ctx, e.current.version, e.current.guard)
	return e.current, err
}

func (e *engine) exec(ctx context.Context, script string) error {
	e.schema.Lock()
	defer e.schema.Unlock()
	if e.admin == nil {
		return errors.New("the server is closed")
	}
	e.noMacros.Store(false)
	var err error
	e.versions.change(map[string]bool{protocol.Everything: true}, func() {
		_, err = e.admin.Run(ctx, script, nil, nil)
		_ = e.admin.control("ROLLBACK") // Usually there is nothing to roll back.
	})
	return errors.Join(err, e.publish(context.WithoutCancel(ctx), true))
}

// health touches every database.
func (e *engine) health() error {
	e.schema.Lock()
	defer e.schema.Unlock()
	_, err := e.admin.Run(context.Background(), "SELECT count(*) FROM system.main.duckdb_schemas()", nil, nil)
	return err
}
