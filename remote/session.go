package remote

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A Session is one user's state at a site, which is nothing but its open transaction. It is safe for concurrent use.
type Session struct {
	client *Client

	mu sync.Mutex
	tx *transaction
}

// A transaction lives on one connection and ends with it. Its session's mutex guards it.
type transaction struct {
	protocol.Tx
	conn    *connection // nil until a statement has started
	catalog *Catalog
	open    map[*Statement]struct{}
	// doomed is set when the client cannot tell whether one of its writes ran.
	doomed error
}

// NewSession does no I/O.
func (c *Client) NewSession() *Session { return &Session{client: c} }

// Begin opens a transaction, unless one is open. The site learns of it with the first statement.
func (s *Session) Begin(readOnly bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx == nil {
		s.tx = &transaction{Tx: protocol.Tx{ID: rand.Uint64() | 1, Begin: true, ReadOnly: readOnly}, open: map[*Statement]struct{}{}}
	}
}

// Catalog returns the open transaction's catalog, or else the client's.
func (s *Session) Catalog(ctx context.Context) (*Catalog, error) {
	s.mu.Lock()
	var catalog *Catalog
	if s.tx != nil {
		catalog = s.tx.catalog
	}
	s.mu.Unlock()
	if catalog != nil {
		return catalog, nil
	}
	return s.client.Catalog(ctx)
}

// Commit ends the transaction in one round trip, or none if it ran no statement here. One that was
// aborted or lost is an error.
func (s *Session) Commit(ctx context.Context) error {
	s.awaitWrites(ctx)
	tx := s.detach()
	if tx == nil {
		return nil
	}
	defer tx.conn.users.Add(-1)
	if tx.doomed != nil {
		return errors.Join(fmt.Errorf("hybridduck: the transaction was rolled back, because a write in it was cut off: %w", tx.doomed), tx.rollback(ctx))
	}
	request := protocol.EndTx{Tx: tx.Tx, Commit: true, WriteNumber: tx.conn.writes.Add(1)}
	_, err := tx.conn.request(ctx, protocol.KindEndTx, &request)
	switch {
	case NothingSent(err) && ctx.Err() != nil:
		s.abandon(tx)
	case err == nil || NothingSent(err) || tx.ReadOnly:
	case isLost(err):
		_, err = s.client.outcome(ctx, tx.conn, request.WriteNumber, err)
	case errors.Is(err, ctx.Err()):
		s.abandon(tx)
		err = errors.Join(err, ErrOutcomeUnknown)
	}
	return err
}

// Rollback ends the transaction. A lost connection has done that already, so it is no error.
func (s *Session) Rollback(ctx context.Context) error {
	tx := s.detach()
	if tx == nil {
		return nil
	}
	defer tx.conn.users.Add(-1)
	err := tx.rollback(ctx)
	if err != nil && ctx.Err() != nil {
		s.abandon(tx)
	}
	return err
}

// Close rolls back, without waiting.
func (s *Session) Close() {
	if tx := s.detach(); tx != nil {
		tx.conn.users.Add(-1)
		s.abandon(tx)
	}
}

// detach takes the transaction from the session and returns a copy, or nil if the site never heard of it.
func (s *Session) detach() *transaction {
	s.mu.Lock()
	defer s.mu.Unlock()
	tx := s.tx
	if s.tx = nil; tx == nil || tx.conn == nil {
		return nil
	}
	tx.spool()
	return new(*tx)
}

// abandon rolls back in the background.
func (s *Session) abandon(tx *transaction) {
	s.client.spawn(func() {
		ctx, cancel := context.WithTimeout(s.client.ctx, time.Minute)
		defer cancel()
		_ = tx.rollback(ctx) // Failing that, the site's idle limit ends it.
	})
}

func (tx *transaction) rollback(ctx context.Context) error {
	if _, err := tx.conn.request(ctx, protocol.KindEndTx, &protocol.EndTx{Tx: tx.Tx}); !isLost(err) {
		return err
	}
	return nil
}

// spool lets the open statements run to their end: the site runs a transaction's steps one at a time.
func (tx *transaction) spool() {
	for st := range tx.open {
		st.spool()
	}
}

// awaitWrites waits for the writes still under way in the open transaction, so that a commit knows
// whether one was cut off.
func (s *Session) awaitWrites(ctx context.Context) {
	var steps []*Step
	s.mu.Lock()
	if s.tx != nil {
		s.tx.spool()
		for st := range s.tx.open {
			if st.header.Write {
				steps = append(steps, st.issued()...)
			}
		}
	}
	s.mu.Unlock()
	for _, step := range steps {
		_, _ = step.Wait(ctx) // Its error is its issuer's to handle.
	}
}

// A Header is what all the steps of a statement share.
type Header struct {
	// CatalogVersion is the version that the statement was planned against, or zero for no check.
	CatalogVersion uint64
	// Write must be set for a write, in a transaction too. The rows of its Last step come after its commit.
	Write bool
	// Settings holds values, as text, for names in Settings. The site's default applies to the rest.
	Settings map[string]string
	// SearchPath names only the site's databases. Empty means its first.
	SearchPath string
}

// Start opens a statement, waiting for nothing but a dial. Cancelling ctx interrupts the site.
func (s *Session) Start(ctx context.Context, h Header) (*Statement, error) {
	st := &Statement{session: s, wake: make(chan struct{}, 1)}
	st.header = protocol.Statement{CatalogVersion: h.CatalogVersion, Write: h.Write, SearchPath: h.SearchPath}
	if err := st.header.SetSettings(h.Settings); err != nil {
		return nil, unsentError{err}
	}
	conn, err := s.join(ctx, st)
	if err != nil {
		return nil, err
	}
	st.ctx, st.cancel = context.WithCancelCause(ctx)
	if !s.client.spawn(func() { st.run(conn) }) {
		st.finish(errClientClosed, false)
		return nil, unsentError{errClientClosed}
	}
	return st, nil
}

// join makes st part of the open transaction, if there is one, and returns the connection to use.
func (s *Session) join(ctx context.Context, st *Statement) (conn *connection, err error) {
	s.mu.Lock()
	tx := s.tx
	if tx != nil {
		conn = tx.conn
	}
	s.mu.Unlock()
	if conn == nil {
		if conn, err = s.client.connect(ctx); err != nil || tx == nil {
			return conn, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx != tx {
		return nil, unsentError{errors.New("hybridduck: the transaction has ended")}
	}
	if tx.conn == nil {
		tx.conn, tx.catalog = conn, s.client.knownCatalog()
		conn.users.Add(1)
	}
	tx.spool()
	tx.open[st] = struct{}{}
	st.tx, st.header.Tx = tx, tx.Tx
	return tx.conn, nil
}

// update changes a statement's transaction, if it has one.
func (s *Session) update(tx *transaction, change func()) {
	if tx != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		change()
	}
}
