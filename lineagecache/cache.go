// Package lineagecache keeps query results, each with its lineage: the table versions that it was read
// from and the results that it was built from.
//
// The cache only stores. Whoever serves an entry first asks whether its sources still stand: the site
// itself, for an answer that is never stale, or [Result.Current], for one with no round trip.
package lineagecache

import (
	"container/heap"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote"
)

// entryOverhead is about what an entry holds besides its rows and label.
const entryOverhead = 1 << 10

// A Key identifies a result by all that decides its rows, except the versions of the tables.
type Key [16]byte

// NewKey hashes the parts, so that different lists give different keys.
func NewKey(parts ...string) Key {
	h := sha256.New()
	for _, part := range parts {
		h.Write(binary.AppendUvarint(nil, uint64(len(part))))
		_, _ = io.WriteString(h, part) // A hash never fails.
	}
	return Key(h.Sum(nil))
}

func (k Key) String() string { return hex.EncodeToString(k[:]) }

// A Result is some rows and where they came from.
type Result struct {
	Key   Key
	Label string
	// Rows must be complete, and allow many scans.
	Rows *duck.Relation
	// Sample says that the rows are not the whole answer.
	Sample  bool
	Sources []*remote.Lineage
	Parents []Key
	// Cost is the time that fetching the rows again would take.
	Cost time.Duration
	// Value is for the result's maker.
	Value any
}

// Current reports whether no source has changed, as far as the sites have said.
func (r Result) Current() bool {
	return !slices.ContainsFunc(r.Sources, func(l *remote.Lineage) bool { return !l.Current() })
}

// An Entry is a result in the cache.
type Entry struct {
	Result
	Size, Hits int64
	// Checked is a time at which the rows are known to have been right.
	Checked time.Time
}

// A Cache holds at most its capacity, results that are still arriving included. It evicts by
// GreedyDual-Size-Frequency: first what saves the least time per byte, with ageing. It is safe for
// concurrent use, and a nil Cache holds nothing.
type Cache struct {
	capacity int64

	mu       sync.Mutex
	size     int64 // of the entries
	reserved int64 // by fills
	entries  map[Key]*item
	parents  map[Key]int // how many entries name each
	queue    queue
	floor    float64 // the worth of the last entry evicted
	fills    map[Key]*Fill
}

type item struct {
	Entry
	worth float64
	index int
}

// New returns a cache of the given size in bytes.
func New(capacity int64) *Cache {
	return &Cache{capacity: capacity, entries: map[Key]*item{}, parents: map[Key]int{}, fills: map[Key]*Fill{}}
}

// Capacity returns the size that was asked for.
func (c *Cache) Capacity() int64 {
	if c == nil {
		return 0
	}
	return c.capacity
}

// maxEntry keeps one result from flushing the rest.
func (c *Cache) maxEntry() int64 { return c.capacity / 4 }

// Add stores r in place of any result with its key. It refuses one that is unfinished, has failed, or
// would take more than a quarter of the cache.
func (c *Cache) Add(r Result) bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.add(r, time.Now())
}

func (c *Cache) add(r Result, checked time.Time) bool {
	c.drop(r.Key)
	size := r.Rows.Size() + int64(len(r.Label)) + entryOverhead
	if _, complete := r.Rows.Len(); !complete || r.Rows.Once() || size > c.maxEntry() || !c.makeRoom(size) {
		return false
	}
	it := &item{Entry: Entry{Result: r, Size: size, Checked: checked}}
	c.appraise(it)
	c.entries[r.Key], c.size = it, c.size+size
	for _, parent := range r.Parents {
		c.parents[parent]++
	}
	heap.Push(&c.queue, it)
	return true
}

func (c *Cache) appraise(it *item) {
	it.worth = c.floor + float64(it.Hits+1)*(it.Cost+time.Microsecond).Seconds()/float64(it.Size)
}

func (c *Cache) makeRoom(size int64) bool {
	if c.reserved+size > c.capacity {
		return false
	}
	for c.size+c.reserved+size > c.capacity {
		c.floor = c.queue[0].worth
		c.drop(c.queue[0].Key)
	}
	return true
}

// Get returns the entry for key, whether or not it is current. It counts no hit.
func (c *Cache) Get(key Key) (Entry, bool) {
	if c == nil {
		return Entry{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.entries[key]; it != nil {
		return it.Entry, true
	}
	return Entry{}, false
}

// IsParent reports whether some entry was built from key.
func (c *Cache) IsParent(key Key) bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.parents[key] > 0
}

// Touch counts a hit.
func (c *Cache) Touch(key Key) { c.hit(key, nil, time.Time{}) }

// hit counts a hit, and notes that rows were right at checked if they are still the entry's.
func (c *Cache) hit(key Key, rows *duck.Relation, checked time.Time) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.entries[key]; it != nil {
		if it.Hits++; it.Rows == rows && checked.After(it.Checked) {
			it.Checked = checked
		}
		c.appraise(it)
		heap.Fix(&c.queue, it.index)
	}
}

// Drop removes the entry for key, if there is one.
func (c *Cache) Drop(key Key) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.drop(key)
	}
}

func (c *Cache) drop(key Key) {
	it := c.entries[key]
	if it == nil {
		return
	}
	heap.Remove(&c.queue, it.index)
	delete(c.entries, key)
	c.size -= it.Size
	for _, parent := range it.Parents {
		if c.parents[parent]--; c.parents[parent] == 0 {
			delete(c.parents, parent)
		}
	}
}

// List returns the entries, in no particular order.
func (c *Cache) List() []Entry {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := make([]Entry, len(c.queue))
	for i, it := range c.queue {
		entries[i] = it.Entry
	}
	return entries
}

// A queue is a heap with the least worth on top.
type queue []*item

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].worth < q[j].worth }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(x any) {
	x.(*item).index = len(*q)
	*q = append(*q, x.(*item))
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	it := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return it
}
