package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

const handshakeTimeout = 10 * time.Second

// A Listener accepts connections on one port number, over UDP and TCP.
type Listener struct {
	tls      *tls.Config
	udp      *net.UDPConn
	tcp      net.Listener
	quic     *quic.Transport
	handle   func(Conn)
	sockets  chan struct{} // one element for each TCP connection
	bonds    bonder
	ctx      context.Context
	cancel   context.CancelFunc
	routines sync.WaitGroup
}

// Listen calls handle, in a goroutine of its own, for each connection; handle returns when it has
// ended. resetKey, if it is the same after a restart, tells old clients at once to connect again.
// limit bounds the TCP connections, and the bonds.
func Listen(addr string, tlsConfig *tls.Config, resetKey [32]byte, limit int, handle func(Conn)) (*Listener, error) {
	l := &Listener{tls: tlsConfig, handle: handle, sockets: make(chan struct{}, limit)}
	l.bonds = bonder{lanes: make(chan struct{}, limit*bondLanes), forming: map[bondID][]lane{}}
	if err := l.bind(addr); err != nil {
		return nil, err
	}
	l.quic = &quic.Transport{Conn: l.udp, StatelessResetKey: (*quic.StatelessResetKey)(&resetKey)}
	direct, err := l.quic.Listen(withALPN(tlsConfig, alpn, laneALPN), serverConfig())
	if err != nil {
		return nil, errors.Join(err, l.udp.Close(), l.tcp.Close())
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.routines.Go(func() {
		for {
			conn, err := direct.Accept(l.ctx)
			if err != nil {
				return
			}
			l.routines.Go(func() { l.serveQUIC(&quicConn{conn, func() {}}) })
		}
	})
	l.routines.Go(l.acceptSockets)
	return l, nil
}

func serverConfig() *quic.Config {
	// A client that has not logged in reads nothing away, so it can make the server hold only the first window.
	c := quicConfig(2*quicWindow, handshakeTimeout)
	c.MaxConnectionReceiveWindow = 1 << 30
	c.MaxIncomingStreams = MaxStreams
	return c
}

// bind takes the same port for both protocols. For port 0 that can take a few tries.
func (l *Listener) bind(addr string) error {
	want, err := net.ResolveUDPAddr("udp", addr)
	if err != nil {
		return err
	}
	for try := 0; ; try++ {
		if l.udp, err = net.ListenUDP("udp", want); err != nil {
			return err
		}
		if l.tcp, err = net.Listen("tcp", l.udp.LocalAddr().String()); err == nil {
			return nil
		}
		if err = errors.Join(err, l.udp.Close()); want.Port != 0 || try == 20 {
			return err
		}
	}
}

// Addr returns the address that was bound.
func (l *Listener) Addr() net.Addr { return l.udp.LocalAddr() }

// Close drops every connection that is still open, and waits for the handlers.
func (l *Listener) Close() error {
	l.cancel()
	err := errors.Join(l.tcp.Close(), l.quic.Close(), l.udp.Close())
	l.routines.Wait()
	return err
}

func (l *Listener) acceptSockets() {
	for {
		conn, err := l.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // Out of file descriptors, most likely.
			time.Sleep(50 * time.Millisecond)
			continue
		}
		select {
		case l.sockets <- struct{}{}:
			l.routines.Go(func() {
				l.serveTCP(conn)
				<-l.sockets
			})
		default:
			_ = conn.Close()
		}
	}
}

func (l *Listener) serveQUIC(conn *quicConn) {
	if conn.ConnectionState().TLS.NegotiatedProtocol == laneALPN {
		l.bonds.join(conn, l.serveMux)
	} else {
		l.handle(conn)
	}
}

func (l *Listener) serveMux(conn Conn) {
	defer conn.Close("")
	defer context.AfterFunc(l.ctx, func() { conn.Close("") })()
	l.handle(conn)
}

func (l *Listener) serveTCP(raw net.Conn) {
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	if conn, err := acceptTCP(ctx, raw, l.tls); err == nil {
		l.serveMux(conn)
	}
}
