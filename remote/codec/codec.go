// Package codec turns Arrow record batches into bytes and back, in one of two encodings.
//
// Plain is an Arrow IPC record batch message, for links that are faster than any compression. Packed
// shrinks each Arrow buffer by what its values allow and then compresses it. Neither holds a schema:
// both ends derive that from DuckDB's types.
package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	flatbuffers "github.com/google/flatbuffers/go"
)

const (
	plain  = 0
	packed = 1

	// MaxBytes bounds a batch, encoded and decoded. It leaves room above the largest row.
	MaxBytes = 320 << 20
	// MaxRows bounds the rows of a batch.
	MaxRows = 1 << 20
)

var errCorrupt = errors.New("malformed")

// AppendPlain appends the plain encoding of a batch.
func AppendPlain(dst []byte, batch arrow.RecordBatch) ([]byte, error) {
	payload, err := ipc.GetRecordBatchPayload(batch)
	if err != nil {
		return nil, err
	}
	defer payload.Release()
	// The padding keeps the message's buffers aligned.
	out := bytes.NewBuffer(append(dst, plain, 0, 0, 0, 0, 0, 0, 0))
	_, err = payload.WritePayload(out)
	return out.Bytes(), err
}

// A Decoder decodes the batches of one schema, for one goroutine.
type Decoder struct {
	schema *arrow.Schema
	reader *ipc.Reader
	source messageSource
}

// NewDecoder returns a decoder for batches of the schema.
func NewDecoder(schema *arrow.Schema) *Decoder { return &Decoder{schema: schema} }

// Decode takes any bytes, and keeps them. The batch has the schema's types, but its offsets and
// values are as the peer sent them: validate it before use.
func (d *Decoder) Decode(data []byte) (batch arrow.RecordBatch, err error) {
	defer func() {
		if p := recover(); p != nil { // Arrow's readers index without checking.
			err = fmt.Errorf("%v", p)
		}
		if err != nil {
			batch, err = nil, fmt.Errorf("hybridduck: bad batch: %w", err)
		}
	}()
	switch data[0] {
	case plain:
		return d.decodePlain(data[8:])
	case packed:
		return unpack(data[1:], d.schema)
	}
	return nil, errCorrupt
}

func (d *Decoder) decodePlain(data []byte) (_ arrow.RecordBatch, err error) {
	if d.reader == nil {
		schema := ipc.GetSchemaPayload(d.schema, memory.DefaultAllocator)
		d.source.next = ipc.NewMessage(schema.Meta(), memory.NewBufferBytes(nil))
		if d.reader, err = ipc.NewReaderFromMessageReader(&d.source); err != nil {
			return nil, err
		}
	}
	end := 8 + int(binary.LittleEndian.Uint32(data[4:]))
	meta, body := data[8:end:len(data)], data[end:len(data):len(data)]
	d.source.next = ipc.NewMessage(memory.NewBufferBytes(meta), memory.NewBufferBytes(body))
	if d.source.next.Type() != ipc.MessageRecordBatch || allocatesOnTrust(meta) {
		return nil, errCorrupt
	}
	if !d.reader.Next() {
		return nil, errors.Join(errCorrupt, d.reader.Err())
	}
	batch := d.reader.RecordBatch()
	if batch.NumRows() > MaxRows {
		return nil, errCorrupt
	}
	batch.Retain() // For good: the garbage collector frees it.
	return batch, nil
}

// allocatesOnTrust reports whether a record batch message has custom metadata or compression, for
// which Arrow's reader allocates as much as the message claims.
func allocatesOnTrust(meta []byte) bool {
	// Offsets in the vtables of Message and RecordBatch, from Arrow's Message.fbs.
	const header, customMetadata, compression = 8, 12, 10
	message := flatbuffers.Table{Bytes: meta, Pos: flatbuffers.GetUOffsetT(meta)}
	at := flatbuffers.UOffsetT(message.Offset(header))
	if at == 0 || message.Offset(customMetadata) != 0 {
		return true
	}
	var batch flatbuffers.Table
	message.Union(&batch, at)
	return batch.Offset(compression) != 0
}

// messageSource hands Arrow's reader one message at a time, without copying it.
type messageSource struct{ next *ipc.Message }

func (s *messageSource) Message() (*ipc.Message, error) { return s.next, nil }
func (*messageSource) Retain()                          {}
func (*messageSource) Release()                         {}
