package conn

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// The columns of DESCRIBE. Those from nullColumn on tell of the table's column that a result column comes from.
const (
	describeColumns = `(column_name, column_type, "null", key, "default", extra)`
	nullColumn      = 2
	defaultColumn   = 4
)

// spellDescriptions replaces each DESCRIBE of a query over remote tables by its rows. Over the mirror's views,
// DuckDB would show no keys, defaults or NOT NULL.
func (r *run) spellDescriptions(b sqltext.Bound) (sqltext.Bound, error) {
	var edits []sqltext.Edit
	for i := 0; i < len(b.Tokens) && !r.dry; i++ {
		at := b.All()
		if b.At(i - 1).Is("(") {
			at = b.Inside(i - 1)
		}
		if at.From != i || !b.At(i).Is("describe", "desc", "show") || !b.At(i+1).Is("(", "select", "from", "with", "table") {
			continue
		}
		rows, err := r.describe(b.Compose(span(i+1, at.To)))
		if err = r.fallBack(err); err != nil {
			return b, err
		}
		var tuples []string
		for _, row := range rows {
			cells := make([]string, len(row))
			for k, v := range row {
				cells[k] = typedConstant(v, "VARCHAR")
			}
			tuples = append(tuples, "("+strings.Join(cells, ", ")+")")
		}
		if tuples != nil {
			edits = append(edits, sqltext.Edit{Span: at, Text: "FROM (VALUES " + strings.Join(tuples, ", ") + ") description" + describeColumns})
		}
	}
	return b.Replace(edits...), nil
}

// describe gives DESCRIBE's rows for a query, or none if it reads no remote table.
//
// DuckDB knows which result columns are a table's own. It is shown the query over empty tables in which each
// column's default names that column, and the site tells the rest.
func (r *run) describe(b sqltext.Bound) (rows [][]driver.Value, err error) {
	q, err := r.canonical(b)
	if err != nil || len(q.Tables) == 0 {
		return nil, err
	}
	origins := map[string][]driver.Value{}
	var setUp, cleanUp []string
	for i, t := range q.Tables {
		rel, err := r.fetchOnce(t.site, "DESCRIBE FROM "+t.SQL())
		if err != nil {
			return nil, err
		}
		described, err := rel.Values(r.ctx)
		if err != nil {
			return nil, err
		}
		name := blankTable(i)
		setUp = append(setUp, "CREATE TEMP TABLE "+name+" AS "+t.Query(mirror.TableFunction)+" LIMIT 0")
		cleanUp = append(cleanUp, "DROP TABLE IF EXISTS "+name)
		for k, c := range t.Columns[:min(len(t.Columns), len(described))] {
			mark := fmt.Sprintf("'hybridduck %d %d'", i, k)
			origins[mark] = described[k]
			setUp = append(setUp, "ALTER TABLE "+name+" ALTER "+duck.QuoteName(c.Name)+" SET DEFAULT "+mark)
		}
	}
	var marked [][]driver.Value
	err = r.unoptimized(func(c *duck.Conn) (err error) {
		defer func() {
			for _, statement := range cleanUp {
				_, _ = c.Run(context.WithoutCancel(r.ctx), statement, nil, nil) // In an aborted transaction, the rollback does it.
			}
		}()
		if rows, err = canonical.Values(r.ctx, c, "DESCRIBE ("+b.SQL+")", b.Args); err != nil {
			return err
		}
		r.blank = true // Without the optimizer, LIMIT 0 would start the scans.
		defer func() { r.blank = false }()
		for _, statement := range setUp {
			if _, err := c.Run(r.ctx, statement, nil, nil); err != nil {
				return err
			}
		}
		marked, err = c.Values(r.ctx, "DESCRIBE ("+r.overBlankTables(q)+")")
		return err
	})
	if err != nil || len(marked) != len(rows) {
		return nil, declined("DESCRIBE could not trace the query's columns")
	}
	for i, row := range marked {
		if origin := origins[text(row[defaultColumn])]; len(origin) == len(rows[i]) {
			copy(rows[i][nullColumn:], origin[nullColumn:])
		}
	}
	return rows, nil
}

func blankTable(i int) string { return fmt.Sprint("temp.main.hybridduck_blank", i) }

// overBlankTables is a canonical query with a blank table in place of each remote one.
func (r *run) overBlankTables(q *read) string {
	form := sqltext.Bound{Statement: sqltext.Parse(q.SQL)}
	var edits []sqltext.Edit
	for _, ref := range form.Refs {
		var args []string
		for _, t := range form.Tokens[ref.From:ref.To] {
			if t.Kind == sqltext.String {
				args = append(args, t.Value)
			}
		}
		if t, ok := r.table(ref.Last(), args); ok && ref.Kind == sqltext.TableFunction {
			i := slices.IndexFunc(q.Tables, func(o *remoteTable) bool { return o.SQL() == t.SQL() })
			edits = append(edits, sqltext.Edit{Span: ref.Span, Text: blankTable(i)})
		}
	}
	return form.Replace(edits...).SQL
}
