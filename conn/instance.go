package conn

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// An instance is what the pools on one embedded DuckDB share.
type instance struct {
	path  string // empty for a private in-memory database
	pools int    // guarded by instances

	mirror mirror.Mirror
	// These count changes, so that each connection knows when to read the local catalog or the settings again.
	catalogChanges, settingChanges atomic.Uint64
	// names is the newest reading of the local catalog that holds nothing private to a connection.
	names atomic.Pointer[localNames]

	mu        sync.Mutex
	macros    map[string]bool // names that a local macro has, or once had
	macrosSet bool            // macros holds those of the attached databases
	udfs      map[string]bool
}

var instances = struct {
	sync.Mutex
	byPath map[string]*instance
}{byPath: map[string]*instance{}}

func acquireInstance(path string) *instance {
	instances.Lock()
	defer instances.Unlock()
	in := instances.byPath[path]
	if in == nil {
		in = &instance{path: path, macros: map[string]bool{}, macrosSet: path == "", udfs: map[string]bool{}}
		if path != "" {
			instances.byPath[path] = in
		}
	}
	in.pools++
	return in
}

func (in *instance) release() {
	instances.Lock()
	defer instances.Unlock()
	if in.pools--; in.pools == 0 {
		delete(instances.byPath, in.path)
	}
}

// noteMacro records a macro before it is made. Listing functions takes DuckDB too long to do after each change.
func (in *instance) noteMacro(name string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.macros[name] = true
}

// forgetMacros makes the next loadMacros list them again, since a database has brought its own.
func (in *instance) forgetMacros() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.macrosSet = false
}

const listMacros = `SELECT DISTINCT function_name FROM system.main.duckdb_functions() WHERE NOT internal`

// loadMacros lists the macros of the attached databases, unless they are known.
func (p *Pool) loadMacros(ctx context.Context) error {
	in := p.instance
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.macrosSet {
		return nil
	}
	return p.side(func(c *duck.Conn) error {
		rows, err := c.Values(ctx, listMacros)
		for _, row := range rows {
			in.macros[sqltext.Fold(text(row[0]))] = true
		}
		in.macrosSet = err == nil
		return err
	})
}

// function reports what the client has under a folded name.
func (in *instance) function(name string) (macro, udf bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.macros[name], in.udfs[name]
}

// text is a VARCHAR value, or "" for NULL.
func text(v any) string {
	s, _ := v.(string)
	return s
}
