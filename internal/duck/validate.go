package duck

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

const microsPerDay = 86_400_000_000

// validateBatch checks all that DuckDB takes for granted. To it a bad offset is a segmentation
// fault, and bad UTF-8 an internal error that invalidates the database.
func validateBatch(batch arrow.RecordBatch, s *shape) error {
	if int(batch.NumCols()) != len(s.types) {
		return errors.New("hybridduck: a batch has the wrong number of columns")
	}
	for i, t := range s.types {
		if err := validate(t.layout, batch.Column(i).Data(), int(batch.NumRows()), nil); err != nil {
			return fmt.Errorf("hybridduck: column %d of a batch: %w", i+1, err)
		}
	}
	return nil
}

func validate(l *layout, d arrow.ArrayData, n int, parent bitmap) error {
	if n < 0 || n > 2*MaxRowBytes || d.Len() != n || d.Offset() != 0 || d.DataType().ID() != l.arrow.ID() || len(d.Children()) != len(l.children) {
		return errors.New("wrong length or type")
	}
	valid := validity(d)
	if d.NullN() != 0 && len(valid)*8 < n {
		return errors.New("short validity bitmap")
	}
	for i := 0; parent != nil && i < n; i++ {
		if !parent.valid(i) && valid.valid(i) {
			return errors.New("a value inside a NULL")
		}
	}
	if n == 0 {
		return nil
	}
	switch l.arrow.ID() {
	case arrow.STRING, arrow.BINARY:
		if err := validateOffsets(d, len(buffer(d, 2))); err != nil {
			return err
		}
		return validateBytes(l, d)
	case arrow.LIST:
		child := d.Children()[0]
		if err := validateOffsets(d, child.Len()); err != nil {
			return err
		}
		if err := validate(l.children[0], child, int(values[int32](d)[n]), nil); err != nil {
			return err
		}
		if l.id == mapping.TypeMap && child.Len() > 0 && validity(child.Children()[0]) != nil {
			return errors.New("a NULL key in a map")
		}
		return nil
	case arrow.FIXED_SIZE_LIST:
		if n*l.size > 2*MaxRowBytes {
			return errors.New("too many array elements")
		}
		return validate(l.children[0], d.Children()[0], n*l.size, valid.repeat(n, l.size))
	case arrow.STRUCT:
		return validateStruct(l, d)
	}
	if len(buffer(d, 1)) < n*l.width {
		return errors.New("short value buffer")
	}
	if !inRange(l, d) {
		return errors.New("a value outside its type")
	}
	return nil
}

func validateOffsets(d arrow.ArrayData, limit int) error {
	offsets := values[int32](d)
	if len(offsets) <= d.Len() || offsets[0] != 0 || int(offsets[d.Len()]) > limit {
		return errors.New("offsets out of bounds")
	}
	for i, end := range offsets[1 : d.Len()+1] {
		if end < offsets[i] {
			return errors.New("offsets out of order")
		}
	}
	return nil
}

func validateBytes(l *layout, d arrow.ArrayData) error {
	var ok func([]byte) bool
	switch l.id {
	case mapping.TypeVarchar:
		// Valid text that is only cut between characters is valid in every part.
		offsets := values[int32](d)[:d.Len()+1]
		text := buffer(d, 2)[:offsets[d.Len()]]
		if isASCII(text) {
			return nil
		}
		if !utf8.Valid(text) || slices.ContainsFunc(offsets, func(at int32) bool { return int(at) < len(text) && !utf8.RuneStart(text[at]) }) {
			return errors.New("invalid UTF-8")
		}
		return nil
	case mapping.TypeBit:
		ok = validBit
	case mapping.TypeBigNum:
		ok = validBigNum
	case mapping.TypeGeometry:
		ok = validGeometry
	default:
		return nil
	}
	valid := validity(d)
	for i := range d.Len() {
		if valid.valid(i) && !ok(bytesAt(d, i)) {
			return errors.New("a malformed " + primitives[l.id].name)
		}
	}
	return nil
}

func isASCII(text []byte) bool {
	var all uint64
	for ; len(text) >= 8; text = text[8:] {
		all |= binary.LittleEndian.Uint64(text)
	}
	for _, b := range text {
		all |= uint64(b)
	}
	return all&0x8080808080808080 == 0
}

func validateStruct(l *layout, d arrow.ArrayData) error {
	valid := validity(d)
	for i, field := range l.children {
		if err := validate(field, d.Children()[i], d.Len(), valid); err != nil {
			return err
		}
	}
	for i := 0; (l.id == mapping.TypeUnion || l.id == mapping.TypeVariant) && i < d.Len(); i++ {
		switch first := d.Children()[0]; {
		case !valid.valid(i):
		case l.id == mapping.TypeUnion && (!validity(first).valid(i) || int(buffer(first, 1)[i]) >= len(l.children)-1):
			return errors.New("a bad union tag")
		case l.id == mapping.TypeVariant && !validVariant(d, i):
			return errors.New("a malformed VARIANT")
		}
	}
	return nil
}

// inRange checks the values that DuckDB uses as an index. A NULL holds zero, or a valid value.
func inRange(l *layout, d arrow.ArrayData) bool {
	switch l.id {
	case mapping.TypeBoolean:
		return atMost[uint8](d, 1)
	case mapping.TypeTime:
		return atMost[uint64](d, microsPerDay)
	case typeTimeNS:
		return atMost[uint64](d, microsPerDay*1000)
	case mapping.TypeTimeTZ:
		for _, v := range values[uint64](d)[:d.Len()] {
			if !validTimeTZ(v) {
				return false
			}
		}
	case mapping.TypeEnum:
		switch last := uint64(l.size - 1); {
		case l.size == 0:
			return d.NullN() == d.Len()
		case l.width == 1:
			return atMost[uint8](d, last)
		case l.width == 2:
			return atMost[uint16](d, last)
		default:
			return atMost[uint32](d, last)
		}
	}
	return true
}

func atMost[T uint8 | uint16 | uint32 | uint64](d arrow.ArrayData, limit uint64) bool {
	for _, v := range values[T](d)[:d.Len()] {
		if uint64(v) > limit {
			return false
		}
	}
	return true
}

// validTimeTZ checks 40 bits of microseconds and 24 of biased offset.
func validTimeTZ(v uint64) bool { return v>>24 <= microsPerDay && v&(1<<24-1) <= 2*(16*3600-1) }
