package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

const (
	loginTimeout  = 10 * time.Second
	maxHelloBytes = 1024
	// spareStrangers lets a client connect twice before it logs in, as it does to a near site, under any limit.
	spareStrangers = 8
)

// A client is one connection.
type client struct {
	server *Server
	id     uint64
	origin netip.Addr
	hash   []byte // of its secret
	writes writeLog
	done   chan struct{} // closed when nothing runs for it any more

	// Guarded by server.mu. When the connection has ended, conn is nil and left is set.
	conn transport.Conn
	left time.Time
}

// A peer is a client while it is connected.
type peer struct {
	*client
	conn  transport.Conn
	name  string // of its token
	scope *scope
	up    protocol.Meter

	mu  sync.Mutex
	txs map[uint64]*userTx
}

// serve runs a connection to its end.
func (s *Server) serve(conn transport.Conn) {
	p := &peer{client: &client{server: s, id: rand.Uint64(), conn: conn, done: make(chan struct{})}, conn: conn, txs: map[uint64]*userTx{}}
	p.up.Received = func() uint64 { return conn.Stats().Received }
	if !p.login() {
		return
	}
	defer s.metrics.connections.Add(-1)
	s.log.Info("connected", "client", conn.RemoteAddr().String(), "name", p.name)
	var streams sync.WaitGroup
	for {
		stream, err := conn.AcceptStream(conn.Context())
		if err != nil {
			break
		}
		streams.Go(func() { p.handle(stream, 0, p.dispatch) })
	}
	streams.Wait()
	for _, tx := range p.txs {
		tx.abort(errTxLost)
	}
	s.leave(p.client)
	s.held.Drop(func(k heldKey) bool { return k.conn == p.id })
	s.log.Info("disconnected", "client", conn.RemoteAddr().String(), "name", p.name)
}

// login serves the first stream, which must be a Hello, and closes the connection unless it passes.
func (p *peer) login() (ok bool) {
	s := p.server
	defer s.strangers.Add(-1)
	if s.strangers.Add(1) > int64(s.limits.Connections+spareStrangers) {
		s.metrics.refusedConnections.Add(1)
		p.conn.Close("too many clients are logging in")
		return false
	}
	ctx, cancel := context.WithTimeout(p.conn.Context(), loginTimeout)
	defer cancel()
	if stream, err := p.conn.AcceptStream(ctx); err == nil {
		deadline, _ := ctx.Deadline()
		_, _ = stream.SetReadDeadline(deadline), stream.SetWriteDeadline(deadline) // They cannot fail.
		p.handle(stream, maxHelloBytes, func(r *request, f protocol.Frame) error {
			err := p.hello(r, f)
			ok = err == nil
			return err
		})
	}
	if !ok {
		select { // The client closes once it has read the refusal.
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
		p.conn.Close("not logged in")
	}
	return ok
}

func (p *peer) hello(r *request, f protocol.Frame) error {
	s := p.server
	var hello protocol.Hello
	if f.Kind != protocol.KindHello || f.Decode(&hello) != nil {
		return protocol.ErrMalformed
	}
	if hello.Version != protocol.Version {
		return fmt.Errorf("the site speaks protocol version %d and the client version %d: upgrade the older one", protocol.Version, hello.Version)
	}
	p.origin, p.hash = origin(p.conn.RemoteAddr().String()), hashSecret(hello.Secret)
	grant, err := s.admit(p.client)
	if err != nil {
		return err
	}
	p.name = grant.Name
	if p.scope, err = s.engine.scopeOf(grant.Databases); err != nil {
		return err
	}
	if err := s.enter(p.client); err != nil {
		return err
	}
	r.add(protocol.KindWelcome, 0, &protocol.Welcome{Boot: p.scope.boot, Conn: p.id})
	r.addCatalog(s.engine.catalog(p.scope))
	r.add(protocol.KindEnd, 0, &protocol.End{})
	return nil
}

func (s *Server) enter(c *client) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errShuttingDown
	}
	if s.metrics.connections.Load() >= int64(s.limits.Connections) {
		s.metrics.refusedConnections.Add(1)
		return unavailable(fmt.Sprintf("the site is at its limit of %d connections", s.limits.Connections))
	}
	s.metrics.connections.Add(1)
	s.clients[c.id] = c
	return nil
}

// leave keeps a client's writes on record for a while, and forgets those of older ones.
func (s *Server) leave(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.conn, c.left = nil, time.Now()
	close(c.done)
	maps.DeleteFunc(s.clients, func(_ uint64, old *client) bool {
		return old.conn == nil && c.left.Sub(old.left) > writeMemory
	})
	if len(s.clients) > 4*s.limits.Connections {
		delete(s.clients, c.id)
	}
}

// handle runs one stream. Neither a client's bytes nor a fault here may end the process.
func (p *peer) handle(stream transport.Stream, limit int, serve func(*request, protocol.Frame) error) {
	r := &request{peer: p, stream: stream, in: protocol.NewReader(stream)}
	r.in.Limit, r.in.Meter = limit, &p.up
	err := func() (err error) {
		defer p.server.recoverInto(&err)
		f, err := r.in.Next()
		if err != nil {
			return err
		}
		return serve(r, f)
	}()
	r.end(err)
}

func (s *Server) recoverInto(err *error) {
	if cause := recover(); cause != nil {
		s.log.Error("panic", "stack", string(debug.Stack()))
		*err = fmt.Errorf("the request made the site panic: %v", cause)
	}
}

func (p *peer) dispatch(r *request, f protocol.Frame) (err error) {
	if r.grant, err = p.server.state.authorize(p.hash); err != nil {
		return err
	}
	var end protocol.End
	switch f.Kind {
	case protocol.KindStatement:
		return r.statement(f)
	case protocol.KindPing:
		if p.server.draining.Load() {
			return errShuttingDown
		}
	case protocol.KindProbe:
		err = r.probe()
	case protocol.KindRefresh:
		if err = p.server.engine.refresh(r.stream.Context()); err == nil {
			r.addCatalog(p.server.engine.catalog(p.scope))
		}
	case protocol.KindEndTx:
		err = r.endTx(f)
	case protocol.KindBackup:
		end.Rows, err = r.backup(f)
	case protocol.KindWatch:
		err = r.watch()
	case protocol.KindOutcome:
		end.Changed, err = r.outcome(f)
	default:
		err = errors.Join(protocol.ErrMalformed, errors.New("unknown request"))
	}
	if err == nil {
		end.Rate = int64(p.up.Rate())
		r.add(protocol.KindEnd, 0, &end)
	}
	return err
}

func (r *request) probe() error {
	r.stream.Yield()
	_, err := protocol.SendProbe(r.stream, protocol.ProbeDownBytes, r.conn.Stats().MinRTT, func() time.Duration { return r.conn.Stats().LatestRTT })
	if err == nil {
		_, err = r.up.ReceiveProbe(r.in)
	}
	return err
}
