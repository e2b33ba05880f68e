package remote

import (
	"cmp"
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

// A Link describes the path to a site.
type Link struct {
	RTT time.Duration
	// Up and Down are in bytes a second.
	Up, Down float64
}

// What is assumed of a link until it has been measured, in bytes a second.
const (
	loopbackRate = 500e6 // The processor is the limit.
	nearRate     = 110e6 // gigabit Ethernet
	farRate      = 5e6

	// packBelow is the rate under which packing saves more time than it takes.
	packBelow = 200e6
)

// Link returns the current estimate, without waiting.
func (c *Client) Link() Link {
	conn := c.current()
	if conn == nil {
		return Link{RTT: 50 * time.Millisecond, Up: farRate, Down: farRate}
	}
	return conn.link()
}

// A connection is one that has logged in.
type connection struct {
	transport.Conn
	client   *Client
	boot, id uint64
	writes   atomic.Uint64 // the last write number
	loopback bool
	heard    heard
	held     *protocol.Held[duck.Digest, struct{}] // the uploads that the site should have
	down     protocol.Meter
	up       atomic.Int64 // as the site last reported it
	users    atomic.Int64 // open streams and transactions
}

func newConnection(client *Client, raw transport.Conn) *connection {
	c := &connection{Conn: raw, client: client, held: protocol.NewHeld[duck.Digest, struct{}](2 * protocol.MaxHeldUpload)}
	peer, _ := netip.ParseAddrPort(raw.RemoteAddr().String())
	c.loopback = peer.Addr().IsLoopback()
	c.down.Received = func() uint64 { return raw.Stats().Received }
	return c
}

func (c *connection) link() Link {
	rtt, assumed := c.Stats().MinRTT, farRate
	if rtt < transport.NearRTT && c.loopback {
		return Link{rtt, loopbackRate, loopbackRate}
	} else if rtt < transport.NearRTT {
		assumed = nearRate
	}
	return Link{rtt, cmp.Or(float64(c.up.Load()), assumed), cmp.Or(c.down.Rate(), assumed)}
}

func (c *connection) lost(cause error) error {
	if c.client.ctx.Err() != nil {
		cause = errClientClosed
	}
	return &lostError{c.client.Addr(), cause}
}

func (c *connection) openStream(ctx context.Context) (transport.Stream, error) {
	if err := ctx.Err(); err != nil {
		return nil, unsentError{err}
	}
	stream, err := c.OpenStream(ctx)
	if err != nil {
		return nil, unsentError{cmp.Or(ctx.Err(), c.lost(err))}
	}
	return stream, nil
}

// request sends one frame on a stream of its own, and waits for the End.
func (c *connection) request(ctx context.Context, kind protocol.Kind, m protocol.Message) (protocol.End, error) {
	return c.download(ctx, kind, m, nil)
}

// download is request for an answer that may hold the parts of a file.
func (c *connection) download(ctx context.Context, kind protocol.Kind, m protocol.Message, save func([]byte) error) (end protocol.End, err error) {
	c.users.Add(1)
	defer c.users.Add(-1)
	frame, err := protocol.Append(nil, kind, 0, m, false)
	if err != nil {
		return end, unsentError{err}
	}
	stream, err := c.openStream(ctx)
	if err != nil {
		return end, err
	}
	defer stream.End()
	defer context.AfterFunc(ctx, func() { stream.Reset(transport.Cancelled) })()
	in := protocol.NewReader(stream)
	defer in.Release()
	if err = stream.Queue(frame); err == nil {
		_ = stream.Close() // The reply tells how it went.
	}
	for err == nil {
		var f protocol.Frame
		if f, err = in.Next(); err != nil {
			break
		}
		switch {
		case f.Kind == protocol.KindWelcome && kind == protocol.KindHello:
			var welcome protocol.Welcome
			err = f.Decode(&welcome)
			c.boot, c.id = welcome.Boot, welcome.Conn
		case f.Kind == protocol.KindCatalog:
			_, err = c.client.receiveCatalog(c.boot, f)
		case f.Kind == protocol.KindFilePart && save != nil:
			var part protocol.FilePart
			if err = f.Decode(&part); err == nil {
				if err := save(part); err != nil {
					return end, err
				}
			}
		case f.Kind == protocol.KindChanges:
			err = c.hear(f)
		case f.Kind == protocol.KindError:
			return end, c.refusal(f, nil)
		case f.Kind == protocol.KindEnd:
			if err = f.Decode(&end); err == nil {
				return end, nil
			}
		default:
			err = protocol.ErrMalformed
		}
	}
	return end, cmp.Or(ctx.Err(), c.lost(err))
}

// refusal reads an Error frame. After a refused token the connection is dropped, so that the next
// dial asks for a new one.
func (c *connection) refusal(f protocol.Frame, catalog *Catalog) error {
	var e protocol.Error
	switch _ = f.Decode(&e); e.Code { // siteError reports a bad frame.
	case protocol.CodeUnauthorized:
		c.Close("")
	case protocol.CodeNotHeld: // As after a stale catalog, the statement has only to be made again.
		c.held.Drop(func(duck.Digest) bool { return true })
		return &StaleError{c.client.knownCatalog()}
	}
	return siteError(c.client.Addr(), f, catalog)
}

func (c *connection) noteUpRate(end protocol.End) {
	if end.Rate > 0 {
		c.up.Store(end.Rate)
	}
}
