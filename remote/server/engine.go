package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

const maxIdleWorkers = 64

var errClosed = errors.New("the server is closed")

// An engine is the one DuckDB instance, locked down, with the served databases attached.
type engine struct {
	db       *duckdb.Connector
	tempDir  string
	limit    int
	folders  *folders
	builtins *builtins
	foreign  *foreignSet // nil without other engines
	whole    *scope

	// committing is held for reading during a commit, and guards scopes. It is taken before schema.
	committing sync.RWMutex
	scopes     []*scope

	// schema is held for reading while a transaction begins, and for writing while DDL commits, so
	// that each snapshot is paired with its own catalog.
	schema  sync.RWMutex
	admin   *worker // guarded by schema, held for writing
	current *release
	latest  *published // of the whole scope

	// deriving is held while a guard is made, and guards lexer. It is taken after schema.
	deriving sync.Mutex
	lexer    *duck.Conn

	backingUp sync.Mutex
	// noMacros spares each catalog the listing of functions, which takes longer than all the rest.
	noMacros atomic.Bool

	mu    sync.Mutex
	idle  []*worker
	inUse int
}

func openEngine(databases []Database, limits Limits, folders *folders) (_ *engine, err error) {
	e := &engine{limit: limits.Statements, folders: folders, foreign: newForeignSet(databases), whole: newScope(nil, false), current: &release{}}
	e.scopes = []*scope{e.whole}
	for _, d := range databases {
		if d.Name == "" || (d.Path == "") == (d.Engine == nil) || slices.Contains([]string{"memory", "system", "temp", "main"}, strings.ToLower(d.Name)) {
			return nil, fmt.Errorf("cannot serve %q as %q: it needs a path or an engine, and a name other than memory, system, temp and main", d.Path, d.Name)
		}
		e.whole.databases = append(e.whole.databases, d.Name)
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
	if e.admin, err = e.connect(e.whole); err != nil {
		return nil, err
	}
	ctx := context.Background()
	if e.builtins, err = loadBuiltins(ctx, e.admin.Conn); err != nil {
		return nil, err
	}
	if err := e.listForeign(ctx, 0); err != nil {
		return nil, err
	}
	for _, sql := range e.setup(databases, limits) {
		if _, err := e.admin.Run(ctx, sql, nil, nil); err != nil {
			return nil, err
		}
	}
	if e.lexer, err = foreign.Connect(e.db); err != nil {
		return nil, err
	}
	err = e.publish(ctx)
	e.noMacros.Store(err == nil && !slices.ContainsFunc(e.current.definitions, (*definition).isMacro))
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
	allowed := append(slices.Clone(protocol.Settings), "current_transaction_invalidation_policy", "max_streaming_buffer_size", "enable_optimizer", "catalog_error_max_schemas")
	var dirs []string
	for _, dir := range e.folders.resolved {
		dirs = append(dirs, duck.QuoteString(dir))
	}
	return append(script,
		"SET allowed_directories = ["+strings.Join(dirs, ", ")+"]",
		"USE "+duck.QuoteName(e.whole.databases[0]),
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
	e.deriving.Lock()
	defer e.deriving.Unlock()
	if e.lexer != nil {
		err = errors.Join(err, e.lexer.Close())
	}
	e.idle, e.admin, e.lexer = nil, nil, nil
	return errors.Join(err, e.db.Close(), os.RemoveAll(e.tempDir))
}

func (e *engine) connect(s *scope) (*worker, error) {
	conn, err := foreign.Connect(e.db)
	if err != nil {
		return nil, err
	}
	// DuckDB gives out no row until this buffer is full. Smaller than this, it slows queries.
	if _, err := conn.Run(context.Background(), "SET max_streaming_buffer_size = '1MB'", nil, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	w := newWorker(conn, s)
	if err := e.foreign.connect(w); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

// acquire lends a worker that is in no transaction, and has served no other scope.
func (e *engine) acquire(s *scope) (w *worker, err error) {
	e.mu.Lock()
	if e.inUse == e.limit {
		e.mu.Unlock()
		return nil, unavailable(fmt.Sprintf("the site is at its limit of %d open statements and transactions", e.limit))
	}
	e.inUse++
	for i, idle := range slices.Backward(e.idle) {
		if idle.scope == s {
			w, e.idle = idle, slices.Delete(e.idle, i, i+1)
			break
		}
	}
	e.mu.Unlock()
	if w == nil {
		if w, err = e.connect(s); err != nil {
			e.release(nil)
		}
	}
	return w, err
}

func (e *engine) release(w *worker) {
	e.mu.Lock()
	if e.inUse--; w != nil && !w.marked {
		if e.idle, w = append(e.idle, w), nil; len(e.idle) > maxIdleWorkers {
			w = e.idle[0]
			e.idle = slices.Delete(e.idle, 0, 1)
		}
	}
	e.mu.Unlock()
	if w != nil {
		_ = w.close() // It fails only if closed twice.
	}
}

func (e *engine) busy() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.inUse
}

func (e *engine) exec(ctx context.Context, script string) (err error) {
	e.commit(e.whole, change{protocol.Everything: e.whole.databases}, func() {
		e.schema.Lock()
		defer e.schema.Unlock()
		if e.admin == nil {
			err = errClosed
			return
		}
		e.noMacros.Store(false)
		if _, err = e.admin.Run(ctx, "USE "+e.whole.defaultPath(), nil, nil); err == nil {
			_, err = e.admin.Run(ctx, script, nil, nil)
		}
		_ = e.admin.control("ROLLBACK") // Usually there is nothing to roll back.
		err = errors.Join(err, e.publish(context.WithoutCancel(ctx)))
	})
	return err
}

// health touches every database.
func (e *engine) health() error {
	e.schema.Lock()
	defer e.schema.Unlock()
	_, err := e.admin.Run(context.Background(), "FROM system.main.duckdb_schemas()", nil, nil)
	return err
}

// memory returns the bytes of DuckDB's tables, cached blocks and operators.
func (e *engine) memory(ctx context.Context) (int64, error) {
	e.deriving.Lock()
	defer e.deriving.Unlock()
	if e.lexer == nil {
		return 0, errClosed
	}
	rows, err := e.lexer.Values(ctx, "SELECT system.main.sum(memory_usage_bytes)::BIGINT FROM system.main.duckdb_memory()")
	if err != nil {
		return 0, err
	}
	return rows[0][0].(int64), nil
}
