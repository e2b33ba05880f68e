// Package protocol is what a client and a site say to each other, over any reliable stream.
// docs/protocol.md describes the conversation.
package protocol

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/codec"
)

// Version changes whenever a peer of the previous version would misread a frame.
const Version = 1

// A Kind says what a frame holds.
type Kind byte

// The first frame of a stream is one of the requests; the others follow it, or answer it.
const (
	KindHello Kind = iota + 1 // requests
	KindPing
	KindProbe
	KindRefresh
	KindStatement
	KindEndTx
	KindOutcome
	KindBackup
	KindWatch

	KindUpload // steps of a statement
	KindQuery

	KindWelcome // everything else
	KindCatalog
	KindColumns
	KindBatch
	KindFiller
	KindFilePart
	KindChanges
	KindEnd
	KindError

	compressed Kind = 0x80
)

const (
	// MaxMessage bounds every frame but a batch, before and after compression.
	MaxMessage = 64 << 20
	// MaxSteps bounds the steps of a statement.
	MaxSteps = 4096

	headerSize       = 7
	worthCompressing = 512
)

// ErrMalformed marks bytes that are not this protocol.
var ErrMalformed = errors.New("hybridduck: malformed frame")

// A Frame is a kind, the step that it belongs to, and a payload.
type Frame struct {
	Kind    Kind
	Step    int
	Payload []byte
	Size    int // on the wire

	slab *duck.Slab // that holds a batch's Payload, or nil
}

// beginFrame appends a header, whose length endFrame fills in.
func beginFrame(dst []byte, kind Kind, step int) []byte {
	return append(dst, byte(kind), byte(step), byte(step>>8), 0, 0, 0, 0)
}

func endFrame(frame []byte) { binary.LittleEndian.PutUint32(frame[3:], uint32(len(frame)-headerSize)) }

// Append appends a frame that holds m, which may be nil. If zip is set, a large one is compressed.
func Append(dst []byte, kind Kind, step int, m Message, zip bool) ([]byte, error) {
	c := coder{buf: beginFrame(dst, kind, step)}
	if m != nil {
		m.code(&c)
	}
	out, start := c.buf, len(dst)+headerSize
	size := len(out) - start
	if size > MaxMessage {
		c.fail(fmt.Errorf("hybridduck: a message of %d bytes is over the limit of 64 MiB", size))
	}
	if c.err != nil {
		return dst, c.err
	}
	if zip && size >= worthCompressing {
		if zipped := codec.Compress(binary.AppendUvarint(nil, uint64(size)), out[start:]); len(zipped) < size {
			out = append(out[:start], zipped...)
			out[len(dst)] |= byte(compressed)
		}
	}
	endFrame(out[len(dst):])
	return out, nil
}

// Decode reads the frame's payload into m, which may keep parts of it.
func (f Frame) Decode(m Message) error {
	c := coder{buf: f.Payload, reading: true}
	if m.code(&c); c.err == nil && len(c.buf) != 0 {
		return ErrMalformed
	}
	return c.err
}

// A Reader reads frames.
type Reader struct {
	// Limit, if not zero, bounds frames more tightly than the protocol does.
	Limit int
	// Meter, if set, times the arrival of large frames.
	Meter *Meter

	in *bufio.Reader
}

var readBuffers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// NewReader returns a reader of the frames in r.
func NewReader(r io.Reader) *Reader {
	in := readBuffers.Get().(*bufio.Reader)
	in.Reset(r)
	return &Reader{in: in}
}

// Release recycles the reader's buffer. The reader must not be used again.
func (r *Reader) Release() {
	r.in.Reset(nil)
	readBuffers.Put(r.in)
	r.in = nil
}

// Next returns the next frame, or io.EOF if the stream ends between frames.
func (r *Reader) Next() (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r.in, header[:]); err != nil {
		return Frame{}, err
	}
	f := Frame{Kind: Kind(header[0]) &^ compressed, Step: int(binary.LittleEndian.Uint16(header[1:]))}
	size, limit := int(binary.LittleEndian.Uint32(header[3:])), MaxMessage
	if r.Limit != 0 {
		limit = r.Limit
	} else if f.Kind == KindBatch {
		limit = codec.MaxBytes
	}
	if size > limit {
		return f, fmt.Errorf("%w: %d bytes is over the limit of %d", ErrMalformed, size, limit)
	}
	f.Size = headerSize + size
	var err error
	if f.Kind == KindBatch {
		f.slab = duck.NewSlab(size)
	}
	if f.Payload, err = r.payload(size, f.slab); err != nil || Kind(header[0])&compressed == 0 {
		return f, err
	}
	plainSize, n := binary.Uvarint(f.Payload)
	if n <= 0 || plainSize > uint64(limit) {
		return f, ErrMalformed
	}
	if f.Payload, err = codec.Decompress(f.Payload[n:], int(plainSize)); err != nil {
		return f, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return f, nil
}

// payload reads size bytes, and allocates only a little more than has really arrived.
func (r *Reader) payload(size int, slab *duck.Slab) ([]byte, error) {
	if r.Meter != nil && size >= minMetered {
		defer r.Meter.observe()()
	}
	var b []byte
	if slab != nil {
		b = slab.Bytes[:0:size]
	}
	for len(b) < size {
		have := len(b)
		more := min(size-have, max(have, 1<<20))
		b = slices.Grow(b, more)[:have+more]
		if _, err := io.ReadFull(r.in, b[have:]); errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	return b, nil
}
