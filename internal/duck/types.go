package duck

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// A Column is a name and a type, as DuckDB's typeof prints it.
type Column struct{ Name, Type string }

// QuoteName returns name as an SQL identifier.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteString returns s as an SQL string constant.
func QuoteString(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// A dataType is a resolved type. It is immutable, and logical lives as long as it does.
type dataType struct {
	name    string
	logical mapping.LogicalType
	*layout
	// driverInfo is what duckdb-go's rows report for a column of this type.
	driverInfo func() (databaseTypeName string, scanType reflect.Type)
}

const (
	maxTypeDepth      = 60 // Arrow's readers stop at 64.
	maxTypeCacheBytes = 16 << 20
)

var typeCache struct {
	sync.Mutex
	byText map[string]*dataType
	bytes  int
}

// typeNamed resolves text, which may come from a peer.
func typeNamed(text string) (*dataType, error) {
	typeCache.Lock()
	t := typeCache.byText[text]
	typeCache.Unlock()
	if t != nil {
		return t, nil
	}
	name, logical, err := parseType(text)
	if err != nil {
		return nil, fmt.Errorf("hybridduck: type %.200q: %w", text, err)
	}
	t = &dataType{name: name, logical: logical, driverInfo: sync.OnceValues(func() (string, reflect.Type) { return askDriver(text) })}
	runtime.AddCleanup(t, func(l mapping.LogicalType) { mapping.DestroyLogicalType(&l) }, logical)
	if t.layout, err = layoutOf(logical); err != nil {
		return nil, err
	}
	typeCache.Lock()
	defer typeCache.Unlock()
	if typeCache.byText == nil || typeCache.bytes > maxTypeCacheBytes {
		typeCache.byText, typeCache.bytes = map[string]*dataType{}, 0
	}
	typeCache.byText[text] = t
	typeCache.bytes += len(text) + 1024
	return t, nil
}

func typesOf(columns []Column) ([]*dataType, error) {
	types := make([]*dataType, len(columns))
	for i, c := range columns {
		var err error
		if types[i], err = typeNamed(c.Type); err != nil {
			return nil, err
		}
	}
	return types, nil
}

var decimalText = regexp.MustCompile(`^DECIMAL\((\d\d?),(\d\d?)\)$`)

// parseType builds the simple types itself, which spares most programs the scratch database.
func parseType(text string) (name string, logical mapping.LogicalType, err error) {
	for id, p := range primitives {
		if p.name == text {
			return text, mapping.CreateLogicalType(id), nil
		}
	}
	if m := decimalText.FindStringSubmatch(text); m != nil {
		width, _ := strconv.ParseUint(m[1], 10, 8)
		scale, _ := strconv.ParseUint(m[2], 10, 8)
		if width >= 1 && width <= 38 && scale <= width {
			return fmt.Sprintf("DECIMAL(%d,%d)", width, scale), mapping.CreateDecimalType(uint8(width), uint8(scale)), nil
		}
	}
	if err := checkTypeText(text); err != nil {
		return "", logical, err
	}
	err = describeType(text, "typeof(v)", func(_ *duckdb.Stmt, rows driver.Rows) error {
		row := make([]driver.Value, 1)
		if err := rows.Next(row); err != nil {
			return err
		}
		name, _ = row[0].(string)
		return nil
	})
	if err != nil {
		return "", logical, err
	}
	err = describeType(text, "v", func(stmt *duckdb.Stmt, _ driver.Rows) error {
		logical = mapping.PreparedStatementColumnLogicalType(rawStmt(stmt), 0)
		return nil
	})
	return name, logical, err
}

var typeToken = regexp.MustCompile(`^(?:(?:"[^"\x00]*")+|(?:'[^'\x00]*')+|[\w\x{80}-\x{10ffff}]+|[(),\[\] ])`)

// checkTypeText admits only the grammar of a type, so that the text cannot hold a call or a query.
func checkTypeText(text string) error {
	depth, arrays, previous := 0, 0, ""
	for text != "" {
		token := typeToken.FindString(text)
		switch {
		case token == "", token[0] == '\'' && previous != "(" && previous != "," && previous != " ":
			return errors.New("not a type")
		case token == "(":
			switch strings.ToUpper(previous) {
			case "STRUCT", "TUPLE", "UNION", "MAP", "ENUM", "DECIMAL", "GEOMETRY":
			default:
				return errors.New("not a type")
			}
			depth++
		case token == ")":
			depth--
		case token == "[":
			arrays++
		case token == ",":
			arrays = 0
		}
		if depth < 0 {
			return errors.New("not a type")
		}
		if depth+arrays > maxTypeDepth {
			return errTooDeep
		}
		previous, text = token, text[len(token):]
	}
	return nil
}

var errTooDeep = fmt.Errorf("a type may nest at most %d deep", maxTypeDepth)

// scratch is an empty, closed-off database that resolves types for the whole process.
var scratch = sync.OnceValues(func() (*duckdb.Connector, error) {
	return duckdb.NewConnector("?threads=1&async_threads=0&enable_external_access=false&autoload_known_extensions=false&lock_configuration=true", nil)
})

// describeType shows f the result of expr, in which v is a NULL of the given type.
func describeType(text, expr string, f func(*duckdb.Stmt, driver.Rows) error) error {
	db, err := scratch()
	if err != nil {
		return err
	}
	ctx := context.Background()
	conn, err := db.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	prepared, err := conn.Prepare("SELECT " + expr + " FROM (SELECT CAST(NULL AS " + text + ") AS v)")
	if err != nil {
		return err
	}
	defer prepared.Close()
	stmt := prepared.(*duckdb.Stmt)
	rows, err := stmt.QueryContext(ctx, nil)
	if err != nil {
		return err
	}
	defer rows.Close()
	return f(stmt, rows)
}

func askDriver(text string) (name string, scanType reflect.Type) {
	// The text has been resolved before. Should this fail, the zero values mean "unknown".
	_ = describeType(text, "v", func(_ *duckdb.Stmt, rows driver.Rows) error {
		name = rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(0)
		scanType = rows.(driver.RowsColumnTypeScanType).ColumnTypeScanType(0)
		return nil
	})
	return name, scanType
}

// typeText spells t, which it consumes, as SQL.
func typeText(t mapping.LogicalType) (string, error) {
	defer mapping.DestroyLogicalType(&t)
	id := mapping.GetTypeId(t)
	switch id {
	case mapping.TypeVarchar:
		if mapping.LogicalTypeGetAlias(t) == "JSON" {
			return "JSON", nil
		}
	case mapping.TypeDecimal:
		return fmt.Sprintf("DECIMAL(%d,%d)", mapping.DecimalWidth(t), mapping.DecimalScale(t)), nil
	case mapping.TypeVariant:
		return "VARIANT", nil
	case mapping.TypeGeometry:
		if crs := geometryCRS(t); crs != "" {
			return "GEOMETRY(" + QuoteString(crs) + ")", nil
		}
	case mapping.TypeEnum:
		labels := make([]string, mapping.EnumDictionarySize(t))
		for i := range labels {
			labels[i] = QuoteString(mapping.EnumDictionaryValue(t, mapping.IdxT(i)))
		}
		return "ENUM(" + strings.Join(labels, ", ") + ")", nil
	case mapping.TypeList:
		child, err := typeText(mapping.ListTypeChildType(t))
		return child + "[]", err
	case mapping.TypeArray:
		child, err := typeText(mapping.ArrayTypeChildType(t))
		return fmt.Sprintf("%s[%d]", child, mapping.ArrayTypeArraySize(t)), err
	case mapping.TypeMap:
		key, keyErr := typeText(mapping.MapTypeKeyType(t))
		value, err := typeText(mapping.MapTypeValueType(t))
		return "MAP(" + key + ", " + value + ")", errors.Join(keyErr, err)
	case mapping.TypeUnion:
		return fieldsText("UNION", t, 1)
	case mapping.TypeStruct:
		return fieldsText("STRUCT", t, 0)
	}
	if p, ok := primitives[id]; ok {
		return p.name, nil
	}
	if mapping.StructTypeChildCount(t) > 0 { // The C API has no id for TUPLE.
		return fieldsText("TUPLE", t, 0)
	}
	return "", errUnsupportedType
}

var errUnsupportedType = NewError("Not implemented Error: hybridduck cannot carry a value of type TYPE or an empty TUPLE; cast it to VARCHAR")

func fieldsText(keyword string, t mapping.LogicalType, first mapping.IdxT) (string, error) {
	var fields []string
	for i := first; i < mapping.StructTypeChildCount(t); i++ {
		field, err := typeText(mapping.StructTypeChildType(t, i))
		if err != nil {
			return "", err
		}
		if name := mapping.StructTypeChildName(t, i); name == "" {
			keyword = "TUPLE"
		} else if keyword != "TUPLE" {
			field = QuoteName(name) + " " + field
		}
		fields = append(fields, field)
	}
	if fields == nil {
		return keyword, nil
	}
	return keyword + "(" + strings.Join(fields, ", ") + ")", nil
}
