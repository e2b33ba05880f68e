package protocol

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A site holds uploads of these sizes for later statements.
const (
	MinHeldUpload = 2 << 10
	MaxHeldUpload = 16 << 20
)

// Held is a set of uploads, bounded in bytes, that drops the least recently used. A site keeps their
// rows in one; a client keeps in a smaller one what it expects the site to have.
type Held[K comparable, V any] struct {
	mu    sync.Mutex
	room  int64
	items *simplelru.LRU[K, heldItem[V]]
}

type heldItem[V any] struct {
	value V
	size  int64
}

// NewHeld returns a set of the given capacity.
func NewHeld[K comparable, V any](capacity int64) *Held[K, V] {
	h := &Held[K, V]{room: capacity}
	h.items, _ = simplelru.NewLRU(math.MaxInt, func(_ K, it heldItem[V]) { h.room += it.size }) // It fails only for a bad size.
	return h
}

// Add holds value, if its size is one that is held.
func (h *Held[K, V]) Add(key K, value V, size int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if size < MinHeldUpload || size > MaxHeldUpload {
		return
	}
	h.items.Remove(key)
	h.items.Add(key, heldItem[V]{value, size})
	for h.room -= size; h.room < 0; {
		h.items.RemoveOldest()
	}
}

// Get counts as a use.
func (h *Held[K, V]) Get(key K) (V, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	it, ok := h.items.Get(key)
	return it.value, ok
}

// Drop removes the keys that match.
func (h *Held[K, V]) Drop(match func(K) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range h.items.Keys() {
		if match(key) {
			h.items.Remove(key)
		}
	}
}
