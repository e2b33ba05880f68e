package server

import (
	"bytes"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

const (
	// writeMemory is how long the writes of a connection that has ended stay on record.
	writeMemory = 10 * time.Minute
	// loggedWrites covers every write that a connection can have in flight.
	loggedWrites = 2 * transport.MaxStreams
	// mayHaveCommitted stands in the log for a commit that failed in storage.
	mayHaveCommitted = -1
)

// A writeLog remembers a connection's latest commits, for a client that lost the reply.
type writeLog struct {
	mu        sync.Mutex
	changed   map[uint64]int64 // rows, by write number
	forgotten uint64           // nothing is known of the numbers up to this one
}

func (l *writeLog) record(number uint64, changed int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = map[uint64]int64{}
	}
	if len(l.changed) >= 2*loggedWrites {
		l.forgotten += loggedWrites
		maps.DeleteFunc(l.changed, func(n uint64, _ int64) bool { return n <= l.forgotten })
		if len(l.changed) >= 2*loggedWrites { // The numbers have gaps.
			for n := range l.changed {
				l.forgotten = max(l.forgotten, n)
			}
			clear(l.changed)
		}
	}
	l.changed[number] = changed
}

var errNoRecord = errors.New("the site has no record of the write")

func (l *writeLog) lookup(number uint64) (changed int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed, found := l.changed[number]
	switch {
	case found && changed != mayHaveCommitted:
		return changed, nil
	case found || number <= l.forgotten:
		return 0, errNoRecord
	}
	return 0, &protocol.Error{Code: protocol.CodeNotCommitted}
}

// commit commits t as the given write, and adds the new catalog to the reply if there is one.
func (r *request) commit(t *transaction, number uint64, changed int64) error {
	var catalog *published
	var err error
	if t.ddl {
		t.written[protocol.Everything] = r.scope.databases
	}
	if changes := t.engine.commit(r.scope, t.written, func() { catalog, err = t.commit() }); changes != nil {
		r.add(protocol.KindChanges, 0, &changes)
	}
	switch e, _ := errors.AsType[*duckdb.Error](err); {
	case err == nil, errors.Is(err, errCatalogLost):
		r.writes.record(number, changed)
	case e != nil && (e.Type == duckdb.ErrorTypeTransaction || e.Type == duckdb.ErrorTypeConstraint):
		return err
	default:
		r.writes.record(number, mayHaveCommitted)
	}
	if err != nil {
		return unsureError{err}
	}
	if catalog != nil {
		r.addCatalog(catalog)
	}
	return nil
}

// outcome tells whether a write was committed. It first ends the write's connection and waits for all
// its work, so a "no" stays true.
func (r *request) outcome(f protocol.Frame) (changed int64, err error) {
	var id protocol.WriteID
	if err := f.Decode(&id); err != nil {
		return 0, err
	}
	s := r.server
	s.mu.Lock()
	old := s.clients[id.Conn]
	if old == nil || old == r.client || !bytes.Equal(old.hash, r.hash) {
		s.mu.Unlock()
		return 0, errNoRecord
	}
	conn := old.conn
	s.mu.Unlock()
	if conn != nil {
		conn.Close("the client has connected again")
	}
	select {
	case <-old.done:
		changes, _, _ := r.scope.versions.since(0)
		r.add(protocol.KindChanges, 0, &changes)
		return old.writes.lookup(id.Number)
	case <-r.stream.Context().Done():
		return 0, errNoRecord
	}
}
