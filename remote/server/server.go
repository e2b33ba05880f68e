// Package server is a hybridduck site: it serves DuckDB databases to clients that hold a token, and
// trusts none of their statements.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

// DefaultListen is the address of a server whose Config names none.
const DefaultListen = "127.0.0.1:7447"

// Config describes a server.
type Config struct {
	// Listen is HOST:PORT, for both UDP and TCP. Port 0 picks a free one.
	Listen string
	// StateDir holds the key and the tokens, and is made if missing. If empty, they last until Close.
	StateDir string
	// Databases are served under their names. The first is the default.
	Databases []Database
	// AllowDirs are folders whose files statements may read, and never write. Start refuses one that holds
	// a database, the state, the temporary or the working folder, or one of PrivateFiles.
	AllowDirs    []string
	PrivateFiles []string
	// Certificate, if set, is presented in place of the server's own key, and Token carries no pin.
	Certificate *tls.Certificate
	Limits      Limits
	// Logger gets no token, SQL text or value. Nil logs nothing.
	Logger *slog.Logger
}

// A Database is a DuckDB file, which is created if missing, or ":memory:", or else another engine.
type Database struct {
	Name, Path string
	// Engine is the caller's to close, after the server.
	Engine Engine
}

// Limits bound what clients can make a server do. Zero means the default.
type Limits struct {
	// Connections is the most clients at once. The default is 1,024.
	Connections int
	// Statements is the most statements and transactions that are open at once. The default is 1,024.
	Statements int
	// UploadBytes is the most memory that the inputs of all open statements hold. The default is 8 GiB.
	UploadBytes int64
	// StatementTime interrupts a statement that has been open for longer. The default is 12 hours.
	StatementTime time.Duration
	// IdleTime ends a transaction or a statement that waits longer for its next step. The default is 10 minutes.
	IdleTime time.Duration
	// Memory is DuckDB's memory_limit, such as "8GB". The default is DuckDB's.
	Memory string
}

// A Server is a running site.
type Server struct {
	limits     Limits
	log        *slog.Logger
	state      *State
	token      protocol.Token
	engine     *engine
	listener   *transport.Listener
	held       *protocol.Held[heldKey, *duck.Relation]
	logins     loginLimiter
	metrics    metrics
	draining   atomic.Bool
	strangers  atomic.Int64 // connections that have not logged in
	inputBytes atomic.Int64 // held for all statements
	troubled   atomic.Bool  // a request has failed since the last look at the databases
	failed     chan error

	stopPatrol func() // and wait for it

	closeOnce sync.Once
	closeErr  error

	mu      sync.Mutex
	closed  bool
	clients map[uint64]*client // those that have left stay for a while, for the sake of their writes
}

// Start returns a server that is accepting connections.
func Start(config Config) (*Server, error) {
	s := &Server{limits: config.Limits, log: config.Logger, failed: make(chan error, 1), clients: map[uint64]*client{}}
	s.held = protocol.NewHeld[heldKey, *duck.Relation](heldUploadBytes)
	s.limits.Connections = cmp.Or(s.limits.Connections, 1024)
	s.limits.Statements = cmp.Or(s.limits.Statements, 1024)
	s.limits.UploadBytes = cmp.Or(s.limits.UploadBytes, 8<<30)
	s.limits.StatementTime = cmp.Or(s.limits.StatementTime, 12*time.Hour)
	s.limits.IdleTime = cmp.Or(s.limits.IdleTime, 10*time.Minute)
	if l := s.limits; l.Connections < 0 || l.Statements < 0 || l.UploadBytes < 0 || l.StatementTime < 0 || l.IdleTime < 0 {
		return nil, errors.New("a limit cannot be negative")
	}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	folders, err := newFolders(&config)
	if err != nil {
		return nil, err
	}
	if s.state, err = OpenState(config.StateDir); err != nil {
		return nil, err
	}
	if s.token, err = s.state.ownerToken(); err != nil {
		return nil, err
	}
	certificate := s.state.certificate
	if config.Certificate != nil {
		certificate, s.token.Pin = *config.Certificate, ""
	}
	if s.engine, err = openEngine(config.Databases, s.limits, folders); err != nil {
		return nil, err
	}
	tlsConfig := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13}
	s.listener, err = transport.Listen(cmp.Or(config.Listen, DefaultListen), tlsConfig, s.state.derive("stateless reset"), 2*s.limits.Connections+spareStrangers, s.serve)
	if err != nil {
		return nil, errors.Join(err, s.engine.close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	var patrol sync.WaitGroup
	patrol.Go(func() { s.patrol(ctx) })
	s.stopPatrol = func() { cancel(); patrol.Wait() }
	s.log.Info("serving", "addr", s.Addr(), "databases", len(config.Databases), "protocol", protocol.Version)
	return s, nil
}

// Addr returns the HOST:PORT on which the server listens.
func (s *Server) Addr() string { return s.listener.Addr().String() }

// Token returns the owner's read-write token, which a restart with the same state keeps valid.
func (s *Server) Token() string { return s.token.Text() }

// URL returns quic://TOKEN@HOST:PORT. For a server on every interface, the host is the loopback address.
func (s *Server) URL() string {
	addr := *s.listener.Addr().(*net.UDPAddr)
	if addr.IP.IsUnspecified() {
		addr.IP = net.IPv4(127, 0, 0, 1)
	}
	return "quic://" + s.Token() + "@" + addr.String()
}

// State returns the server's key and tokens.
func (s *Server) State() *State { return s.state }

// Exec runs the embedding program's own SQL, unchecked but with no files beyond AllowDirs, and publishes the
// catalog that results. Clients' statements wait to start meanwhile.
func (s *Server) Exec(ctx context.Context, script string) error { return s.engine.exec(ctx, script) }

// Failed delivers an error if DuckDB invalidates a database. The server is then of no use until it is
// closed and started again.
func (s *Server) Failed() <-chan error { return s.failed }

// Shutdown refuses new work, waits until the open statements and transactions have ended or ctx has, and closes.
func (s *Server) Shutdown(ctx context.Context) error {
	s.draining.Store(true)
	for s.engine.busy() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	// Replies that have been queued need time to arrive.
	for before := uint64(0); ctx.Err() == nil; {
		sent, rtt := s.sending()
		if sent == before {
			break
		}
		before = sent
		time.Sleep(min(3*rtt, time.Second) + 10*time.Millisecond)
	}
	return s.Close()
}

// sending returns the bytes sent to the present clients, and their longest round trip.
func (s *Server) sending() (sent uint64, rtt time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		if c.conn != nil {
			stats := c.conn.Stats()
			sent, rtt = sent+stats.Sent, max(rtt, stats.MinRTT)
		}
	}
	return sent, rtt
}

// Close interrupts what is running, rolls back what is open, and closes the databases.
func (s *Server) Close() error {
	s.closeOnce.Do(func() {
		s.draining.Store(true)
		s.mu.Lock()
		s.closed = true
		for _, c := range s.clients {
			if c.conn != nil {
				c.conn.Close("the server is shutting down")
			}
		}
		s.mu.Unlock()
		err := s.listener.Close()
		s.stopPatrol()
		s.closeErr = errors.Join(err, s.engine.close())
		s.log.Info("stopped")
	})
	return s.closeErr
}
