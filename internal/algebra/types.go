package algebra

import (
	"fmt"
	"slices"
	"strings"
)

// signed lists the signed integer types from narrow to wide.
var signed = []string{"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"}

// IntegerRank orders the signed integer types by width, and is -1 for any other type.
func IntegerRank(typ string) int { return slices.Index(signed, typ) }

// IsInteger reports whether typ is an integer type.
func IsInteger(typ string) bool { return IntegerRank(strings.TrimPrefix(typ, "U")) >= 0 }

// IsDecimal reports whether typ is a DECIMAL.
func IsDecimal(typ string) bool {
	return strings.HasPrefix(typ, "DECIMAL") && !strings.HasSuffix(typ, "]")
}

// Digits returns the most digits that a DECIMAL or signed integer has, and how many follow the point.
func Digits(typ string) (precision, scale int) {
	if rank := IntegerRank(typ); rank >= 0 {
		return []int{3, 5, 10, 19, 39}[rank], 0
	}
	if IsDecimal(typ) {
		_, _ = fmt.Sscanf(strings.ReplaceAll(typ, " ", ""), "DECIMAL(%d,%d)", &precision, &scale)
	}
	return precision, scale
}

// IsNumber reports whether typ is an integer, a DECIMAL or a DOUBLE.
func IsNumber(typ string) bool { return IsInteger(typ) || IsDecimal(typ) || typ == "DOUBLE" }
