package protocol

import (
	"encoding/binary"
	"math"
)

// A Message is the payload of a frame.
type Message interface{ code(*coder) }

// A coder writes or reads the fields that it is shown, so one method defines both directions.
// After an error it reads zeros.
type coder struct {
	buf     []byte // written so far, or left to read
	reading bool
	err     error
}

func (c *coder) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	if c.reading {
		c.buf = nil
	}
}

// number codes any integer as a varint of its bits.
func number[T ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64](c *coder, v *T) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		return
	}
	u, n := binary.Uvarint(c.buf)
	if n <= 0 {
		c.fail(ErrMalformed)
		u, n = 0, 0
	}
	*v, c.buf = T(u), c.buf[n:]
}

// count codes the length of something whose elements take a byte or more each.
func (c *coder) count(n int) int {
	if number(c, &n); c.reading && (n < 0 || n > len(c.buf)) {
		c.fail(ErrMalformed)
		return 0
	}
	return n
}

func (c *coder) flag(v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	if number(c, &n); c.reading {
		*v = n != 0
	}
}

func (c *coder) float(v *float64) {
	n := math.Float64bits(*v)
	if number(c, &n); c.reading {
		*v = math.Float64frombits(n)
	}
}

func text[T string | []byte](c *coder, v *T) {
	if n := c.count(len(*v)); c.reading {
		*v, c.buf = T(c.buf[:n:n]), c.buf[n:]
	} else {
		c.buf = append(c.buf, *v...)
	}
}

func list[T any](c *coder, v *[]T, each func(*T)) {
	n := c.count(len(*v))
	for i := 0; i < n && c.err == nil; i++ {
		if c.reading { // It grows with what is really there.
			*v = append(*v, *new(T))
		}
		each(&(*v)[i])
	}
}
