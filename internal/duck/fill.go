package duck

import (
	"encoding/binary"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// fill copies some rows of d, which must be valid, to the start of the fresh vector v.
func fill(v mapping.Vector, l *layout, d arrow.ArrayData, rows span) {
	from, n := rows.start, rows.count
	if n == 0 {
		return
	}
	if valid := validity(d); valid != nil {
		mapping.VectorEnsureValidityWritable(v)
		bitutil.CopyBitmap(valid, from, n, unsafe.Slice((*byte)(mapping.VectorGetValidity(v)), (n+63)/64*8), 0)
	}
	switch l.arrow.ID() {
	case arrow.STRING, arrow.BINARY:
		fillStrings(v, values[int32](d)[from:from+n+1], buffer(d, 2))
	case arrow.LIST:
		offsets := values[int32](d)[from : from+n+1]
		lists := vectorData[duckList](v, n)
		for i := range lists {
			lists[i] = duckList{uint64(offsets[i] - offsets[0]), uint64(offsets[i+1] - offsets[i])}
		}
		total := int(offsets[n] - offsets[0])
		mapping.ListVectorReserve(v, mapping.IdxT(total))
		fill(mapping.ListVectorGetChild(v), l.children[0], d.Children()[0], span{int(offsets[0]), total})
		mapping.ListVectorSetSize(v, mapping.IdxT(total))
	case arrow.FIXED_SIZE_LIST:
		fill(mapping.ArrayVectorGetChild(v), l.children[0], d.Children()[0], span{from * l.size, n * l.size})
	case arrow.STRUCT:
		for i, field := range l.children {
			fill(mapping.StructVectorGetChild(v, mapping.IdxT(i)), field, d.Children()[i], rows)
		}
	default:
		copy(vectorData[byte](v, n*l.width), buffer(d, 1)[from*l.width:])
	}
}

// fillStrings moves all the bytes to the vector's heap in one call, and points the long strings into them.
func fillStrings(v mapping.Vector, offsets []int32, data []byte) {
	out := vectorData[duckString](v, len(offsets)-1)
	var base uint64 // the address that data would have in the heap
	for i := range out {
		if offsets[i+1]-offsets[i] > maxInline {
			assignBytes(v, data[offsets[i]:offsets[len(out)]])
			base = binary.LittleEndian.Uint64(out[0].inline[4:]) - uint64(offsets[i])
			break
		}
	}
	words := unsafe.Slice((*[2]uint64)(unsafe.Pointer(&out[0])), len(out))
	for i, end := range offsets[1:] {
		at := int(offsets[i])
		length := uint64(int(end) - at)
		if at+maxInline > len(data) { // Too near the end to be read in whole words.
			out[i] = duckString{length: uint32(length)}
			copy(out[i].inline[:], data[at:end])
			continue
		}
		b := (*[maxInline]byte)(data[at:])
		head, tail := length|uint64(binary.LittleEndian.Uint32(b[:]))<<32, base+uint64(at)
		if length <= maxInline {
			mask := &inlineMasks[length]
			head, tail = head&mask[0], binary.LittleEndian.Uint64(b[4:])&mask[1]
		}
		words[i] = [2]uint64{head, tail}
	}
}

// inlineMasks keep, for each length, the bytes of a duckString that are in use. DuckDB compares the rest too.
var inlineMasks = func() (masks [maxInline + 1][2]uint64) {
	for length := range masks {
		for i := range 4 + length {
			masks[length][i/8] |= 0xff << (8 * (i % 8))
		}
	}
	return masks
}()
