// Package rowset puts results in a form in which those of two runs can be compared.
package rowset

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// Sorted prints each row with its Go types, and sorts the lines. Floats keep nine digits, since a sum depends on its order.
func Sorted[Row ~[]V, V any](rows []Row) []string {
	var lines []string
	for _, row := range rows {
		var b strings.Builder
		for _, v := range row {
			format := "%T(%[1]v) "
			if _, ok := any(v).(float64); ok {
				format = "%T(%.9[1]g) "
			}
			fmt.Fprintf(&b, format, v)
		}
		lines = append(lines, b.String())
	}
	slices.Sort(lines)
	return lines
}

// Read returns the values of every row.
func Read(rows *sql.Rows) (all [][]any, err error) {
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	targets := make([]any, len(names))
	for rows.Next() {
		row := make([]any, len(names))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
