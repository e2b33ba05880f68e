package trino

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A dataType is a DuckDB type, and how its values are held in Trino. In its templates, @ stands for the value.
type dataType struct {
	name string
	// held is the Trino type whose values compare as DuckDB's do, but for NaN. Without one, the values are
	// held as the text that they are fetched as, and nothing is computed on them.
	held string
	// zero is the text of any one value.
	zero string
	// load makes a held value of a column's, and format makes text of a held value, in Trino. read undoes that in DuckDB.
	load, format, read string
	unreadable         bool
}

func fill(template, value string) string {
	if template == "" {
		return value
	}
	return strings.ReplaceAll(template, "@", value)
}

func (t *dataType) text(value string) string { return fill(t.format, value) }

func (t *dataType) parse(text string) string {
	if t.read == "" {
		return "CAST(" + text + " AS " + t.name + ")"
	}
	return fill(t.read, text)
}

func (t *dataType) float() bool { return t.held == "double" }

// groups reports whether Trino and DuckDB tell the same values apart, and equal ones are identical.
func (t *dataType) groups() bool { return t.held != "" && !t.float() }

const (
	asText = "CAST(@ AS varchar)"
	// Trino writes a plus before a year of five digits.
	timeAsText = "ltrim(CAST(@ AS varchar), '+')"
)

var (
	boolean     = &dataType{name: "BOOLEAN", held: "boolean", zero: "false", format: asText}
	bigint      = integer("BIGINT", "bigint")
	hugeint     = integer("HUGEINT", "decimal(38,0)")
	double      = &dataType{name: "DOUBLE", held: "double", format: asText}
	varchar     = &dataType{name: "VARCHAR", held: "varchar"}
	date        = &dataType{name: "DATE", held: "date", zero: "2000-01-01", format: timeAsText}
	timestamp   = &dataType{name: "TIMESTAMP", held: "timestamp(6)", zero: "2000-01-01", load: "CAST(@ AS timestamp(6))", format: timeAsText}
	timestampTZ = &dataType{name: "TIMESTAMP WITH TIME ZONE", held: "timestamp(6) with time zone", zero: "2000-01-01 00:00:00 UTC",
		load: "CAST(@ AS timestamp(6) with time zone)", format: fill(timeAsText, "CAST(@ AT TIME ZONE 'UTC' AS timestamp(6))"),
		read: "make_timestamptz(epoch_us(CAST(@ AS TIMESTAMP)))"}

	// heldTypes has each of DuckDB's names for the types that Trino computes on, but for the decimals.
	heldTypes = map[string]*dataType{
		"BOOLEAN": boolean, "TINYINT": integer("TINYINT", "tinyint"), "SMALLINT": integer("SMALLINT", "smallint"),
		"INTEGER": integer("INTEGER", "integer"), "BIGINT": bigint, "HUGEINT": hugeint, "DOUBLE": double, "VARCHAR": varchar, "DATE": date,
		"TIMESTAMP": timestamp, "TIMESTAMP_US": timestamp, "TIMESTAMPTZ": timestampTZ, timestampTZ.name: timestampTZ,
		// Trino drops digits from a real that it turns into text.
		"FLOAT": {name: "FLOAT", held: "double", load: "CAST(@ AS double)", format: asText, read: "CAST(CAST(@ AS DOUBLE) AS FLOAT)"},
		// DuckDB orders UUIDs as their text.
		"UUID": {name: "UUID", held: "varchar", load: asText},
	}
)

func integer(name, held string) *dataType {
	return &dataType{name: name, held: held, zero: "0", format: asText}
}

func decimal(precision, scale int) *dataType {
	name := fmt.Sprintf("DECIMAL(%d,%d)", precision, scale)
	return integer(name, strings.ToLower(name))
}

// heldType returns the DuckDB type of that name, or nil if Trino cannot compute on it.
func heldType(name string) *dataType {
	if precision, scale := algebra.Digits(name); algebra.IsDecimal(name) && precision > 0 {
		return decimal(precision, scale)
	}
	return heldTypes[name]
}

var scalarType = regexp.MustCompile(`^(\w+)(?:\((\d+)(?:, ?\d+)?\))?( with time zone)?$`)

// nativeType returns what a column of a Trino type appears as.
func nativeType(native string) *dataType {
	if t := readableType(native); t != nil {
		return t
	}
	return &dataType{name: "VARCHAR", unreadable: true}
}

