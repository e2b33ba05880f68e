package duck

import (
	"errors"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

const (
	// maxBatchBytes splits a chunk of large values, so that batches stay small.
	maxBatchBytes = 8 << 20
	// MaxRowBytes is the size of the largest row that a Relation takes.
	MaxRowBytes = 256 << 20
)

var (
	errBatchFull   = errors.New("batch full")
	errRowTooLarge = NewError("Out of Range Error: hybridduck cannot carry a row of more than 256 MiB")
)

// A span is a run of a vector's values.
type span struct{ start, count int }

// rows copies some rows of chunk to emit, as one batch or several.
func (e *exporter) rows(chunk mapping.DataChunk, rows span, s *shape, emit func(arrow.RecordBatch) error) error {
	if e.room = maxBatchBytes; rows.count == 1 {
		e.room = MaxRowBytes
	}
	if e.slab = nil; e.recycled && rows.count == vectorSize { // A full chunk is much like the last.
		e.slab = NewSlab(e.used + e.used/8)
	}
	e.used = 0
	columns := make([]arrow.Array, len(s.types))
	spans := []span{rows}
	for i, t := range s.types {
		data, err := e.vector(mapping.DataChunkGetVector(chunk, mapping.IdxT(i)), t.layout, spans, rows.count, nil)
		if err == nil {
			columns[i] = array.MakeFromData(data)
			continue
		}
		if rows.count == 1 {
			return errRowTooLarge
		}
		half := rows.count / 2
		if err := e.rows(chunk, span{rows.start, half}, s, emit); err != nil {
			return err
		}
		return e.rows(chunk, span{rows.start + half, rows.count - half}, s, emit)
	}
	return emit(array.NewRecordBatch(s.schema, columns, int64(rows.count)))
}

// An exporter copies vectors until it has no more room, in bytes.
type exporter struct {
	room     int
	recycled bool  // batches should be in slabs
	slab     *Slab // of the present batch, or nil
	used     int   // bytes that it has taken
}

// buffer returns memory that need not be zero.
func (e *exporter) buffer(n int) []byte {
	at := e.used
	if e.used += (n + 7) &^ 7; e.slab == nil || e.used > len(e.slab.Bytes) {
		return make([]byte, n)
	}
	return e.slab.Bytes[at : at+n : at+n]
}

func (e *exporter) take(n int) error {
	if e.room -= n; e.room < 0 {
		return errBatchFull
	}
	return nil
}

// vector copies the n values in spans. What lies under a NULL, its own or its parent's, is never
// read: DuckDB leaves stale memory there.
func (e *exporter) vector(v mapping.Vector, l *layout, spans []span, n int, parent bitmap) (arrow.ArrayData, error) {
	if err := e.take(n*l.width + n/8); err != nil {
		return nil, err
	}
	end := 0
	for _, s := range spans {
		end = max(end, s.start+s.count)
	}
	valid, nulls := exportValidity(v, spans, n, end, parent)
	buffers := append(make([]*memory.Buffer, 0, 3), nil)
	if valid != nil {
		buffers[0] = memory.NewBufferBytes(valid)
	}
	var children []arrow.ArrayData
	switch l.arrow.ID() {
	case arrow.STRING, arrow.BINARY:
		offsets, data, err := e.strings(vectorData[duckString](v, end), spans, n, valid)
		if err != nil {
			return nil, err
		}
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(offsets)), memory.NewBufferBytes(data))
	case arrow.LIST:
		offsets, inner, err := e.lists(vectorData[duckList](v, end), spans, n, valid)
		if err != nil {
			return nil, err
		}
		child, err := e.vector(mapping.ListVectorGetChild(v), l.children[0], inner, int(offsets[n]), nil)
		if err != nil {
			return nil, err
		}
		buffers, children = append(buffers, memory.NewBufferBytes(arrow.GetBytes(offsets))), append(children, child)
	case arrow.FIXED_SIZE_LIST:
		inner := make([]span, len(spans))
		for i, s := range spans {
			inner[i] = span{s.start * l.size, s.count * l.size}
		}
		child, err := e.vector(mapping.ArrayVectorGetChild(v), l.children[0], inner, n*l.size, valid.repeat(n, l.size))
		if err != nil {
			return nil, err
		}
		children = append(children, child)
	case arrow.STRUCT:
		for i, field := range l.children {
			child, err := e.vector(mapping.StructVectorGetChild(v, mapping.IdxT(i)), field, spans, n, valid)
			if err != nil {
				return nil, err
			}
			children = append(children, child)
		}
	default:
		buffers = append(buffers, memory.NewBufferBytes(e.fixed(vectorData[byte](v, end*l.width), l.width, spans, n, valid)))
	}
	return array.NewData(l.arrow, n, buffers, children, nulls, 0), nil
}

