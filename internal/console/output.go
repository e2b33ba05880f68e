package console

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A Cell is a value as DuckDB prints it, or NULL.
type Cell = sql.NullString

// An Output takes results, one after another.
type Output interface {
	// conversion is the SQL that turns a value, written %s, into a cell.
	conversion() string
	start(columns []duck.Column) error
	// row must not keep the slice.
	row(cells []Cell) error
	finish() error
}

// NewOutput returns an output that writes table, csv, json or jsonl. A table, and anything that goes to a
// terminal, has its control characters escaped.
func NewOutput(format string, w io.Writer, terminal bool) (Output, error) {
	out := stream{bufio.NewWriterSize(w, 64<<10), terminal}
	switch format {
	case "table":
		return &tableOutput{stream: out}, nil
	case "csv":
		return &csvOutput{stream: out}, nil
	case "json", "jsonl":
		return &jsonOutput{stream: out, array: format == "json"}, nil
	}
	return nil, fmt.Errorf("the format %q is none of table, csv, json and jsonl", format)
}

type asText struct{}

func (asText) conversion() string { return "CAST(%s AS VARCHAR)" }

type stream struct {
	w        *bufio.Writer // It keeps its first error.
	terminal bool
}

func (s stream) put(text string) {
	if s.terminal {
		text = Escape(text)
	}
	_, _ = s.w.WriteString(text)
}

func (s stream) endLine() error { return s.w.WriteByte('\n') }

func (s stream) finish() error { return s.w.Flush() }

// A csvOutput writes NULL as nothing and an empty string as "", as DuckDB does and encoding/csv cannot.
type csvOutput struct {
	asText
	stream
}

func (o *csvOutput) start(columns []duck.Column) error {
	names := make([]Cell, len(columns))
	for i, c := range columns {
		names[i] = Cell{String: c.Name, Valid: true}
	}
	return o.row(names)
}

func (o *csvOutput) row(cells []Cell) error {
	for i, cell := range cells {
		if i > 0 {
			o.put(",")
		}
		if cell.Valid && (cell.String == "" || strings.ContainsAny(cell.String, ",\"\r\n#")) {
			cell.String = `"` + strings.ReplaceAll(cell.String, `"`, `""`) + `"`
		}
		o.put(cell.String)
	}
	return o.endLine()
}

// A jsonOutput writes an object on each line, and may make an array of them.
type jsonOutput struct {
	stream
	array bool
	keys  []string
	rows  int64
}

func (*jsonOutput) conversion() string { return "CAST(to_json(%s) AS VARCHAR)" }

func (o *jsonOutput) start(columns []duck.Column) error {
	o.keys, o.rows = nil, 0
	seen := map[string]bool{}
	for _, c := range columns {
		name := c.Name
		for n := 1; seen[sqltext.Fold(name)]; n++ {
			name = fmt.Sprintf("%s_%d", c.Name, n)
		}
		seen[sqltext.Fold(name)] = true
		var key strings.Builder
		encoder := json.NewEncoder(&key)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(name); err != nil {
			return err
		}
		o.keys = append(o.keys, strings.TrimSpace(key.String())+":")
	}
	if o.array {
		o.put("[")
	}
	return nil
}

func (o *jsonOutput) row(cells []Cell) (err error) {
	if o.rows++; o.array && o.rows > 1 {
		o.put(",")
		err = o.endLine()
	}
	separator := "{"
	for i, cell := range cells {
		if !cell.Valid {
			cell.String = "null"
		}
		o.put(separator)
		o.put(o.keys[i])
		o.put(mendNumbers(cell.String))
		separator = ","
	}
	if o.put("}"); !o.array {
		return o.endLine()
	}
	return err
}

func (o *jsonOutput) finish() error {
	if o.array {
		_, _ = o.w.WriteString("]\n")
	}
	return o.w.Flush()
}

var (
	bareFraction    = regexp.MustCompile(`(?:^|[-\[,:])\.`)
	stringOrIllegal = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN|` + bareFraction.String())
)

// mendNumbers rewrites the numbers that DuckDB writes and JSON lacks: NaN and the infinities become strings,
// and a fraction gets its leading zero.
func mendNumbers(text string) string {
	if !strings.Contains(text, "NaN") && !strings.Contains(text, "Infinity") && (!strings.Contains(text, ".") || !bareFraction.MatchString(text)) {
		return text
	}
	return stringOrIllegal.ReplaceAllStringFunc(text, func(match string) string {
		if before, ok := strings.CutSuffix(match, "."); ok {
			return before + "0."
		} else if match[0] != '"' {
			return `"` + match + `"`
		}
		return match
	})
}
