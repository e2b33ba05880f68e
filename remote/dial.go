package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

const (
	// firstUDPRetry is when a client that has fallen back on TCP first looks whether UDP works. It then waits
	// twice as long each time, up to lastUDPRetry.
	firstUDPRetry = 2 * time.Second
	lastUDPRetry  = time.Minute
	// linkCheck is how often a connection's rate, and its users once it has been replaced, are looked at.
	linkCheck = time.Second
	// minBondRTT is where bonds start. On a shorter link a window soon grows back, and a slow probe means a busy machine.
	minBondRTT = 8 * time.Millisecond
)

type dialFunc func(context.Context, string, *tls.Config, time.Duration) (transport.Conn, error)

// dial makes the client a connection.
func (c *Client) dial() (*connection, error) {
	fellBack := false
	conn, err := c.login(func(ctx context.Context, addr string, config *tls.Config, timeout time.Duration) (raw transport.Conn, err error) {
		raw, fellBack, err = transport.Dial(ctx, addr, config, timeout)
		return raw, err
	})
	switch {
	case err != nil:
	case fellBack:
		c.use(conn, c.awaitUDP)
	default:
		c.use(conn, c.awaitStarvation)
	}
	return conn, err
}

func (c *Client) login(over dialFunc) (*connection, error) {
	ctx, cancel := context.WithTimeout(c.ctx, c.config.ConnectTimeout)
	defer cancel()
	secret, tlsConfig, err := c.config.credentials(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrUnauthorized, c.Addr(), err)
	}
	raw, err := over(ctx, c.Addr(), tlsConfig, c.config.ConnectTimeout)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, errWrongKey) {
		return nil, fmt.Errorf("%w: %s: %w", ErrUnauthorized, c.Addr(), err)
	} else if err != nil {
		return nil, &lostError{c.Addr(), err}
	}
	conn := newConnection(c, raw)
	if _, err := conn.request(ctx, protocol.KindHello, &protocol.Hello{Version: protocol.Version, Secret: secret}); err != nil {
		raw.Close("")
		if ctx.Err() != nil {
			err = &lostError{c.Addr(), err}
		}
		return nil, err
	}
	c.routines.Go(func() {
		select {
		case <-c.ctx.Done():
		case <-raw.Context().Done():
		}
		raw.Close("")
	})
	return conn, nil
}

// use gives new statements to conn. improve, if not nil, looks for a better connection. The one that is replaced
// closes when nothing uses it any more.
func (c *Client) use(conn *connection, improve func(*connection)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.conn; old != nil {
		c.routines.Go(func() {
			for old.pause(linkCheck) && old.users.Load() > 0 { //nolint:revive // It waits.
			}
			old.Close("")
		})
	}
	if c.conn = conn; c.watching {
		c.routines.Go(conn.watch)
	}
	if improve != nil {
		c.routines.Go(func() { improve(conn) })
	}
}

// awaitUDP replaces a fallback once UDP works.
func (c *Client) awaitUDP(conn *connection) {
	conn.probe()
	for wait := firstUDPRetry; conn.pause(wait); wait = min(2*wait, lastUDPRetry) {
		if direct, err := c.login(transport.DialDirect); err == nil {
			c.use(direct, c.awaitStarvation)
			return
		}
	}
}

// awaitStarvation replaces a connection by a bond if it cannot fill the link, at first or once its rate has halved.
func (c *Client) awaitStarvation(conn *connection) {
	for {
		if conn.probe() && conn.link().RTT >= minBondRTT {
			if bond, err := c.login(transport.DialBond); err == nil {
				bond.probe()
				c.use(bond, nil)
				return
			}
		}
		for probed := conn.link(); conn.link().Down > probed.Down/2 && conn.link().Up > probed.Up/2; {
			if !conn.pause(linkCheck) {
				return
			}
		}
	}
}

// pause reports whether the connection is alive after a while.
func (c *connection) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.Context().Done():
		return false
	}
}

// probe measures a distant link, down and then up. That also opens both congestion windows, so the first real transfer
// starts at speed. If it fails, real transfers do the measuring. It reports whether a window was too small for the link.
func (c *connection) probe() (starved bool) {
	rtt := c.link().RTT
	if rtt < transport.NearRTT {
		return false
	}
	stream, err := c.OpenStream(c.Context())
	if err != nil {
		return false
	}
	defer stream.Reset(transport.Abandoned)
	stream.Yield()
	in := protocol.NewReader(stream)
	defer in.Release()
	request, _ := protocol.Append(nil, protocol.KindProbe, 0, nil, false)
	if stream.Queue(request) != nil {
		return false
	}
	down, err := c.down.ReceiveProbe(in)
	if err != nil {
		return false
	}
	up, _ := protocol.SendProbe(stream, protocol.ProbeUpBytes, rtt, func() time.Duration { return c.Stats().LatestRTT }) // The read fails too.
	var end protocol.End
	if f, err := in.Next(); err == nil && f.Kind == protocol.KindEnd && f.Decode(&end) == nil {
		c.noteUpRate(end)
	}
	return down || up
}
