package duck

import (
	"database/sql/driver"
	"math/big"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// A getter returns the Go value of a row that is not NULL.
type getter func(row int) driver.Value

// directGetter reads the commonest types straight from Arrow, with fewer calls and allocations than
// duckdb-go's conversion and the same values. It returns nil for the rest.
func directGetter(t *dataType, d arrow.ArrayData, rows span) getter {
	switch {
	case t.id == mapping.TypeInteger:
		return numbers[int32](d)
	case t.id == mapping.TypeBigInt:
		return numbers[int64](d)
	case t.id == mapping.TypeDouble:
		return numbers[float64](d)
	case t.name == "VARCHAR":
		offsets, text := values[int32](d), buffer(d, 2)
		return func(row int) driver.Value { return string(text[offsets[row]:offsets[row+1]]) }
	case t.id == mapping.TypeDate:
		return dates(values[int32](d), rows)
	case t.id == mapping.TypeDecimal && t.width == 4:
		return decimals(t, values[int32](d))
	case t.id == mapping.TypeDecimal && t.width == 8:
		return decimals(t, values[int64](d))
	}
	return nil
}

func numbers[T int32 | int64 | float64](d arrow.ArrayData) getter {
	all := values[T](d)
	return func(row int) driver.Value { return all[row] }
}

func dates(days []int32, rows span) getter {
	const ordinary = 1 << 22 // days around 1970; the infinities lie beyond
	for _, day := range days[rows.start : rows.start+rows.count] {
		if day < -ordinary || day > ordinary {
			return nil
		}
	}
	return func(row int) driver.Value { return time.Unix(int64(days[row])*86400, 0).UTC() }
}

func decimals[T int32 | int64](t *dataType, scaled []T) getter {
	type number struct {
		big.Int
		word [1]big.Word
	}
	return func(row int) driver.Value {
		n, v := new(number), int64(scaled[row])
		if v != 0 {
			n.SetBits(n.word[:0]).SetInt64(v)
		}
		return duckdb.Decimal{Width: t.precision, Scale: t.scale, Value: &n.Int}
	}
}
