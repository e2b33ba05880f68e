package server

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A scope is the site as the tokens for one set of databases see it. Each has its own catalog, guard, workers
// and table versions, so nothing that was checked, prepared or cached in one counts in another.
type scope struct {
	databases []string // the first is the default
	fenced    bool     // false for the tokens that name no databases
	// boot stands for the server's start. A client that comes back with another token sees a new site.
	boot     uint64
	versions *versions
}

func newScope(databases []string, fenced bool) *scope {
	return &scope{databases: databases, fenced: fenced, boot: newVersion(), versions: newVersions()}
}

// scopeOf returns the scope of a token that names these databases.
func (e *engine) scopeOf(granted []string) (*scope, error) {
	if granted == nil {
		return e.whole, nil
	}
	databases := slices.DeleteFunc(slices.Clone(e.whole.databases), func(name string) bool { return !hasName(granted, name) })
	if len(databases) == 0 {
		return nil, &protocol.Error{Code: protocol.CodeUnauthorized, Msg: fmt.Sprintf("the site serves none of the token's databases, %q", granted)}
	}
	find := func() int {
		return slices.IndexFunc(e.scopes, func(s *scope) bool { return s.fenced && slices.Equal(s.databases, databases) })
	}
	e.committing.RLock()
	if i := find(); i >= 0 {
		defer e.committing.RUnlock()
		return e.scopes[i], nil
	}
	e.committing.RUnlock()
	e.committing.Lock() // A new scope must not miss the end of a commit that is under way.
	defer e.committing.Unlock()
	if find() < 0 {
		e.scopes = append(e.scopes, newScope(databases, true))
	}
	return e.scopes[find()], nil
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return fold(n) == fold(name) })
}

func (s *scope) has(database string) bool { return hasName(s.databases, database) }

// newFence returns nil unless the scope is fenced.
func (s *scope) newFence(r *release) *fence {
	if !s.fenced {
		return nil
	}
	f := &fence{own: map[string]bool{}, others: map[string]bool{}, loose: map[string]string{}}
	for _, view := range r.loose {
		if s.has(view.database) {
			f.loose[view.name] = view.label
		}
	}
	for _, name := range r.attached {
		if s.has(name) {
			f.own[fold(name)] = true
		} else {
			f.others[fold(name)] = true
		}
	}
	return f
}

func (s *scope) defaultPath() string { return duck.QuoteName(s.databases[0]) + ".main" }

// searchPath returns the setting for a statement's path. In a fenced scope each entry gets a database of its own.
func (s *scope) searchPath(path string) (string, error) {
	switch {
	case path == "":
		return s.defaultPath(), nil
	case !s.fenced:
		return path, nil
	}
	var entries []string
	for _, name := range sqltext.SplitNames(path, ',') {
		if len(name) == 1 && s.has(name[0]) {
			name = append(name, "main")
		} else if len(name) == 1 {
			name = []string{s.databases[0], name[0]}
		}
		if len(name) != 2 || !s.has(name[0]) {
			return "", refusal("the search path is outside the token's databases")
		}
		entries = append(entries, duck.QuoteName(name[0])+"."+duck.QuoteName(name[1]))
	}
	return strings.Join(entries, ","), nil
}

// searched returns the databases that a name without one may be found in.
func (s *scope) searched(path string) (databases []string) {
	if path == "" {
		return s.databases[:1]
	}
	for _, name := range sqltext.SplitNames(path, ',') {
		if len(name) != 2 || !s.has(name[0]) {
			return s.databases
		}
		databases = append(databases, name[0])
	}
	return databases
}

// A change is what a commit may alter: tables by folded name, each with the databases in which it may be.
type change map[string][]string

// commit runs f, which may make the change whether or not it succeeds. Each scope learns of its own databases'
// part, and the writer's is returned.
func (e *engine) commit(writer *scope, c change, f func()) (changes protocol.Changes) {
	e.committing.RLock()
	defer e.committing.RUnlock()
	for _, s := range e.scopes {
		var tables []string
		for table, databases := range c {
			if s == writer || !s.fenced || slices.ContainsFunc(databases, s.has) {
				tables = append(tables, table)
			}
		}
		if len(tables) == 0 {
			continue
		}
		s.versions.begin(tables)
		defer func() {
			if made := s.versions.end(tables); s == writer {
				changes = made
			}
		}()
	}
	f()
	return nil
}
