package duck

import (
	"strconv"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// vectorSize is the most rows in a DuckDB chunk.
var vectorSize = int(mapping.VectorSize())

// A layout is how a type is stored, both in a DuckDB vector and in Arrow.
type layout struct {
	id       mapping.Type
	arrow    arrow.DataType
	width    int // bytes of a fixed-width value, else 0
	size     int // elements of an ARRAY, or labels of an ENUM
	children []*layout

	precision, scale uint8 // of a DECIMAL
}

// Types that the mapping package does not name.
const (
	typeTimeNS        mapping.Type = 39
	typeTimestampTZNS mapping.Type = 42
)

var wide = &arrow.FixedSizeBinaryType{ByteWidth: 16}

var primitives = map[mapping.Type]struct {
	name  string
	arrow arrow.DataType
}{
	mapping.TypeSQLNull:     {`"NULL"`, arrow.PrimitiveTypes.Int32},
	mapping.TypeBoolean:     {"BOOLEAN", arrow.PrimitiveTypes.Uint8},
	mapping.TypeTinyInt:     {"TINYINT", arrow.PrimitiveTypes.Int8},
	mapping.TypeSmallInt:    {"SMALLINT", arrow.PrimitiveTypes.Int16},
	mapping.TypeInteger:     {"INTEGER", arrow.PrimitiveTypes.Int32},
	mapping.TypeBigInt:      {"BIGINT", arrow.PrimitiveTypes.Int64},
	mapping.TypeHugeInt:     {"HUGEINT", wide},
	mapping.TypeUTinyInt:    {"UTINYINT", arrow.PrimitiveTypes.Uint8},
	mapping.TypeUSmallInt:   {"USMALLINT", arrow.PrimitiveTypes.Uint16},
	mapping.TypeUInteger:    {"UINTEGER", arrow.PrimitiveTypes.Uint32},
	mapping.TypeUBigInt:     {"UBIGINT", arrow.PrimitiveTypes.Uint64},
	mapping.TypeUHugeInt:    {"UHUGEINT", wide},
	mapping.TypeFloat:       {"FLOAT", arrow.PrimitiveTypes.Float32},
	mapping.TypeDouble:      {"DOUBLE", arrow.PrimitiveTypes.Float64},
	mapping.TypeDate:        {"DATE", arrow.PrimitiveTypes.Int32},
	mapping.TypeTime:        {"TIME", arrow.PrimitiveTypes.Int64},
	typeTimeNS:              {"TIME_NS", arrow.PrimitiveTypes.Int64},
	mapping.TypeTimeTZ:      {"TIME WITH TIME ZONE", arrow.PrimitiveTypes.Uint64},
	mapping.TypeTimestamp:   {"TIMESTAMP", arrow.PrimitiveTypes.Int64},
	mapping.TypeTimestampS:  {"TIMESTAMP_S", arrow.PrimitiveTypes.Int64},
	mapping.TypeTimestampMS: {"TIMESTAMP_MS", arrow.PrimitiveTypes.Int64},
	mapping.TypeTimestampNS: {"TIMESTAMP_NS", arrow.PrimitiveTypes.Int64},
	mapping.TypeTimestampTZ: {"TIMESTAMP WITH TIME ZONE", arrow.PrimitiveTypes.Int64},
	typeTimestampTZNS:       {"TIMESTAMPTZ_NS", arrow.PrimitiveTypes.Int64},
	mapping.TypeInterval:    {"INTERVAL", wide},
	mapping.TypeUUID:        {"UUID", wide},
	mapping.TypeVarchar:     {"VARCHAR", arrow.BinaryTypes.String},
	mapping.TypeBlob:        {"BLOB", arrow.BinaryTypes.Binary},
	mapping.TypeBit:         {"BIT", arrow.BinaryTypes.Binary},
	mapping.TypeBigNum:      {"BIGNUM", arrow.BinaryTypes.Binary},
	mapping.TypeGeometry:    {"GEOMETRY", arrow.BinaryTypes.Binary},
}

func layoutOf(t mapping.LogicalType) (*layout, error) {
	l := &layout{id: mapping.GetTypeId(t)}
	var children []mapping.LogicalType
	switch l.id {
	case mapping.TypeDecimal:
		l.arrow = primitives[mapping.DecimalInternalType(t)].arrow
		l.precision, l.scale = mapping.DecimalWidth(t), mapping.DecimalScale(t)
	case mapping.TypeEnum:
		l.arrow, l.size = primitives[mapping.EnumInternalType(t)].arrow, int(mapping.EnumDictionarySize(t))
	case mapping.TypeList, mapping.TypeMap:
		children = append(children, mapping.ListTypeChildType(t))
	case mapping.TypeArray:
		children, l.size = append(children, mapping.ArrayTypeChildType(t)), int(mapping.ArrayTypeArraySize(t))
	default:
		l.arrow = primitives[l.id].arrow
		for i := range mapping.StructTypeChildCount(t) {
			children = append(children, mapping.StructTypeChildType(t, i))
		}
	}
	defer func() {
		for i := range children {
			mapping.DestroyLogicalType(&children[i])
		}
	}()
	fields := make([]arrow.Field, len(children))
	for i, t := range children {
		child, err := layoutOf(t)
		if err != nil {
			return nil, err
		}
		l.children = append(l.children, child)
		fields[i] = arrow.Field{Name: strconv.Itoa(i), Type: child.arrow, Nullable: true}
	}
	switch {
	case l.id == mapping.TypeList || l.id == mapping.TypeMap:
		l.arrow = arrow.ListOf(fields[0].Type)
	case l.id == mapping.TypeArray:
		l.arrow = arrow.FixedSizeListOf(int32(l.size), fields[0].Type)
	case l.id == mapping.TypeStruct || len(fields) > 0:
		l.arrow = arrow.StructOf(fields...)
	case l.arrow == nil:
		return nil, errUnsupportedType
	}
	if fixed, ok := l.arrow.(arrow.FixedWidthDataType); ok {
		l.width = fixed.Bytes()
	}
	return l, nil
}

// duckString is DuckDB's string: up to maxInline bytes in place, or else a prefix and an address.
type duckString struct {
	length uint32
	inline [maxInline]byte
}

const maxInline = 12

// address is where the bytes of a long string lie.
func (s *duckString) address() unsafe.Pointer {
	return *(*unsafe.Pointer)(unsafe.Pointer(&s.inline[4]))
}

type duckList struct{ offset, length uint64 }

// vectorData views the first n values of v.
func vectorData[T any](v mapping.Vector, n int) []T {
	return unsafe.Slice((*T)(mapping.VectorGetData(v)), n)
}

// A bitmap marks the values that are not NULL. Nil marks them all.
type bitmap []byte

func (b bitmap) valid(i int) bool { return b == nil || bitutil.BitIsSet(b, i) }

func validity(d arrow.ArrayData) bitmap {
	if d.NullN() == 0 {
		return nil
	}
	return buffer(d, 0)
}

func buffer(d arrow.ArrayData, i int) []byte {
	if b := d.Buffers()[i]; b != nil {
		return b.Bytes()
	}
	return nil
}

// values views the second buffer of d: its fixed-width values, or its offsets.
func values[T arrow.NumericType](d arrow.ArrayData) []T { return arrow.GetData[T](buffer(d, 1)) }

// bytesAt returns a value of a string or binary array.
func bytesAt(d arrow.ArrayData, i int) []byte {
	offsets := values[int32](d)
	return buffer(d, 2)[offsets[i]:offsets[i+1]]
}
