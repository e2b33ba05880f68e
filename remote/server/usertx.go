package server

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

var (
	errTxLost  = duck.NewError("TransactionContext Error: the transaction is no longer open on the site")
	errTxLimit = unavailable("this connection has too many transactions that it never ended")
)

// A userTx is a transaction that spans statements, which take turns on it step by step.
type userTx struct {
	// ctx ends when the transaction is aborted, and interrupts the running step.
	ctx    context.Context
	cancel context.CancelCauseFunc
	idle   *time.Timer
	limit  time.Duration

	mu sync.Mutex
	*transaction
}

// userTx finds a statement's transaction, or begins it.
func (r *request) userTx(id protocol.Tx) (*userTx, error) {
	s := r.server
	r.mu.Lock()
	defer r.mu.Unlock()
	switch tx := r.txs[id.ID]; {
	case tx != nil:
		return tx, nil
	case !id.Begin:
		return nil, errTxLost
	case s.draining.Load():
		return nil, errShuttingDown
	case len(r.txs) >= 4*s.limits.Statements:
		return nil, errTxLimit
	}
	t, err := s.engine.begin(r.scope, id.ReadOnly || r.grant.ReadOnly)
	if err != nil {
		return nil, err
	}
	tx := newUserTx(t, s.limits.IdleTime)
	r.txs[id.ID] = tx
	return tx, nil
}

func newUserTx(t *transaction, limit time.Duration) *userTx {
	tx := &userTx{transaction: t, limit: limit}
	tx.ctx, tx.cancel = context.WithCancelCause(context.Background())
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.idle = time.AfterFunc(limit, func() {
		tx.abort(duck.NewError(fmt.Sprintf("TransactionContext Error: the site rolled back the transaction after it was idle for %v", limit)))
	})
	return tx
}

// use runs f as the only user of a live transaction.
func (tx *userTx) use(f func(*transaction) error) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ctx.Err() != nil {
		return context.Cause(tx.ctx)
	}
	tx.idle.Stop()
	defer func() {
		if tx.worker != nil {
			tx.idle.Reset(tx.limit)
		} else {
			tx.cancel(errTxLost)
		}
	}()
	return f(tx.transaction)
}

// abort rolls back, unless the transaction has ended. Later uses fail with cause.
func (tx *userTx) abort(cause error) {
	tx.cancel(cause)
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.idle.Stop()
	tx.rollback()
}

func (r *request) endTx(f protocol.Frame) error {
	var m protocol.EndTx
	if err := f.Decode(&m); err != nil {
		return err
	}
	r.mu.Lock()
	tx := r.txs[m.Tx.ID]
	delete(r.txs, m.Tx.ID)
	if tx == nil && m.Tx.Begin && len(r.txs) < r.server.limits.Statements {
		// Its first statement may still be on the way, and must not begin it.
		r.txs[m.Tx.ID] = newUserTx(&transaction{}, 0)
		r.txs[m.Tx.ID].cancel(errTxLost)
	}
	r.mu.Unlock()
	if tx == nil {
		if m.Commit && !m.Tx.Begin {
			return errTxLost
		}
		return nil
	}
	defer tx.abort(errTxLost)
	if !m.Commit {
		return nil
	}
	return tx.use(func(t *transaction) error { return r.commit(t, m.WriteNumber, 0) })
}
