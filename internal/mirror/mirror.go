package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// ErrNameClash means that a site's database has a name that is taken.
var ErrNameClash = errors.New("name clash")

// A Mirror holds the mirrored databases of one DuckDB instance, which several pools may share. Its zero value is empty.
type Mirror struct {
	mu        sync.Mutex
	databases map[string]*database
	names     atomic.Pointer[map[string]bool] // the keys of databases, for readers that must not wait
}

type database struct {
	holders map[*Holder]bool
	applied definitions
}

// A Holder is one pool's claim on the databases of one site.
type Holder struct {
	Addr string
	Pool *duck.Conn // the pool's own idle connection, used under the mirror's lock
}

// Has reports whether the database with this folded name is a mirror.
func (m *Mirror) Has(database string) bool {
	names := m.names.Load()
	return names != nil && (*names)[database]
}

// Names lists the mirrors.
func (m *Mirror) Names() map[string]bool {
	if names := m.names.Load(); names != nil {
		return *names
	}
	return nil
}

// Sync makes the mirror show x.
func (m *Mirror) Sync(ctx context.Context, h *Holder, x *Index) error {
	ctx = context.WithValue(context.WithoutCancel(ctx), syncing{}, x)
	wanted := x.definitions(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	current := definitions{}
	for _, db := range x.Databases {
		d, err := m.hold(ctx, h, db.Name)
		if err != nil {
			return err
		}
		maps.Copy(current, d.applied)
	}
	changes := diff(current, wanted)
	// A transaction writes to one database.
	for name := range m.databases {
		part := maps.Clone(changes)
		maps.DeleteFunc(part, func(key Key, _ string) bool { return key.Database != name })
		if err := applyAtomically(ctx, h.Pool, part); err != nil {
			return fmt.Errorf("hybridduck: mirroring database %q: %w", name, err)
		}
		m.record(part)
	}
	return nil
}

type syncing struct{}

// Prepare lets c serve as a Holder's connection.
func Prepare(c *duck.Conn) error {
	return c.Register(TableFunction, 3, func(ctx context.Context, args []string) (duck.Table, error) {
		if x, ok := ctx.Value(syncing{}).(*Index); ok {
			if t, _ := x.Lookup(NewKey(sqltext.Table, args[0], args[1], args[2])); t != nil {
				return duck.Table{Columns: Placeholder(t)}, nil
			}
		}
		return duck.Table{}, errors.New("hybridduck: the mirror's connection reads no table")
	})
}

// Placeholder gives a table's columns for the making of its view, which needs no true types: it is bound afresh at each use.
func Placeholder(t *Table) []duck.Column {
	columns := []duck.Column{}
	for _, c := range t.Columns {
		columns = append(columns, duck.Column{Name: c.Name, Type: "VARCHAR"})
	}
	if len(columns) == 0 {
		return []duck.Column{{Name: "unbound", Type: "VARCHAR"}}
	}
	return columns
}

func applyAtomically(ctx context.Context, c *duck.Conn, changes Changes) error {
	if len(changes) == 0 {
		return nil
	}
	if _, err := c.Run(ctx, "BEGIN", nil, nil); err != nil {
		return err
	}
	end, err := "COMMIT", changes.Apply(ctx, c)
	if err != nil {
		end = "ROLLBACK"
	}
	_, endErr := c.Run(ctx, end, nil, nil)
	return errors.Join(err, endErr)
}

func (m *Mirror) hold(ctx context.Context, h *Holder, name string) (*database, error) {
	key := sqltext.Fold(name)
	d := m.databases[key]
	if d == nil {
		// READ_WRITE, or the mirror would take on a read-only DSN's mode.
		if _, err := h.Pool.Run(ctx, "ATTACH ':memory:' AS "+duck.QuoteName(name)+" (READ_WRITE)", nil, nil); err != nil {
			return nil, fmt.Errorf("hybridduck: %w: database %q of site %s: %w", ErrNameClash, name, h.Addr, err)
		}
		d = &database{holders: map[*Holder]bool{}, applied: definitions{}}
		if m.databases == nil {
			m.databases = map[string]*database{}
		}
		m.databases[key] = d
		m.publish()
	}
	for other := range d.holders {
		if other != h && (other.Pool == h.Pool || other.Addr != h.Addr) {
			return nil, fmt.Errorf("hybridduck: %w: sites %s and %s both have a database %q", ErrNameClash, other.Addr, h.Addr, name)
		}
	}
	d.holders[h] = true
	return d, nil
}

func (m *Mirror) publish() {
	names := map[string]bool{}
	for name := range m.databases {
		names[name] = true
	}
	m.names.Store(&names)
}

func (m *Mirror) record(changes Changes) {
	for key, def := range changes {
		if d := m.databases[key.Database]; d != nil && def == "" {
			delete(d.applied, key)
		} else if d != nil {
			d.applied[key] = def
		}
	}
}

// Commit runs commit, which ends a user's transaction that applied the changes itself. No Sync runs meanwhile,
// since it would conflict with them.
func (m *Mirror) Commit(changes Changes, commit func() error) error {
	if len(changes) == 0 {
		return commit()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	err := commit()
	if err == nil {
		m.record(changes)
	}
	return err
}

// Release drops h's claims, and detaches the databases that nobody holds any more.
func (m *Mirror) Release(h *Holder) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, d := range m.databases {
		if delete(d.holders, h); len(d.holders) == 0 {
			delete(m.databases, name)
			_, detachErr := h.Pool.Run(context.Background(), "DETACH "+duck.QuoteName(name), nil, nil)
			err = errors.Join(err, detachErr)
		}
	}
	m.publish()
	return err
}
