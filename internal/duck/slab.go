package duck

import (
	"math/bits"
	"sync"
)

// Smaller batches are not worth recycling, and larger ones are rare.
const minSlab, maxSlab = 8 << 10, 1 << 20

var slabs [17][16]sync.Pool

// slabClass rounds a size up by at most an eighth.
func slabClass(size int) (pool *sync.Pool, capacity int) {
	shift := bits.Len(uint(size-1)) - 4
	top := (size - 1) >> shift
	return &slabs[shift][top], (top + 1) << shift
}

// A Slab is the memory behind one batch. The reader of a Once relation recycles it, since in a long stream
// collecting the batches takes a fifth of the time. Any other is left to the garbage collector.
type Slab struct {
	// Bytes are not zeroed.
	Bytes []byte
}

// NewSlab returns a slab of the size, or nil if that is not worth recycling.
func NewSlab(size int) *Slab {
	if size < minSlab || size > maxSlab {
		return nil
	}
	pool, capacity := slabClass(size)
	s, ok := pool.Get().(*Slab)
	if !ok {
		s = &Slab{make([]byte, capacity)}
	}
	s.Bytes = s.Bytes[:size]
	return s
}

func (s *Slab) recycle() {
	if s != nil {
		pool, _ := slabClass(cap(s.Bytes))
		pool.Put(s)
	}
}
