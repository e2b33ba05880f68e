package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

var errTooLarge = errors.New("it decodes to more than 320 MiB")

// An unpacker panics on bad input, as Arrow's reader does, and Decode recovers from both.
type unpacker struct {
	in      []byte
	room    int // bytes that the batch may still take
	numbers []int64
}

func unpack(data []byte, schema *arrow.Schema) (arrow.RecordBatch, error) {
	u := unpacker{in: slices.Clip(data), room: MaxBytes}
	rows := u.count(MaxRows)
	columns := make([]arrow.Array, schema.NumFields())
	for i := range columns {
		columns[i] = array.MakeFromData(u.column(schema.Field(i).Type, rows))
	}
	if len(u.in) != 0 {
		return nil, errCorrupt
	}
	return array.NewRecordBatch(schema, columns, int64(rows)), nil
}

func (u *unpacker) take(n int) int {
	if u.room -= n; n < 0 || u.room < 0 {
		panic(errTooLarge)
	}
	return n
}

func (u *unpacker) next(n int) []byte {
	b := u.in[:n:n]
	u.in = u.in[n:]
	return b
}

func (u *unpacker) byte() byte { return u.next(1)[0] }

func (u *unpacker) uvarint() uint64 {
	v, n := binary.Uvarint(u.in)
	if n <= 0 {
		panic(errCorrupt)
	}
	u.next(n)
	return v
}

func (u *unpacker) count(limit int) int {
	v := u.uvarint()
	if v > uint64(limit) {
		panic(errCorrupt)
	}
	return int(v)
}

func (u *unpacker) section(n int) []byte {
	if n == 0 {
		return nil
	}
	switch form := u.count(MaxBytes); form {
	case sectionRaw:
		return u.next(n)
	case sectionConstant:
		return bytes.Repeat(u.next(1), n)
	default:
		return must(Decompress(u.next(form-sectionZstd), n))
	}
}

// scratch decodes n integers into space that the next call reuses.
func (u *unpacker) scratch(n int, allowDictionary bool) []int64 {
	u.numbers = slices.Grow(u.numbers[:0], n)[:n]
	u.integers(u.numbers, allowDictionary)
	return u.numbers
}

func (u *unpacker) column(t arrow.DataType, n int) arrow.ArrayData {
	u.take(n / 8)
	var valid []byte
	buffers, nulls := []*memory.Buffer{nil}, 0
	if n > 0 && u.byte() != 0 {
		valid = u.section((n + 7) / 8)
		buffers[0], nulls = memory.NewBufferBytes(valid), n-bitutil.CountSetBits(valid, 0, n)
	}
	var children []arrow.ArrayData
	switch t := t.(type) {
	case *arrow.StringType, *arrow.BinaryType:
		at, text := u.strings(n)
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(at)), memory.NewBufferBytes(text))
	case *arrow.ListType:
		at := u.offsets(n)
		buffers, children = append(buffers, memory.NewBufferBytes(arrow.GetBytes(at))), append(children, u.column(t.Elem(), int(at[n])))
	case *arrow.FixedSizeListType:
		children = append(children, u.column(t.Elem(), n*int(t.Len())))
	case *arrow.StructType:
		for _, field := range t.Fields() {
			children = append(children, u.column(field.Type, n))
		}
	case arrow.FixedWidthDataType:
		buffers = append(buffers, memory.NewBufferBytes(u.fixed(t.Bytes(), n, nulls, valid)))
	}
	return array.NewData(t, n, buffers, children, nulls, 0)
}

func (u *unpacker) fixed(width, n, nulls int, valid []byte) []byte {
	out := make([]byte, u.take(n*width))
	for word := range (width + 7) / 8 {
		switch values := u.scratch(n-nulls, true); width {
		case 1:
			scatter[int8](out, values, valid, 0, 1)
		case 2:
			scatter[int16](out, values, valid, 0, 1)
		case 4:
			scatter[int32](out, values, valid, 0, 1)
		default:
			scatter[int64](out, values, valid, word, width/8)
		}
	}
	return out
}

// scatter stores values in the rows that are not NULL.
func scatter[T integer](dst []byte, values []int64, valid []byte, first, stride int) {
	out, row := arrow.GetData[T](dst), 0
	for _, v := range values {
		for valid != nil && !bitutil.BitIsSet(valid, row) {
			row++
		}
		out[first+row*stride] = T(v)
		row++
	}
}

func (u *unpacker) offsets(n int) []int32 {
	at := make([]int32, u.take(4*n)/4+1)
	var total int64
	for i, length := range u.scratch(n, false) {
		if total += length; length < 0 || length > MaxBytes || total > MaxBytes {
			panic(errTooLarge)
		}
		at[i+1] = int32(total)
	}
	return at
}

func (u *unpacker) strings(n int) (at []int32, text []byte) {
	if n == 0 || u.byte() == stringsDirect {
		at = u.offsets(n)
		return at, u.section(u.take(int(at[n])))
	}
	count := u.count(n)
	at = make([]int32, u.take(4*n)/4+1)
	for i, code := range u.scratch(n, false) { // Each row's code waits in the place of its offset.
		at[i+1] = int32(code)
	}
	wordAt := u.offsets(count)
	words, total := u.section(u.take(int(wordAt[count]))), 0
	for _, code := range at[1:] {
		total += int(wordAt[code+1] - wordAt[code])
	}
	text = make([]byte, 0, u.take(total))
	for i, code := range at[1:] {
		text = append(text, words[wordAt[code]:wordAt[code+1]]...)
		at[i+1] = int32(len(text))
	}
	return at, text
}
