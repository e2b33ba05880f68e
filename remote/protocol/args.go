package protocol

// Arguments cross as Go values, because duckdb-go binds many of them by the parameter's type, which
// only the site knows. The site rebuilds a value that duckdb-go treats as it would the original.

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
)

const maxArgumentDepth = 60

type tag uint8

const (
	tagNil tag = iota
	tagBool
	tagInt8
	tagInt16
	tagInt32
	tagInt64
	tagInt
	tagUint8
	tagUint16
	tagUint32
	tagUint64
	tagUint
	tagFloat32
	tagFloat64
	tagString
	tagBytes
	tagTime
	tagBigInt
	tagInterval
	tagBit
	tagUUID
	tagTyped
	tagValuer
	tagStringer
	tagStringerList
	tagList
	tagArray
	tagStruct
	tagMap
)

// Stand-ins for the user's own types.
type (
	valuer   struct{ value any }
	stringer string
	// A stringerList keeps its text just past its end.
	stringerList []any
)

func (v valuer) Value() (driver.Value, error) { return v.value, nil }
func (s stringer) String() string             { return string(s) }
func (l stringerList) String() string         { return l[:len(l)+1][len(l)].(string) }

func (c *coder) argument(arg *driver.NamedValue) {
	text(c, &arg.Name)
	number(c, &arg.Ordinal)
	if c.reading {
		arg.Value = c.readValue(0)
	} else {
		c.writeTop(arg.Value, 0)
	}
}

// writeTop writes a value in a place where duckdb-go honours TypedValue and driver.Valuer.
func (c *coder) writeTop(v any, depth int) {
	if r := reflect.ValueOf(v); r.Kind() == reflect.Pointer && r.IsNil() {
		v = nil
	}
	switch v := v.(type) {
	case *duckdb.TypedValue:
		c.writeTop(*v, depth+1)
	case duckdb.TypedValue:
		value, typ := duck.UnwrapTyped(v)
		if typ == duckdb.TYPE_SQLNULL || depth > 1 {
			value = nil
		}
		put(c, tagTyped, uint32(typ), number)
		c.writeTop(value, depth+1)
	case driver.Valuer:
		value, err := v.Value()
		if err != nil {
			c.fail(err)
		}
		c.buf = append(c.buf, byte(tagValuer))
		c.writeValue(value, depth+1)
	case []byte: // Even a nil one is a BLOB here.
		if v == nil && depth > 0 {
			c.writeValue(nil, depth)
		} else {
			put(c, tagBytes, v, text)
		}
	default:
		c.writeValue(v, depth)
	}
}

func put[T any](c *coder, t tag, v T, code func(*coder, *T)) {
	c.buf = append(c.buf, byte(t))
	code(c, &v)
}

func get[T any](c *coder, code func(*coder, *T)) T {
	var v T
	code(c, &v)
	return v
}

func (c *coder) writeValue(v any, depth int) {
	r := reflect.ValueOf(v)
	if k := r.Kind(); v == nil || (k == reflect.Pointer || k == reflect.Slice || k == reflect.Map) && r.IsNil() {
		c.buf = append(c.buf, byte(tagNil))
		return
	}
	if depth > maxArgumentDepth {
		c.fail(fmt.Errorf("hybridduck: an argument may nest at most %d deep", maxArgumentDepth))
	}
	if c.err != nil || c.writeScalar(v) {
		return
	}
	var items []any
	switch v := v.(type) {
	case map[string]any:
		for key, value := range v {
			items = append(items, key, value)
		}
		c.writeItems(tagStruct, items, depth)
	case duckdb.Map: //nolint:staticcheck // duckdb-go still binds it.
		for key, value := range v {
			items = append(items, key, value)
		}
		c.writeItems(tagMap, items, depth)
	case duckdb.OrderedMap:
		values := v.Values()
		for i, key := range v.Keys() {
			items = append(items, key, values[i])
		}
		c.writeItems(tagMap, items, depth)
	default:
		c.writeReflected(r, depth)
	}
}

func (c *coder) writeReflected(r reflect.Value, depth int) {
	s, printable := r.Interface().(fmt.Stringer)
	switch kind := r.Kind(); {
	case kind == reflect.Slice || kind == reflect.Array:
		items, t := make([]any, r.Len()), tagList
		for i := range items {
			items[i] = r.Index(i).Interface()
		}
		if printable {
			items, t = append(items, s.String()), tagStringerList
		} else if kind == reflect.Array {
			t = tagArray
		}
		c.writeItems(t, items, depth)
	case printable:
		put(c, tagStringer, s.String(), text)
	case kind == reflect.Pointer:
		c.writeValue(r.Elem().Interface(), depth+1)
	default:
		c.fail(fmt.Errorf("hybridduck: unsupported data type for an argument: %s", r.Type()))
	}
}

func (c *coder) writeItems(t tag, items []any, depth int) {
	put(c, t, len(items), number)
	for _, item := range items {
		c.writeValue(item, depth+1)
	}
}

