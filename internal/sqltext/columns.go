package sqltext

import "strings"

// A Column is what only the text of CREATE TABLE tells about a column.
type Column struct {
	Collation string
	Generated bool
}

// Columns reads a table's definition, as DuckDB prints it. The result follows the table's columns in order,
// and then has an entry for each of its constraints.
func Columns(createTable string) []Column {
	st := Lex(createTable)
	var columns []Column
	for _, item := range st.List(st.Inside(st.Find(st.All(), "("))) {
		item.From++ // The name.
		c := Column{Generated: st.Find(item, "generated") < item.To}
		if i := st.Find(item, "collate"); i < item.To {
			name, _ := st.NameAt(i + 1)
			c.Collation = strings.Join(name, ".")
		}
		columns = append(columns, c)
	}
	return columns
}
