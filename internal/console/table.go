package console

import (
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// A Table is an output that keeps the first rows of the latest result.
type Table struct {
	asText
	// Limit is the most rows to keep.
	Limit int
	// CellWidth, unless it is zero, cuts wider values short.
	CellWidth int
	Rows      [][]Cell

	columns []duck.Column
	widths  []int
	right   []bool
}

func (t *Table) start(columns []duck.Column) error {
	t.columns, t.Rows = columns, nil
	return nil
}

func (t *Table) row(cells []Cell) error {
	if len(t.Rows) == t.Limit {
		return nil
	}
	cells = slices.Clone(cells)
	// No character takes more bytes than this for each column, short of piles of combining marks.
	if most := 32 * t.CellWidth; most > 0 && !t.isPlan() {
		for i, cell := range cells {
			if len(cell.String) > most {
				cells[i].String = strings.Clone(cell.String[:most])
			}
		}
	}
	t.Rows = append(t.Rows, cells)
	return nil
}

func (*Table) finish() error { return nil }

func (t *Table) isPlan() bool {
	return len(t.columns) == 2 && t.columns[0].Name == "explain_key" && t.columns[1].Name == "explain_value"
}

var numberType = regexp.MustCompile(`^(U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|FLOAT|DOUBLE|BIGNUM|DECIMAL\([\d, ]+\))$`)

// Lines lays the rows out, safely for a terminal. The result of EXPLAIN is its text, with no header.
func (t *Table) Lines() (header, body []string) {
	if t.isPlan() {
		for _, row := range t.Rows {
			body = append(body, Lines(row[1].String)...)
		}
		return nil, body
	}
	t.widths, t.right = make([]int, len(t.columns)), make([]bool, len(t.columns))
	names, rules := make([]Cell, len(t.columns)), make([]string, len(t.columns))
	for i, c := range t.columns {
		names[i], t.right[i] = Cell{String: c.Name, Valid: true}, numberType.MatchString(c.Type)
		t.widths[i] = ansi.StringWidth(t.show(names[i]))
		for _, row := range t.Rows {
			t.widths[i] = max(t.widths[i], min(ansi.StringWidth(t.show(row[i])), maxPadding))
		}
		rules[i] = strings.Repeat("─", t.widths[i])
	}
	for _, row := range t.Rows {
		body = append(body, t.line(row))
	}
	return []string{t.line(names), strings.Join(rules, "─┼─")}, body
}

// maxPadding keeps one huge value from widening every row.
const maxPadding = 200

func (t *Table) show(cell Cell) string {
	switch {
	case !cell.Valid:
		return "NULL"
	case t.CellWidth > 0:
		return ansi.Truncate(Escape(cell.String), t.CellWidth, "…")
	}
	return Escape(cell.String)
}

func (t *Table) line(cells []Cell) string {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = t.show(cell)
		if padding := strings.Repeat(" ", max(0, t.widths[i]-ansi.StringWidth(texts[i]))); t.right[i] {
			texts[i] = padding + texts[i]
		} else if i < len(cells)-1 {
			texts[i] += padding
		}
	}
	return strings.Join(texts, " │ ")
}

// A tableOutput takes the widths of its columns from the first rows, and streams the rest.
type tableOutput struct {
	asText
	stream
	first   Table
	flowing bool
}

func (o *tableOutput) start(columns []duck.Column) error {
	if o.first.columns != nil {
		_ = o.endLine()
	}
	o.first, o.flowing = Table{Limit: 1000}, false
	return o.first.start(columns)
}

func (o *tableOutput) row(cells []Cell) error {
	if len(o.first.Rows) < o.first.Limit || o.first.isPlan() {
		return o.first.row(cells)
	}
	o.writeFirst()
	_, _ = o.w.WriteString(o.first.line(cells))
	return o.endLine()
}

func (o *tableOutput) writeFirst() {
	if !o.flowing {
		o.flowing = true
		for _, line := range slices.Concat(o.first.Lines()) {
			_, _ = o.w.WriteString(line + "\n")
		}
	}
}

func (o *tableOutput) finish() error {
	o.writeFirst()
	return o.w.Flush()
}
