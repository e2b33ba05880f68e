package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/remote/transport"
)

// patrolInterval is how long a revoked token can go on working, and an invalidated database stay unnoticed.
const patrolInterval = time.Second

// patrol looks, until ctx ends, for what no request need show.
func (s *Server) patrol(ctx context.Context) {
	for ticks := time.Tick(patrolInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		s.evict()
		if s.troubled.Swap(false) {
			s.checkHealth()
		}
	}
}

// evict ends the connections whose tokens are no longer good, and so their statements, transactions and watches.
func (s *Server) evict() {
	open := map[*client]transport.Conn{}
	s.mu.Lock()
	for _, c := range s.clients {
		if c.conn != nil {
			open[c] = c.conn
		}
	}
	s.mu.Unlock()
	if len(open) > 0 {
		_ = s.state.reload() // The other tokens still work, and listing them shows the error.
	}
	for c, conn := range open {
		if _, err := s.state.authorize(c.hash); err != nil {
			conn.Close(err.Error())
		}
	}
}

// checkHealth looks whether an error has left a database unusable. DuckDB reports that of a single database,
// whose checkpoint has failed, as a mere IO Error.
func (s *Server) checkHealth() {
	err := s.engine.health()
	if e, ok := errors.AsType[*duckdb.Error](err); !ok || e.Type != duckdb.ErrorTypeFatal && !strings.Contains(e.Msg, "has been invalidated") {
		return
	}
	s.draining.Store(true)
	select {
	case s.failed <- fmt.Errorf("a database must be opened again: %w", err):
		s.log.Error("DuckDB has invalidated a database")
	default:
	}
}
