package duck

import (
	"context"
	"fmt"
	"strings"
)

// TableOf shows a relation as a table function's result, once its columns are known. Repeated names are numbered.
func TableOf(ctx context.Context, r *Relation) (Table, error) {
	columns, err := r.Columns(ctx)
	t := Table{input: r}
	taken := map[string]bool{}
	for _, c := range columns {
		for name, n := c.Name, 1; taken[strings.ToLower(c.Name)]; n++ {
			c.Name = fmt.Sprint(name, "_", n)
		}
		taken[strings.ToLower(c.Name)], t.Columns = true, append(t.Columns, c)
	}
	if t.Rows, t.Exact = r.Len(); !t.Exact {
		t.Rows = -1
	}
	return t, err
}