func readableType(native string) *dataType {
	m := scalarType.FindStringSubmatch(native)
	if m == nil {
		return nestedType(native)
	}
	digits, _ := strconv.Atoi(m[2])
	switch kind := m[1] + m[3]; {
	case kind == "boolean", kind == "tinyint", kind == "smallint", kind == "integer", kind == "bigint", kind == "double",
		kind == "decimal", kind == "date", kind == "uuid":
		return heldType(strings.ToUpper(native))
	case kind == "real":
		return heldTypes["FLOAT"]
	case kind == "varchar":
		return varchar
	case kind == "char":
		return &dataType{name: "VARCHAR", held: "varchar", load: "rtrim(" + asText + ", ' ')"}
	case kind == "varbinary":
		return &dataType{name: "BLOB", load: "to_hex(@)", read: "unhex(@)"}
	case kind == "json":
		return &dataType{name: "JSON", load: "json_format(@)"}
	case kind == "timestamp" && digits <= 6:
		return timestamp
	case kind == "timestamp" && digits <= 9:
		return &dataType{name: "TIMESTAMP_NS", load: timeAsText}
	case kind == "timestamp with time zone" && digits <= 6:
		return timestampTZ
	case m[1] == "time" && digits <= 6:
		return &dataType{name: strings.ToUpper(kind), load: asText}
	case m[1] == "time", m[1] == "timestamp", kind == "ipaddress":
		return &dataType{name: "VARCHAR", held: "varchar", load: asText}
	}
	return nil
}

// nestedType holds an array as a JSON array of the text of its elements, a row as one of its fields, and a map as an array of rows.
func nestedType(native string) *dataType {
	st := sqltext.Lex(native)
	if !st.At(1).Is("(") || st.Next(1) != len(st.Tokens) || strings.Contains(native, "@") {
		return nil
	}
	var names []string
	var parts []*dataType
	for _, span := range st.List(st.Inside(1)) {
		var part *dataType
		if st.At(0).Is("row") {
			var name string
			name, part = field(st, span)
			names = append(names, name)
		} else {
			part = readableType(st.Text(span))
		}
		if part == nil {
			return nil
		}
		parts = append(parts, part)
	}
	switch {
	case st.At(0).Is("array") && len(parts) == 1:
		return listOf(parts[0])
	case st.At(0).Is("map") && len(parts) == 2:
		entries := listOf(structOf([]string{"key", "value"}, parts))
		return &dataType{name: "MAP(" + parts[0].name + ", " + parts[1].name + ")",
			load: fill(entries.load, "map_entries(@)"), read: "map_from_entries(" + entries.read + ")"}
	case st.At(0).Is("row") && len(parts) > 0:
		return structOf(names, parts)
	}
	return nil
}

// field reads a field of a row type. Some versions of Trino do not quote its name, which may have several words.
func field(st *sqltext.Statement, span sqltext.Span) (string, *dataType) {
	for i := span.From + 1; i < span.To; i++ {
		if t := readableType(st.Text(sqltext.Span{From: i, To: span.To})); t != nil {
			name := st.Text(sqltext.Span{From: span.From, To: i})
			if i == span.From+1 && st.At(span.From).Kind == sqltext.Quoted {
				name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
			}
			return name, t
		}
	}
	return "", nil
}

func listOf(element *dataType) *dataType {
	e := "e" + strconv.Itoa(len(element.name)) // Each level of nesting has a longer name.
	return &dataType{name: element.name + "[]",
		load: "json_format(CAST(transform(@, " + e + " -> " + element.text(fill(element.load, e)) + ") AS json))",
		read: "list_transform(CAST(CAST(@ AS JSON) AS VARCHAR[]), lambda " + e + ": " + element.parse(e) + ")"}
}

func structOf(names []string, fields []*dataType) *dataType {
	var declared, loads, reads []string
	for i, f := range fields {
		name := algebra.Identifier(names[i])
		declared = append(declared, name+" "+f.name)
		loads = append(loads, f.text(fill(f.load, fmt.Sprintf("@[%d]", i+1))))
		reads = append(reads, name+" := "+f.parse(fmt.Sprintf("json_extract_string(@, %d)", i)))
	}
	return &dataType{name: "STRUCT(" + strings.Join(declared, ", ") + ")",
		load: "IF(@ IS NOT NULL, json_format(CAST(ARRAY[" + strings.Join(loads, ", ") + "] AS json)))",
		read: "CASE WHEN @ IS NOT NULL THEN struct_pack(" + strings.Join(reads, ", ") + ") END"}
}

// literal returns a quoted string that Trino casts to the same value, or NULL. It fails for a value that Trino lacks.
func (t *dataType) literal(value any) (string, bool) {
	var text string
	switch v := value.(type) {
	case nil:
		return "NULL", true
	case bool, int8, int16, int32, int64, string:
		text = fmt.Sprint(v)
	case *big.Int:
		if text = v.String(); len(strings.TrimPrefix(text, "-")) > 38 {
			return "", false
		}
	case duckdb.Decimal:
		text = v.String()
	case float32:
		return t.literal(float64(v))
	case float64:
		text = strings.Replace(strconv.FormatFloat(v, 'g', -1, 64), "Inf", "Infinity", 1)
	case []byte:
		if len(v) != len(duckdb.UUID{}) {
			return "", false
		}
		id := duckdb.UUID(v)
		text = id.String()
	case time.Time:
		if v = v.UTC(); v.Year() < 1 || v.Year() > 9999 {
			return "", false
		}
		text = v.Format(timeLayouts[t.name])
	default:
		return "", false
	}
	return algebra.Quote(text), true
}

var timeLayouts = map[string]string{date.name: time.DateOnly, timestamp.name: "2006-01-02 15:04:05.000000", timestampTZ.name: "2006-01-02 15:04:05.000000 UTC"}