func (c *coder) writeScalar(v any) bool {
	switch v := v.(type) {
	case bool:
		put(c, tagBool, v, (*coder).flag)
	case int8:
		put(c, tagInt8, v, number)
	case int16:
		put(c, tagInt16, v, number)
	case int32:
		put(c, tagInt32, v, number)
	case int64:
		put(c, tagInt64, v, number)
	case int:
		put(c, tagInt, v, number)
	case uint8:
		put(c, tagUint8, v, number)
	case uint16:
		put(c, tagUint16, v, number)
	case uint32:
		put(c, tagUint32, v, number)
	case uint64:
		put(c, tagUint64, v, number)
	case uint:
		put(c, tagUint, v, number)
	case float32:
		put(c, tagFloat32, float64(v), (*coder).float)
	case float64:
		put(c, tagFloat64, v, (*coder).float)
	case string:
		put(c, tagString, v, text)
	case []byte:
		put(c, tagBytes, v, text)
	case time.Time:
		put(c, tagTime, v, (*coder).time)
	case *big.Int:
		put(c, tagBigInt, v.Sign() < 0, (*coder).flag)
		magnitude := v.Bytes()
		text(c, &magnitude)
	case duckdb.Interval:
		put(c, tagInterval, v, (*coder).interval)
	case duckdb.Bit:
		put(c, tagBit, v.Data, text)
	case *duckdb.Bit:
		put(c, tagBit, v.Data, text)
	case duckdb.UUID:
		put(c, tagUUID, v[:], text)
	case *duckdb.UUID:
		put(c, tagUUID, v[:], text)
	default:
		return false
	}
	return true
}

// time keeps the offset, which decides a DATE or a TIME.
func (c *coder) time(t *time.Time) {
	seconds, nanos := t.Unix(), int64(t.Nanosecond())
	_, offset := t.Zone()
	number(c, &seconds)
	number(c, &nanos)
	number(c, &offset)
	*t = time.Unix(seconds, nanos).In(time.FixedZone("", offset))
}

func (c *coder) interval(i *duckdb.Interval) {
	number(c, &i.Months)
	number(c, &i.Days)
	number(c, &i.Micros)
}

func (c *coder) readValue(depth int) any {
	t := get(c, number[tag])
	if depth > maxArgumentDepth+1 {
		c.fail(ErrMalformed)
		return nil
	}
	switch t {
	case tagTyped:
		typ := duckdb.Type(get(c, number[uint32]))
		return duckdb.Typed(c.readValue(depth+1), typ)
	case tagValuer:
		return valuer{c.readValue(depth + 1)}
	case tagStringerList, tagList, tagArray, tagStruct, tagMap:
		items := []any{}
		list(c, &items, func(item *any) { *item = c.readValue(depth + 1) })
		v, err := assemble(t, items)
		if err != nil {
			c.fail(err)
		}
		return v
	}
	return c.readScalar(t)
}

func assemble(t tag, items []any) (v any, err error) {
	defer func() {
		if recover() != nil { // A missing item, or a key of the wrong type.
			err = errors.Join(ErrMalformed, errors.New("bad argument"))
		}
	}()
	switch t {
	case tagStringerList:
		_ = items[len(items)-1].(string)
		return stringerList(items[:len(items)-1]), nil
	case tagArray:
		array := reflect.New(reflect.ArrayOf(len(items), reflect.TypeFor[any]())).Elem()
		reflect.Copy(array, reflect.ValueOf(items))
		return array.Interface(), nil
	case tagStruct:
		fields := make(map[string]any)
		for i := 0; i < len(items); i += 2 {
			fields[items[i].(string)] = items[i+1]
		}
		return fields, nil
	case tagMap:
		var m duckdb.OrderedMap
		for i := 0; i < len(items); i += 2 {
			m.Set(items[i], items[i+1])
		}
		return m, nil
	}
	return items, nil
}

func (c *coder) readScalar(t tag) any {
	switch t {
	case tagNil:
		return nil
	case tagBool:
		return get(c, (*coder).flag)
	case tagInt8:
		return get(c, number[int8])
	case tagInt16:
		return get(c, number[int16])
	case tagInt32:
		return get(c, number[int32])
	case tagInt64:
		return get(c, number[int64])
	case tagInt:
		return get(c, number[int])
	case tagUint8:
		return get(c, number[uint8])
	case tagUint16:
		return get(c, number[uint16])
	case tagUint32:
		return get(c, number[uint32])
	case tagUint64:
		return get(c, number[uint64])
	case tagUint:
		return get(c, number[uint])
	case tagFloat32:
		return float32(get(c, (*coder).float))
	case tagFloat64:
		return get(c, (*coder).float)
	case tagString:
		return get(c, text[string])
	case tagStringer:
		return stringer(get(c, text[string]))
	case tagBytes:
		return get(c, text[[]byte])
	case tagTime:
		return get(c, (*coder).time)
	case tagBigInt:
		negative, n := get(c, (*coder).flag), new(big.Int)
		if n.SetBytes(get(c, text[[]byte])); negative {
			n.Neg(n)
		}
		return n
	case tagInterval:
		return get(c, (*coder).interval)
	case tagBit:
		bit := duckdb.Bit{Data: get(c, text[[]byte])}
		if err := bit.Validate(); err != nil {
			c.fail(err)
		}
		return bit
	case tagUUID:
		var id duckdb.UUID
		copy(id[:], get(c, text[[]byte]))
		return id
	}
	c.fail(ErrMalformed)
	return nil
}
