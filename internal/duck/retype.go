package duck

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// sameStorage lists the types that DuckDB exports just as a relation stores them, when it picks this Arrow type.
var sameStorage = map[mapping.Type]arrow.Type{
	mapping.TypeTinyInt: arrow.INT8, mapping.TypeSmallInt: arrow.INT16, mapping.TypeInteger: arrow.INT32, mapping.TypeBigInt: arrow.INT64,
	mapping.TypeUTinyInt: arrow.UINT8, mapping.TypeUSmallInt: arrow.UINT16, mapping.TypeUInteger: arrow.UINT32, mapping.TypeUBigInt: arrow.UINT64,
	mapping.TypeFloat: arrow.FLOAT32, mapping.TypeDouble: arrow.FLOAT64, mapping.TypeDate: arrow.DATE32, mapping.TypeTime: arrow.TIME64,
	mapping.TypeTimestamp: arrow.TIMESTAMP, mapping.TypeTimestampS: arrow.TIMESTAMP, mapping.TypeTimestampMS: arrow.TIMESTAMP,
	mapping.TypeTimestampNS: arrow.TIMESTAMP, mapping.TypeTimestampTZ: arrow.TIMESTAMP,
	mapping.TypeVarchar: arrow.STRING, mapping.TypeBlob: arrow.BINARY, mapping.TypeDecimal: arrow.DECIMAL128,
	mapping.TypeList: arrow.LIST, mapping.TypeArray: arrow.FIXED_SIZE_LIST, mapping.TypeStruct: arrow.STRUCT,
}

// retypable reports whether retype gives what DuckDB's export to that type would.
func retypable(l *layout, to arrow.DataType) bool {
	if id, ok := sameStorage[l.id]; !ok || id != to.ID() {
		return false
	}
	nested, ok := to.(arrow.NestedType)
	return !ok || slices.EqualFunc(l.children, nested.Fields(), func(l *layout, f arrow.Field) bool { return retypable(l, f.Type) })
}

// retype shares the buffers of d, but for narrow decimals, which it widens.
func retype(d arrow.ArrayData, to arrow.DataType) arrow.ArrayData {
	buffers := d.Buffers()
	switch {
	case to.ID() == arrow.DECIMAL128 && d.DataType().ID() == arrow.INT16:
		buffers = widen[int16](d)
	case to.ID() == arrow.DECIMAL128 && d.DataType().ID() == arrow.INT32:
		buffers = widen[int32](d)
	case to.ID() == arrow.DECIMAL128 && d.DataType().ID() == arrow.INT64:
		buffers = widen[int64](d)
	}
	children := make([]arrow.ArrayData, len(d.Children()))
	for i, child := range d.Children() {
		children[i] = retype(child, to.(arrow.NestedType).Fields()[i].Type)
	}
	return array.NewData(to, d.Len(), buffers, children, d.NullN(), 0)
}

func widen[T int16 | int32 | int64](d arrow.ArrayData) []*memory.Buffer {
	words := make([]int64, 2*d.Len())
	for i, v := range values[T](d)[:d.Len()] {
		words[2*i], words[2*i+1] = int64(v), int64(v)>>63
	}
	return []*memory.Buffer{d.Buffers()[0], memory.NewBufferBytes(arrow.GetBytes(words))}
}
