package protocol

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/codec"
)

// Packed batches start small, so that the link gets work at once, and grow, because large ones
// compress better. A batch leaves unfilled once its rows have waited too long.
const (
	firstPackedBytes = 128 << 10
	maxPackedBytes   = 4 << 20
	firstLinger      = time.Millisecond
	maxLinger        = 32 * time.Millisecond
)

var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// SendBatches reads a relation to its end and passes emit its rows as Batch frames, which emit must
// not keep. It returns how many rows there were.
func SendBatches(ctx context.Context, from *duck.Reader, step int, packed bool, emit func(frame []byte, rows int64) error) (rows int64, err error) {
	buf := frameBuffers.Get().(*[]byte)
	defer frameBuffers.Put(buf)
	target, linger := int64(firstPackedBytes), firstLinger
	for {
		first, err := from.Next(ctx)
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return rows, err
		}
		batches := []arrow.RecordBatch{first}
		frame := beginFrame((*buf)[:0], KindBatch, step)
		if packed {
			batches = gather(ctx, from, batches, target, linger)
			frame = codec.AppendPacked(frame, batches)
			target, linger = min(2*target, maxPackedBytes), min(2*linger, maxLinger)
		} else if frame, err = codec.AppendPlain(frame, first); err != nil {
			return rows, err
		}
		endFrame(frame)
		*buf = frame
		before := rows
		for _, b := range batches {
			rows += b.NumRows()
		}
		from.Recycle()
		if err := emit(frame, rows-before); err != nil {
			return rows, err
		}
	}
}

// gather adds batches until they reach target bytes. It leaves an error for the next read to meet again.
func gather(ctx context.Context, from *duck.Reader, batches []arrow.RecordBatch, target int64, linger time.Duration) []arrow.RecordBatch {
	ctx, cancel := context.WithTimeout(ctx, linger)
	defer cancel()
	size, rows := duck.BatchSize(batches[0]), batches[0].NumRows()
	for size < target && rows < codec.MaxRows/2 {
		batch, err := from.Next(ctx)
		if err != nil {
			break
		}
		batches, size, rows = append(batches, batch), size+duck.BatchSize(batch), rows+batch.NumRows()
	}
	return batches
}

// A Receiver adds Batch frames to a relation.
type Receiver struct {
	// Recorder, if set, sees the batches too.
	Recorder *duck.Recorder

	into    *duck.Relation
	decoder *codec.Decoder
}

// NewReceiver declares the relation's columns.
func NewReceiver(into *duck.Relation, columns Columns) (*Receiver, error) {
	schema, err := into.Declare(columns)
	if err != nil {
		return nil, err
	}
	return &Receiver{into: into, decoder: codec.NewDecoder(schema)}, nil
}

// Receive decodes, validates and appends one frame.
func (r *Receiver) Receive(ctx context.Context, f Frame) (rows int64, err error) {
	batch, err := r.decoder.Decode(f.Payload)
	if err != nil {
		return 0, err
	}
	if !r.Recorder.Recording() {
		return batch.NumRows(), r.into.Append(ctx, batch, f.slab)
	}
	if err = r.into.Append(ctx, batch, nil); err == nil {
		r.Recorder.Add(batch)
	}
	return batch.NumRows(), err
}
