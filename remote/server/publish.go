package server

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A release is the catalog of all the databases at one moment.
type release struct {
	sequence    uint64
	catalog     *remote.Catalog
	definitions []*definition
	attached    []string              // every database in DuckDB, served or not
	loose       []*definition         // the views that do not bind without a search path
	scopes      map[*scope]*published // guarded by engine.deriving
}

// published is one scope's catalog, with the guard that goes with it. It is immutable.
type published struct {
	version uint64
	message protocol.Catalog
	guard   *guard
	names   *nameGraph
	// shadows is what a worker must have run before it serves a fenced scope.
	shadows string
	// partial holds the databases of which a fenced scope does not see every definition whole.
	partial []string
}

func newVersion() uint64 { return rand.Uint64() | 1 }

func newPublished(catalog *remote.Catalog, sequence uint64, g *guard, names *nameGraph) *published {
	text, _ := json.Marshal(catalog) // It cannot fail.
	return &published{version: catalog.Version, message: protocol.Catalog{Sequence: sequence, JSON: text}, guard: g, names: names}
}

// publish makes a new catalog version current. The caller holds e.schema.
func (e *engine) publish(ctx context.Context) (err error) {
	next := &release{}
	listing := listDefined
	if !e.noMacros.Load() {
		listing += " UNION ALL " + listUserMacros
	}
	if next.definitions, err = loadDefinitions(ctx, e.admin.Conn, listing, e.current.definitions); err != nil {
		return err
	}
	rows, err := e.admin.Values(ctx, "SELECT database_name FROM system.main.duckdb_databases() WHERE NOT internal")
	if err != nil {
		return err
	}
	for _, row := range rows {
		next.attached = append(next.attached, row[0].(string))
	}
	e.deriving.Lock()
	g := newGuard(e.lexer, e.builtins, next.definitions, e.folders, nil)
	e.deriving.Unlock()
	return e.install(ctx, next, newVersion(), g, nil)
}

// install reads the catalog that goes with next's definitions, and makes it current. Nil names are derived.
func (e *engine) install(ctx context.Context, next *release, version uint64, g *guard, names *nameGraph) (err error) {
	load := func(searchPath string) (*remote.Catalog, error) {
		if _, err := e.admin.Run(ctx, "SET search_path = "+duck.QuoteString(searchPath), nil, nil); err != nil {
			return nil, err
		}
		return loadCatalog(ctx, e.admin.Conn, e.whole.databases, g, next.definitions)
	}
	if next.catalog, err = load("system.main"); err != nil {
		return err
	}
	if next.loose = unboundViews(next.catalog, next.definitions); next.loose != nil {
		if next.catalog, err = load(e.whole.defaultPath()); err != nil {
			return err
		}
	}
	next.sequence, next.catalog.Version = e.current.sequence+1, version
	if e.foreign.amend(next.catalog); names == nil {
		names = newNameGraph(next.catalog, e.builtins, next.definitions, e.folders.open())
	}
	e.latest = newPublished(next.catalog, next.sequence, g, names)
	e.current, next.scopes = next, map[*scope]*published{}
	return nil
}

func unboundViews(catalog *remote.Catalog, definitions []*definition) (views []*definition) {
	unbound := map[[3]string]bool{}
	for _, db := range catalog.Databases {
		for _, schema := range db.Schemas {
			for _, t := range schema.Tables {
				if t.View && t.Columns == nil {
					unbound[[3]string{db.Name, schema.Name, t.Name}] = true
				}
			}
		}
	}
	for _, d := range definitions {
		if d.kind == kindView && unbound[[3]string{d.database, d.schema, d.label}] {
			views = append(views, d)
		}
	}
	return views
}

// refresh renews the row estimates.
func (e *engine) refresh(ctx context.Context) error {
	_ = e.listForeign(ctx, listingPause) // An engine that is down keeps its tables.
	e.schema.Lock()
	defer e.schema.Unlock()
	next := &release{definitions: e.current.definitions, attached: e.current.attached}
	return e.install(ctx, next, e.latest.version, e.latest.guard, e.latest.names)
}

// catalog returns what is current in a scope.
func (e *engine) catalog(s *scope) *published {
	e.schema.RLock()
	defer e.schema.RUnlock()
	return e.catalogLocked(s)
}

// catalogLocked derives a fenced scope's catalog when it is first needed, from nothing but its own definitions.
func (e *engine) catalogLocked(s *scope) *published {
	if !s.fenced {
		return e.latest
	}
	e.deriving.Lock()
	defer e.deriving.Unlock()
	r := e.current
	if r.scopes[s] == nil {
		definitions := slices.DeleteFunc(slices.Clone(r.definitions), func(d *definition) bool { return !s.has(d.database) })
		g := newGuard(e.lexer, e.builtins, definitions, e.folders, s.newFence(r))
		catalog := g.visible(r.catalog)
		catalog.Version = catalog.Version ^ s.boot | 1
		p := newPublished(catalog, r.sequence, g, newNameGraph(catalog, e.builtins, definitions, e.folders.open()))
		for _, d := range definitions {
			if g.hides(d.name, d.isMacro()) || slices.Contains(r.loose, d) {
				p.partial = append(p.partial, d.database)
			}
		}
		p.shadows, r.scopes[s] = g.shadows(s.databases, definitions), p
	}
	return r.scopes[s]
}

// describe reads the catalog as a transaction sees it after its own DDL, which has passed g.
func (e *engine) describe(ctx context.Context, w *worker, version uint64, g *guard) (_ *published, err error) {
	var macros []*definition
	if !e.noMacros.Load() {
		if macros, err = loadDefinitions(ctx, w.Conn, listUserMacros, nil); err != nil {
			return nil, err
		}
	}
	catalog, err := loadCatalog(ctx, w.Conn, w.scope.databases, g, macros)
	if err != nil {
		return nil, err
	}
	catalog.Version = version
	e.foreign.amend(catalog)
	return newPublished(g.visible(catalog), 0, g, &nameGraph{}), nil // It counts as changing everything.
}