func exportValidity(v mapping.Vector, spans []span, n, end int, parent bitmap) (valid bitmap, nulls int) {
	valid = parent
	if mask := mapping.VectorGetValidity(v); mask != nil {
		source := unsafe.Slice((*byte)(mask), (end+63)/64*8)
		valid = make(bitmap, (n+7)/8)
		at := 0
		for _, s := range spans {
			bitutil.CopyBitmap(source, s.start, s.count, valid, at)
			at += s.count
		}
		for i, b := range parent {
			valid[i] &= b
		}
	}
	if valid != nil {
		nulls = n - bitutil.CountSetBits(valid, 0, n)
	}
	if nulls == 0 {
		return nil, 0
	}
	return valid, nulls
}

// repeat turns each of n bits into a run of them.
func (b bitmap) repeat(n, times int) bitmap {
	if b == nil {
		return nil
	}
	out := make(bitmap, (n*times+7)/8)
	for i := range n {
		bitutil.SetBitsTo(out, int64(i*times), int64(times), b.valid(i))
	}
	return out
}

func (e *exporter) fixed(source []byte, width int, spans []span, n int, valid bitmap) []byte {
	out := e.buffer(n * width)[:0]
	for _, s := range spans {
		out = append(out, source[s.start*width:(s.start+s.count)*width]...)
	}
	for i := 0; valid != nil && i < n; i++ {
		if !valid.valid(i) {
			clear(out[i*width : (i+1)*width])
		}
	}
	return out
}

func (e *exporter) strings(source []duckString, spans []span, n int, valid bitmap) ([]int32, []byte, error) {
	if err := e.take(4 * n); err != nil {
		return nil, nil, err
	}
	offsets := arrow.GetData[int32](e.buffer(4 * (n + 1)))
	offsets[0] = 0
	row, total := 0, 0
	for _, s := range spans {
		part, ends := source[s.start:s.start+s.count], offsets[row+1:][:s.count]
		for i := range part {
			if valid.valid(row + i) {
				total += int(part[i].length)
			}
			ends[i] = int32(total)
		}
		row += s.count
	}
	if err := e.take(total); err != nil {
		return nil, nil, err
	}
	// The slack lets a short string move as one block of fixed size.
	data := e.buffer(total + maxInline)
	row = 0
	for _, s := range spans {
		copyStrings(data, offsets[row:][:s.count+1], source[s.start:s.start+s.count])
		row += s.count
	}
	return offsets, data[:total:total], nil
}

// copyStrings moves long strings that lie end to end, as those of a copied vector do, in one go.
func copyStrings(data []byte, offsets []int32, source []duckString) {
	for i := 0; i < len(source); {
		at, next := offsets[i], i+1
		if offsets[next]-at <= maxInline {
			*(*[maxInline]byte)(data[at:]) = source[i].inline
			i = next
			continue
		}
		first := source[i].address()
		for next < len(source) && offsets[next+1]-offsets[next] > maxInline && uintptr(source[next].address()) == uintptr(first)+uintptr(offsets[next]-at) {
			next++
		}
		copy(data[at:], unsafe.Slice((*byte)(first), offsets[next]-at))
		i = next
	}
}

// lists returns Arrow's offsets, and where the elements lie: DuckDB's lists may overlap or leave gaps.
func (e *exporter) lists(source []duckList, spans []span, n int, valid bitmap) (offsets []int32, inner []span, err error) {
	if err := e.take(4 * n); err != nil {
		return nil, nil, err
	}
	offsets = make([]int32, n+1)
	row, total := 0, 0
	for _, s := range spans {
		for _, list := range source[s.start : s.start+s.count] {
			if valid.valid(row) && list.length > 0 {
				if last := len(inner) - 1; last >= 0 && inner[last].start+inner[last].count == int(list.offset) {
					inner[last].count += int(list.length)
				} else {
					inner = append(inner, span{int(list.offset), int(list.length)})
				}
				total += int(list.length)
			}
			row++
			offsets[row] = int32(total)
		}
	}
	if total > e.room {
		return nil, nil, errBatchFull
	}
	return offsets, inner, nil
}
