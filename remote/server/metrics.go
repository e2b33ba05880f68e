package server

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

type metrics struct {
	connections, refusedConnections, failedLogins atomic.Int64
	statements, failedStatements, statementNanos  atomic.Int64
	bytesSent, bytesReceived                      atomic.Int64
}

// observe records a statement. An error's message can quote values, so only its class is logged.
func (s *Server) observe(r *request, start time.Time, err error) {
	took := time.Since(start)
	s.metrics.statements.Add(1)
	s.metrics.statementNanos.Add(int64(took))
	level, result := slog.LevelDebug, "ok"
	if e, ok := errors.AsType[*protocol.Error](err); ok && e.Code == protocol.CodeStale {
		result = "stale catalog"
	} else if err != nil {
		s.metrics.failedStatements.Add(1)
		result = "failed"
	}
	if e, ok := errors.AsType[*duckdb.Error](err); ok && e.Type == duckdb.ErrorTypePermission {
		level, result = slog.LevelWarn, "refused"
	}
	if ctx := r.conn.Context(); s.log.Enabled(ctx, level) {
		s.log.Log(ctx, level, "statement", "client", r.conn.RemoteAddr().String(), "name", r.name, "result", result, "took", took)
	}
}

// Handler serves /healthz, and /metrics in Prometheus's text format. Neither needs a token.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if s.draining.Load() {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		write := func(name, help string, value any) {
			kind := "gauge"
			if strings.HasSuffix(name, "_total") {
				kind = "counter"
			}
			_, _ = fmt.Fprintf(w, "# HELP hybridduck_%[1]s %s\n# TYPE hybridduck_%[1]s %[3]s\nhybridduck_%[1]s %[4]v\n", name, help, kind, value)
		}
		m := &s.metrics
		write("connections", "Open connections.", m.connections.Load())
		write("open_statements", "Open statements and transactions.", s.engine.busy())
		if bytes, err := s.engine.memory(r.Context()); err == nil {
			write("duckdb_memory_bytes", "Memory that counts against DuckDB's limit.", bytes)
		}
		write("refused_connections_total", "Connections over the limit.", m.refusedConnections.Load())
		write("failed_logins_total", "Log-ins with a bad token.", m.failedLogins.Load())
		write("statements_total", "Statements that have ended.", m.statements.Load())
		write("failed_statements_total", "Statements that failed or were abandoned.", m.failedStatements.Load())
		write("statement_seconds_total", "Time for which statements were open.", time.Duration(m.statementNanos.Load()).Seconds())
		write("sent_bytes_total", "Bytes of replies.", m.bytesSent.Load())
		write("received_bytes_total", "Bytes of steps and uploads.", m.bytesReceived.Load())
	})
	return mux
}
