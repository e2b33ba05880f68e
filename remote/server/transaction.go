package server

import (
	"context"
	"errors"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// A transaction is a snapshot on a borrowed worker: a user's, or one statement's.
type transaction struct {
	engine   *engine
	worker   *worker
	catalog  *published // of the snapshot, with the transaction's own DDL
	readOnly bool
	ddl      bool
	clock    uint64 // read before the snapshot was taken
	written  change
	// suspect is set after an error, which may or may not have aborted the transaction.
	suspect bool
}

func (e *engine) begin(s *scope, readOnly bool) (*transaction, error) {
	w, err := e.acquire(s)
	if err != nil {
		return nil, err
	}
	sql := "BEGIN"
	if readOnly {
		sql = "BEGIN READ ONLY"
	}
	e.schema.RLock()
	t := &transaction{engine: e, worker: w, catalog: e.catalogLocked(s), readOnly: readOnly, clock: s.versions.now(), written: change{}}
	if w.shadows != t.catalog.shadows {
		w.forget()
		w.shadows = t.catalog.shadows
		_, err = w.Run(context.Background(), w.shadows, nil, nil)
	}
	if err == nil {
		err = w.control(sql)
	}
	e.schema.RUnlock()
	if err != nil {
		w.marked = true
		e.release(w)
		return nil, err
	}
	return t, nil
}

// rollback ends the transaction, unless it has ended.
func (t *transaction) rollback() {
	if w := t.worker; w != nil {
		w.marked = w.marked || w.control("ROLLBACK") != nil // Closing a marked one rolls back too.
		t.worker = nil
		t.engine.release(w)
	}
}

// commit ends the transaction either way. After DDL it returns the catalog that it has published.
func (t *transaction) commit() (*published, error) {
	w, e := t.worker, t.engine
	// DuckDB answers the COMMIT of an aborted transaction with a silent rollback.
	if t.suspect && w.control("SELECT 1") != nil {
		t.rollback()
		return nil, duck.NewError("TransactionContext Error: the transaction was aborted by an earlier error, and has been rolled back")
	}
	if t.readOnly {
		t.rollback()
		return nil, nil
	}
	t.worker = nil
	defer e.release(w)
	if t.ddl {
		e.schema.Lock()
		defer e.schema.Unlock()
	}
	if err := w.control("COMMIT"); err != nil {
		w.marked = true
		return nil, err
	}
	if !t.ddl {
		return nil, nil
	}
	if err := e.publish(context.Background()); err != nil {
		return nil, errors.Join(errCatalogLost, err)
	}
	return e.catalogLocked(w.scope), nil
}

// errCatalogLost means that DDL was committed and the catalog could not be read afterwards.
var errCatalogLost = errors.New("the catalog could not be read after a commit")
