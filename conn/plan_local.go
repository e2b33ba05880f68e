package conn

import (
	"context"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/survey"
)

// largestTables leaves out attached databases, which a background read could keep from being detached.
const largestTables = `SELECT database_name, schema_name, table_name FROM system.main.duckdb_tables()
	WHERE database_name = current_database() ORDER BY estimated_size DESC LIMIT 32`

// surveyLocal summarizes the client's largest tables in the background, once. A pool that reads a site is likely to join them with it.
func (s *summaries) surveyLocal(p *Pool) {
	s.surveyed.Do(func() {
		s.spawn(func() {
			_ = p.side(func(c *duck.Conn) error { // The first plan that needs a summary makes it otherwise.
				rows, err := c.Ask(s.ctx, largestTables)
				for _, row := range rows {
					if sources, err := survey.Tables(s.ctx, c, [][]string{{text(row[0]), text(row[1]), text(row[2])}}); err == nil {
						s.local(s.ctx, p, sources[0])
					}
				}
				return err
			})
		})
	})
}

// local returns the summary of one of the client's tables, or nil if only the user's connection can see it.
func (s *summaries) local(ctx context.Context, p *Pool, source *algebra.Source) *survey.Summary {
	key := summaryKey{algebra.Client, source.SQL}
	if e, ok := s.entries.Get(key); ok && e.describes(source) {
		return e.summary
	}
	e := &summaryEntry{columns: source.Columns, rows: source.Rows}
	_ = p.side(func(c *duck.Conn) error { // The table's row count alone will do.
		rows, err := c.Ask(ctx, survey.SummarySQL(source))
		if err != nil || len(rows) == 0 {
			return err
		}
		e.summary = survey.ParseSummary(source, rows)
		rows, err = c.Ask(ctx, survey.TextSQL(source))
		e.summary.MeasureText(source, rows)
		return err
	})
	if ctx.Err() == nil {
		s.entries.Add(key, e)
	}
	return e.summary
}
