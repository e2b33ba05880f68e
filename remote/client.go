// Package remote is the client of a hybridduck site.
//
// A [Client] holds the one connection that a pool shares. A [Session] is one user's transaction state.
// A [Statement] is one stream of steps (uploads and queries) that share a snapshot and leave without
// waiting for each other, so together they cost one round trip.
package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A Client reaches one site. It dials when first needed and again after a loss. It is safe for concurrent use.
type Client struct {
	config   Config
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	routines sync.WaitGroup // added to only under mu while ctx is alive, or by one of its members

	mu       sync.Mutex
	conn     *connection
	dialing  *dial
	watching bool
	catalog  *Catalog
	boot     uint64 // with sequence, the age of catalog
	sequence uint64
}

// A dial is one attempt to connect, shared by all who wait for it.
type dial struct {
	done chan struct{}
	conn *connection
	err  error
}

// NewClient does no I/O.
func NewClient(config Config) *Client {
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second)
	c := &Client{config: config}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Addr returns the site's HOST:PORT.
func (c *Client) Addr() string { return c.config.Addr }

// Close fails what is still running and waits for the client's goroutines.
func (c *Client) Close() error {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.routines.Wait()
	return nil
}

// spawn runs f as one of the client's goroutines, unless the client is closed.
func (c *Client) spawn(f func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.routines.Go(f)
	return true
}

// connect returns the live connection. Its errors satisfy NothingSent.
func (c *Client) connect(ctx context.Context) (*connection, error) {
	c.mu.Lock()
	if c.ctx.Err() != nil {
		c.mu.Unlock()
		return nil, unsentError{errClientClosed}
	}
	if conn := c.conn; conn != nil && conn.Context().Err() == nil {
		c.mu.Unlock()
		return conn, nil
	}
	if c.dialing == nil {
		d := &dial{done: make(chan struct{})}
		c.dialing = d
		c.routines.Go(func() {
			d.conn, d.err = c.dial()
			c.mu.Lock()
			c.dialing = nil
			c.mu.Unlock()
			close(d.done)
		})
	}
	d := c.dialing
	c.mu.Unlock()
	select {
	case <-d.done:
		if d.err != nil {
			return nil, unsentError{d.err}
		}
		return d.conn, nil
	case <-ctx.Done():
		return nil, unsentError{fmt.Errorf("%w: %s: %w", ErrUnavailable, c.Addr(), ctx.Err())}
	}
}

// request sends a request that is safe to repeat, and does so once if the connection turns out to be dead.
func (c *Client) request(ctx context.Context, kind protocol.Kind) error {
	for again := true; ; again = false {
		conn, err := c.connect(ctx)
		if err != nil {
			return err
		}
		if _, err = conn.request(ctx, kind, nil); !again || !isLost(err) {
			return err
		}
	}
}

// Ping takes one round trip.
func (c *Client) Ping(ctx context.Context) error { return c.request(ctx, protocol.KindPing) }

// Catalog returns the newest committed catalog that the client has seen. It dials only if there is none.
func (c *Client) Catalog(ctx context.Context) (*Catalog, error) {
	if catalog := c.knownCatalog(); catalog != nil {
		return catalog, nil
	}
	if _, err := c.connect(ctx); err != nil {
		return nil, err
	}
	if catalog := c.knownCatalog(); catalog != nil {
		return catalog, nil
	}
	return nil, &lostError{c.Addr(), errors.New("the site sent no catalog")}
}

// Refresh fetches the catalog, with fresh row estimates.
func (c *Client) Refresh(ctx context.Context) (*Catalog, error) {
	if err := c.request(ctx, protocol.KindRefresh); err != nil {
		return nil, err
	}
	return c.Catalog(ctx)
}

// Backup writes to w a DuckDB file that holds one snapshot of a database, which stays in use meanwhile.
// It needs a read-write token.
func (c *Client) Backup(ctx context.Context, database string, w io.Writer) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	var size int64
	end, err := conn.download(ctx, protocol.KindBackup, &protocol.Backup{Database: database}, func(part []byte) error {
		size += int64(len(part))
		_, err := w.Write(part)
		return err
	})
	if err == nil && end.Rows != size {
		return conn.lost(protocol.ErrMalformed)
	}
	return err
}

// current returns the latest connection, which may have ended, or nil.
func (c *Client) current() *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conn
}

func (c *Client) knownCatalog() *Catalog {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.catalog
}

// receiveCatalog decodes a Catalog frame and, if it is a committed one and the newest, keeps it.
func (c *Client) receiveCatalog(boot uint64, f protocol.Frame) (*Catalog, error) {
	var m protocol.Catalog
	catalog := new(Catalog)
	if err := f.Decode(&m); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(m.JSON, catalog); err != nil {
		return nil, fmt.Errorf("bad catalog: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.Sequence != 0 && (boot != c.boot || m.Sequence > c.sequence) {
		c.catalog, c.boot, c.sequence = catalog, boot, m.Sequence
	}
	return catalog, nil
}

// outcome asks what became of a write whose reply was lost with old. It returns the write's own End,
// or an error that is ErrOutcomeUnknown unless the write is known not to have happened.
func (c *Client) outcome(ctx context.Context, old *connection, number uint64, lost error) (protocol.End, error) {
	old.Close("") // The site closes it too, so that the write cannot still arrive.
	if conn, err := c.connect(ctx); err == nil {
		id := protocol.WriteID{Conn: old.id, Number: number}
		if end, err := conn.request(ctx, protocol.KindOutcome, &id); err == nil || errors.Is(err, errNotCommitted) {
			return end, err
		}
	}
	return protocol.End{}, fmt.Errorf("%w: %w", ErrOutcomeUnknown, lost)
}
