package server

import (
	"context"
	"fmt"
	"strconv"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/foreign"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

const (
	maxCachedStatements = 64
	maxCachedText       = 8 << 10
	// maxExpressionDepth is DuckDB's default. Much deeper expressions overflow the stack.
	maxExpressionDepth = 1000
)

// A worker is a DuckDB connection that serves one transaction after another.
type worker struct {
	*duck.Conn
	scope   *scope
	shadows string // the last that it ran
	foreign *foreign.Session

	settings   []string // as in protocol.Statement
	searchPath string
	controls   map[string]*duckdb.Stmt
	// prepared holds statements that were checked and bound under version and the present settings.
	prepared map[string]*prepared
	version  uint64
	// marked means that a statement may have left state behind, so nobody else gets this worker.
	marked bool
}

type prepared struct {
	*duckdb.Stmt
	verdict
	cached bool
	reach  *reach
}

func newWorker(conn *duck.Conn, s *scope) *worker {
	return &worker{
		Conn: conn, scope: s, settings: make([]string, len(protocol.Settings)),
		controls: map[string]*duckdb.Stmt{}, prepared: map[string]*prepared{},
	}
}

func (w *worker) close() error {
	w.forget()
	for _, stmt := range w.controls {
		_ = stmt.Close() // It cannot fail.
	}
	return w.Close()
}

func (w *worker) forget() {
	for _, p := range w.prepared {
		_ = p.Close() // It cannot fail.
	}
	clear(w.prepared)
}

// control runs one of the few fixed statements of the server's own.
func (w *worker) control(sql string) (err error) {
	ctx := context.Background()
	stmt := w.controls[sql]
	if stmt == nil {
		if stmt, err = w.PrepareStmt(ctx, sql); err != nil {
			return err
		}
		w.controls[sql] = stmt
	}
	_, err = w.RunStmt(ctx, stmt, nil, nil)
	return err
}

// configure applies a statement's settings and search path, where they differ from the last one's.
func (w *worker) configure(ctx context.Context, h *protocol.Statement) error {
	set := func(sql string) error {
		w.forget()
		_, err := w.Run(context.WithoutCancel(ctx), sql, nil, nil)
		return err
	}
	path, err := w.scope.searchPath(h.SearchPath)
	if err != nil {
		return err
	}
	if path != w.searchPath {
		if err := set("SET SESSION search_path = " + duck.QuoteString(path)); err != nil {
			return err
		}
		w.searchPath = path
	}
	for i, name := range protocol.Settings {
		value, ok := h.Setting(i)
		stored := ""
		if ok {
			stored = h.Settings[i]
		}
		if stored == w.settings[i] {
			continue
		}
		sql := "RESET SESSION " + name
		if ok {
			if name == "max_expression_depth" {
				value = capDepth(value)
			}
			sql = "SET SESSION " + name + " = " + duck.QuoteString(value)
		}
		if err := set(sql); err != nil {
			return fmt.Errorf("setting %s: %w", name, err)
		}
		w.settings[i] = stored
	}
	return nil
}

func capDepth(value string) string {
	if n, err := strconv.Atoi(value); err == nil && n < maxExpressionDepth {
		return value
	}
	return strconv.Itoa(maxExpressionDepth)
}

// check returns the guard's verdict, and the statement too if it has been prepared before.
func (w *worker) check(ctx context.Context, sql string, catalog *published) (*prepared, error) {
	if w.version != catalog.version {
		w.forget()
		w.version = catalog.version
	}
	if p := w.prepared[sql]; p != nil {
		return p, nil
	}
	v, err := catalog.guard.check(ctx, w.Conn, sql)
	return &prepared{verdict: v}, err
}

// prepare binds a statement that has passed check. The caller closes it unless it is cached.
func (w *worker) prepare(ctx context.Context, sql string, p *prepared) (err error) {
	if p.cached {
		return nil
	}
	w.marked = w.marked || p.marks
	if p.Stmt, err = w.PrepareStmt(ctx, sql); err != nil {
		return err
	}
	if p.cached = p.reusable && len(sql) <= maxCachedText; p.cached {
		if len(w.prepared) == maxCachedStatements {
			w.forget()
		}
		w.prepared[sql] = p
	}
	return nil
}
