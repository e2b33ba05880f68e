package duck

// Checks of the types that have a structure inside their bytes.

import (
	"encoding/binary"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
)

// validBit checks the first byte, which counts the padding bits of the second.
func validBit(b []byte) bool { return len(b) > 0 && b[0] < 8 && (len(b) > 1 || b[0] == 0) }

// validBigNum checks the three-byte header: a sign bit and a length, inverted when negative.
func validBigNum(b []byte) bool {
	if len(b) < 4 {
		return false
	}
	header := int(b[0])<<16 | int(b[1])<<8 | int(b[2])
	if b[0] < 0x80 {
		header = ^header
	}
	return header&(1<<23-1) == len(b)-3
}

// validGeometry checks little-endian ISO well-known binary.
func validGeometry(b []byte) bool {
	rest, ok := skipGeometry(b, 0)
	return ok && len(rest) == 0
}

func skipGeometry(b []byte, depth int) ([]byte, bool) {
	if len(b) < 9 || b[0] != 1 || depth > maxTypeDepth {
		return nil, false
	}
	code, count := binary.LittleEndian.Uint32(b[1:]), binary.LittleEndian.Uint32(b[5:])
	if code/1000 > 3 {
		return nil, false
	}
	vertex := [...]int{16, 24, 24, 32}[code/1000]
	ok := true
	switch code % 1000 {
	case 1:
		return skip(b[5:], vertex)
	case 2:
		return skip(b[9:], int(count)*vertex)
	case 3:
		for b = b[9:]; ok && count > 0; count-- {
			if len(b) < 4 {
				return nil, false
			}
			b, ok = skip(b[4:], int(binary.LittleEndian.Uint32(b))*vertex)
		}
	case 4, 5, 6, 7:
		for b = b[9:]; ok && count > 0; count-- {
			b, ok = skipGeometry(b, depth+1)
		}
	default:
		return nil, false
	}
	return b, ok
}

func skip(b []byte, n int) ([]byte, bool) {
	if n > len(b) {
		return nil, false
	}
	return b[n:], true
}

// The kinds of value in a VARIANT that need more than a check of their size.
const (
	variantDecimal  = 15
	variantVarchar  = 16
	variantBlob     = 17
	variantTime     = 20
	variantTimeNS   = 21
	variantTimeTZ   = 26
	variantObject   = 29
	variantArray    = 30
	variantBigNum   = 31
	variantBit      = 32
	variantGeometry = 33

	maxVariantDepth = 1000
)

// variantWidths holds the bytes of each kind's fixed part.
var variantWidths = [...]int{0, 0, 0, 1, 2, 4, 8, 16, 1, 2, 4, 8, 16, 4, 8, 0, 0, 0, 16, 4, 8, 8, 8, 8, 8, 8, 8, 8, 16, 0, 0, 0, 0, 0, 8}

// A variant is one row of STRUCT(keys VARCHAR[], children STRUCT(key, value)[], values STRUCT(kind, offset)[], data BLOB).
type variant struct {
	keys                   int
	childKeys, childValues []uint32
	kinds                  []uint8
	offsets                []uint32
	data                   []byte
	visits                 int // left; it ends a cycle
}

func validVariant(d arrow.ArrayData, row int) bool {
	parts := d.Children()
	for _, part := range parts {
		if !validity(part).valid(row) {
			return false
		}
	}
	keys, children, items := values[int32](parts[0])[row:], values[int32](parts[1])[row:], values[int32](parts[2])[row:]
	if items[0] == items[1] {
		return false
	}
	child, item := parts[1].Children()[0].Children(), parts[2].Children()[0].Children()
	v := variant{
		keys:        int(keys[1] - keys[0]),
		childKeys:   values[uint32](child[0])[children[0]:children[1]],
		childValues: values[uint32](child[1])[children[0]:children[1]],
		kinds:       values[uint8](item[0])[items[0]:items[1]],
		offsets:     values[uint32](item[1])[items[0]:items[1]],
		data:        bytesAt(parts[3], row),
	}
	v.visits = len(v.childValues) + 1
	return v.valid(0, 0)
}

func (v *variant) valid(i uint32, depth int) bool {
	v.visits--
	if v.visits < 0 || depth > maxVariantDepth || int(i) >= len(v.kinds) || int(v.kinds[i]) >= len(variantWidths) {
		return false
	}
	kind := v.kinds[i]
	b, ok := skip(v.data, int(v.offsets[i]))
	if !ok || len(b) < variantWidths[kind] {
		return false
	}
	number := func() int {
		x, n := binary.Uvarint(b)
		if n <= 0 || x >= 1<<32 {
			ok = false
			return 0
		}
		b = b[n:]
		return int(x)
	}
	switch kind {
	case variantTime:
		return binary.LittleEndian.Uint64(b) <= microsPerDay
	case variantTimeNS:
		return binary.LittleEndian.Uint64(b) <= microsPerDay*1000
	case variantTimeTZ:
		return validTimeTZ(binary.LittleEndian.Uint64(b))
	case variantDecimal:
		width, scale := number(), number()
		return ok && width >= 1 && width <= 38 && scale <= width && len(b) >= decimalBytes(width)
	case variantVarchar, variantBlob, variantBigNum, variantBit, variantGeometry:
		n := number()
		return ok && n <= len(b) && validVariantBytes(kind, b[:n])
	case variantObject, variantArray:
		count, first := number(), 0
		if count > 0 {
			first = number()
		}
		for c := first; ok && c < first+count; c++ {
			ok = c < len(v.childValues) && (kind == variantArray || int(v.childKeys[c]) < v.keys) && v.valid(v.childValues[c], depth+1)
		}
	}
	return ok
}

func validVariantBytes(kind uint8, b []byte) bool {
	switch kind {
	case variantVarchar:
		return utf8.Valid(b)
	case variantBigNum:
		return validBigNum(b)
	case variantBit:
		return validBit(b)
	case variantGeometry:
		return validGeometry(b)
	}
	return true
}

func decimalBytes(width int) int {
	switch {
	case width <= 4:
		return 2
	case width <= 9:
		return 4
	case width <= 18:
		return 8
	}
	return 16
}
