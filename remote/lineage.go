package remote

import (
	"maps"
	"sync"

	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

// A Lineage is the table versions that a result was read from. It is immutable.
type Lineage struct {
	protocol.Lineage
	client *Client
}

// Site returns the address of the tables' site.
func (l *Lineage) Site() string { return l.client.Addr() }

// Current reports whether the result still stands, as far as the client has heard. It does no I/O. The
// client hears of its own writes before they return, and of others' if it watches. While it does not,
// or is disconnected, nothing is current.
func (l *Lineage) Current() bool { return l.Plausible() && !l.Unversioned }

// Plausible is Current, but for what the site cannot see change.
func (l *Lineage) Plausible() bool {
	if l == nil {
		return false
	}
	conn := l.client.current()
	return conn != nil && conn.Context().Err() == nil && conn.boot == l.Boot && conn.heard.stands(&l.Lineage)
}

// Watch makes the site push its commits to this client from now on, for Lineage.Current.
func (c *Client) Watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.watching && c.conn != nil && c.ctx.Err() == nil {
		c.routines.Go(c.conn.watch)
	}
	c.watching = true
}

// heard is what one connection knows of the site's commits.
type heard struct {
	mu      sync.Mutex
	live    bool // the watch is on
	changed map[string]uint64
}

func (h *heard) stands(l *protocol.Lineage) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, table := range l.Tables {
		if h.changed[table] > l.Clock {
			return false
		}
	}
	return h.live && h.changed[protocol.Everything] <= l.Clock
}

func (h *heard) receive(f protocol.Frame) error {
	var changes protocol.Changes
	if err := f.Decode(&changes); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changed == nil {
		h.changed = map[string]uint64{}
	}
	for _, c := range changes {
		if c.Table == protocol.Everything {
			maps.DeleteFunc(h.changed, func(_ string, clock uint64) bool { return clock < c.Clock })
		}
		h.changed[c.Table] = max(h.changed[c.Table], c.Clock)
	}
	return nil
}

func (h *heard) setLive(live bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.live = live
}

// watch listens until the connection ends. The first frame holds all that has changed so far.
func (c *connection) watch() {
	stream, err := c.openStream(c.Context())
	if err != nil {
		return
	}
	defer c.heard.setLive(false)
	defer stream.Reset(transport.Abandoned)
	in := protocol.NewReader(stream)
	defer in.Release()
	request, _ := protocol.Append(nil, protocol.KindWatch, 0, nil, false)
	for err = stream.Queue(request); err == nil; {
		var f protocol.Frame
		if f, err = in.Next(); err != nil || f.Kind != protocol.KindChanges || c.heard.receive(f) != nil {
			return
		}
		c.heard.setLive(true)
	}
}

// hear notes the client's own commit, also on a connection that has replaced this one.
func (c *connection) hear(f protocol.Frame) error {
	if newer := c.client.current(); newer != nil && newer != c && newer.boot == c.boot {
		_ = newer.heard.receive(f) // The same error follows.
	}
	return c.heard.receive(f)
}
