package shell

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"

	"github.com/hybridduck/hybridduck/internal/console"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

const maxNames = 500_000

// catalogQuery lists the keywords that need quotes, and then every column.
const catalogQuery = `SELECT NULL, NULL, NULL, keyword_name, NULL FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')
UNION ALL SELECT database_name, schema_name, table_name, column_name,
	database_name = 'temp' OR database_name = current_database() AND schema_name = current_schema()
FROM duckdb_columns() WHERE NOT internal`

// A catalog holds the names to complete, as SQL.
type catalog []*table

type table struct {
	bare    string // folded, without quotes
	short   string // the shortest way to name it
	full    []string
	columns []string
}

var plainName = regexp.MustCompile(`^[\pL_][\pL\d_]*$`)

func newCatalog(rows [][]console.Cell) (c catalog) {
	reserved := map[string]bool{}
	for _, row := range rows {
		if !row[0].Valid {
			reserved[row[3].String] = true
		}
	}
	quote := func(name console.Cell) string {
		if plainName.MatchString(name.String) && !reserved[sqltext.Fold(name.String)] {
			return name.String
		}
		return duck.QuoteName(name.String)
	}
	seen := map[string]*table{}
	for _, row := range rows {
		if !row[0].Valid {
			continue
		}
		database, schema, name := quote(row[0]), quote(row[1]), quote(row[2])
		full := database + "." + schema + "." + name
		if seen[full] == nil {
			t := &table{bare: sqltext.Fold(row[2].String), short: full, full: []string{full}}
			if schema == "main" {
				t.short = database + "." + name
				t.full = []string{t.short, full}
			}
			if row[4].String == "true" {
				t.short = name
			}
			seen[full], c = t, append(c, t)
		}
		seen[full].columns = append(seen[full].columns, quote(row[3]))
	}
	return c
}

// candidates returns what may replace the word before the cursor: tables, and the columns of the tables that the
// text mentions. Where a table is expected they come first, and elsewhere the columns do.
func (c catalog) candidates(word, text string, wantTable bool) []string {
	starts := func(name, prefix string) bool {
		plain := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, `"`, "")) }
		return strings.HasPrefix(plain(name), plain(prefix))
	}
	mentioned := map[string]bool{}
	for _, token := range sqltext.Tokenize(text) {
		mentioned[sqltext.Fold(token.Value)] = true
	}
	qualifier := word[:strings.LastIndex(word, ".")+1]
	var tables, columns []string
	for _, t := range c {
		if i := slices.IndexFunc(t.full, func(name string) bool { return starts(name, word) }); starts(t.bare, word) {
			tables = append(tables, t.short)
		} else if i >= 0 {
			tables = append(tables, t.full[i])
		}
		for _, column := range t.columns {
			if !wantTable && mentioned[t.bare] && starts(column, word[len(qualifier):]) {
				columns = append(columns, qualifier+column)
			}
		}
	}
	slices.Sort(tables)
	slices.Sort(columns)
	return slices.Concat(slices.Compact(columns), tables)
}

// A completion is a list of names that Tab goes round.
type completion struct {
	names []string
	at    int
	start int // the column at which the name begins
}

var (
	lastWord   = regexp.MustCompile(`(?:"[^"]*"|[\pL\d_.])*$`)
	tableAhead = regexp.MustCompile(`(?i)\b(from|join|into|update|table|describe|summarize)\s+$`)
)

// complete puts the next name in place of the word before the cursor. At the start of a line it indents.
func (m *model) complete() {
	m.editor.ClearSelection()
	if c := m.completion; c != nil {
		c.at = (c.at + 1) % len(c.names)
	} else {
		text, offset := m.cursor()
		line := text[strings.LastIndex(text[:offset], "\n")+1 : offset]
		if strings.TrimSpace(line) == "" {
			m.editor.InsertString("  ")
			return
		}
		word := lastWord.FindString(line)
		if strings.Count(line, `"`)%2 == 1 {
			open := strings.LastIndex(line, `"`)
			word = lastWord.FindString(line[:open]) + line[open:]
		}
		names := m.names.candidates(word, text, tableAhead.MatchString(text[:offset-len(word)]))
		if len(names) == 0 {
			return
		}
		m.completion = &completion{names: names, start: m.editor.Column() - utf8.RuneCountInString(word)}
	}
	for range m.editor.Column() - m.completion.start {
		m.editor, _ = m.editor.Update(tea.KeyPressMsg{Code: tea.KeyBackspace})
	}
	m.editor.InsertString(console.Escape(m.completion.names[m.completion.at]))
}
