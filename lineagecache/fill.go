package lineagecache

import (
	"context"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// maxAwaited is the size at which a fill stops holding others up. Beyond it, its own reader may be what
// keeps it waiting.
const maxAwaited = 4 << 20

// A Fill is a request for a result that is on its way. Exactly one of Store, Confirm and Cancel ends it.
type Fill struct {
	cache   *Cache
	key     Key
	started time.Time

	open     chan struct{} // closed when nobody should wait any longer
	opening  sync.Once
	reserved int64 // guarded by cache.mu
}

func (f *Fill) wait(ctx context.Context) {
	if f != nil {
		select {
		case <-f.open:
		case <-ctx.Done():
		}
	}
}

// Start begins a fill, before its request is sent. If share is set and another fill of key is under way,
// it waits for that one first; otherwise it is the one that others wait for.
func (c *Cache) Start(ctx context.Context, key Key, share bool) *Fill {
	f := &Fill{cache: c, key: key, open: make(chan struct{})}
	if share {
		c.mu.Lock()
		earlier := c.fills[key]
		if earlier == nil {
			c.fills[key] = f
		}
		c.mu.Unlock()
		earlier.wait(ctx)
	}
	f.started = time.Now()
	return f
}

// Admit sets aside room for size more bytes of the result, or reports that it cannot be kept.
func (f *Fill) Admit(size int64) bool {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.reserved+size > maxAwaited {
		f.letOthersGo()
	}
	if f.reserved+size > c.maxEntry() || !c.makeRoom(size) {
		f.release()
		return false
	}
	f.reserved, c.reserved = f.reserved+size, c.reserved+size
	return true
}

func (f *Fill) letOthersGo() {
	f.opening.Do(func() { close(f.open) })
	if f.cache.fills[f.key] == f {
		delete(f.cache.fills, f.key)
	}
}

func (f *Fill) release() {
	f.cache.reserved, f.reserved = f.cache.reserved-f.reserved, 0
	f.letOthersGo()
}

// Store adds the result, under the fill's key and with its duration as the cost.
func (f *Fill) Store(r Result) {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	r.Key, r.Cost = f.key, time.Since(f.started)
	f.release()
	f.cache.add(r, f.started)
}

// Confirm counts a hit on rows, which the site has called unchanged.
func (f *Fill) Confirm(rows *duck.Relation) {
	f.cache.hit(f.key, rows, f.started)
	f.Cancel()
}

// Cancel keeps nothing.
func (f *Fill) Cancel() {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	f.release()
}
