package server

import (
	"slices"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

// pushInterval is the least time between two pushes to a watcher.
const pushInterval = 10 * time.Millisecond

// versions knows when each table last changed, by a clock that counts commits.
type versions struct {
	mu      sync.Mutex
	clock   uint64
	changed map[string]uint64
	// committing counts the commits under way, whose rows a snapshot may or may not hold.
	committing map[string]int
	ticked     chan struct{} // closed at the next commit
}

func newVersions() *versions {
	return &versions{changed: map[string]uint64{}, committing: map[string]int{}, ticked: make(chan struct{})}
}

func (v *versions) now() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.clock
}

// begin announces a commit that may change the tables.
func (v *versions) begin(tables []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, table := range tables {
		v.committing[table]++
	}
}

// end counts the commit, whether or not it succeeded.
func (v *versions) end(tables []string) (changes protocol.Changes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.clock++; slices.Contains(tables, protocol.Everything) {
		clear(v.changed)
	}
	for _, table := range tables {
		if v.committing[table]--; v.committing[table] == 0 {
			delete(v.committing, table)
		}
		v.changed[table], changes = v.clock, append(changes, protocol.Change{Table: table, Clock: v.clock})
	}
	close(v.ticked)
	v.ticked = make(chan struct{})
	return changes
}

// same reports whether a snapshot that was taken after clock holds the same rows of the tables as the
// lineage's did. Both snapshots must have been taken already.
func (v *versions) same(l *protocol.Lineage, clock uint64) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	stands := func(table string) bool { return v.committing[table] == 0 && v.changed[table] <= min(clock, l.Clock) }
	for _, table := range l.Tables {
		if !stands(table) {
			return false
		}
	}
	return stands(protocol.Everything)
}

// since returns the changes after clock, the present clock, and a channel that is closed at the next change.
func (v *versions) since(clock uint64) (changes protocol.Changes, now uint64, ticked <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for table, at := range v.changed {
		if at > clock {
			changes = append(changes, protocol.Change{Table: table, Clock: at})
		}
	}
	return changes, v.clock, v.ticked
}

// watch pushes changes for as long as the client listens.
func (r *request) watch() error {
	for clock, first := uint64(0), true; ; first = false {
		changes, now, ticked := r.scope.versions.since(clock)
		if clock = now; first || len(changes) > 0 {
			r.add(protocol.KindChanges, 0, &changes)
		}
		if err := r.flush(); err != nil {
			return err
		}
		select {
		case <-ticked:
			time.Sleep(pushInterval)
		case <-r.stream.Context().Done():
			return nil
		}
	}
}
