package conn

import (
	"context"
	"strings"
	"sync"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// settings is a reading of a local connection's settings. Its map and slice are never changed in place.
type settings struct {
	changes   uint64            // the instance's count when it was read
	shared    map[string]string // those that change answers, and so go to the sites
	optimizer bool
	rawPath   string // search_path as DuckDB prints it
	path      searchPath
}

var readSettings = sync.OnceValue(func() string {
	items := []string{"current_database()", "current_setting('search_path')", "current_setting('enable_optimizer')::VARCHAR"}
	for _, name := range remote.Settings {
		items = append(items, "current_setting("+duck.QuoteString(name)+")::VARCHAR")
	}
	return "SELECT " + strings.Join(items, ", ")
})

// refresh reads the settings again if any connection of the instance may have changed them.
func (s *settings) refresh(ctx context.Context, c *duck.Conn, in *instance) error {
	changes := in.settingChanges.Load()
	if s.shared != nil && s.changes == changes {
		return nil
	}
	rows, err := c.Ask(context.WithoutCancel(ctx), readSettings())
	if err != nil {
		return err
	}
	row := rows[0]
	*s = settings{changes: changes, shared: map[string]string{}, rawPath: text(row[1]), optimizer: text(row[2]) == "true"}
	s.path = parseSearchPath(text(row[0]), s.rawPath)
	for i, name := range remote.Settings {
		s.shared[name] = text(row[3+i])
	}
	return nil
}

// A place is a schema of a database, by folded names.
type place struct{ database, schema string }

// A searchPath is where unqualified names are looked up, after the temporary schema and before the system's.
// Its first place is where they are created.
type searchPath []place

func parseSearchPath(defaultDatabase, setting string) searchPath {
	defaultDatabase = sqltext.Fold(defaultDatabase)
	var path searchPath
	if setting != "" {
		for _, name := range sqltext.SplitNames(sqltext.Fold(setting), ',') {
			if len(name) == 1 {
				path = append(path, place{defaultDatabase, name[0]})
			} else {
				path = append(path, place{name[0], name[1]})
			}
		}
	}
	return append(path, place{defaultDatabase, "main"})
}

var (
	tempPlace    = place{"temp", "main"}
	systemPlaces = []place{{"system", "main"}, {"system", "pg_catalog"}}
)

// candidates lists the places in which DuckDB looks for a name with these qualifiers.
func (path searchPath) candidates(qualifiers []string, isDatabase func(string) bool) []place {
	var places []place
	switch {
	case len(qualifiers) == 0:
		return append(append(append(places, tempPlace), path...), systemPlaces...)
	case len(qualifiers) > 1 && isDatabase(qualifiers[0]):
		return []place{{qualifiers[0], strings.Join(qualifiers[1:], ".")}}
	case isDatabase(qualifiers[0]):
		for _, p := range path {
			if p.database == qualifiers[0] {
				places = append(places, p)
			}
		}
		if places == nil {
			return []place{{qualifiers[0], "main"}}
		}
		return places
	case qualifiers[0] == "information_schema" || qualifiers[0] == "pg_catalog":
		return []place{{"system", qualifiers[0]}}
	}
	schema := strings.Join(qualifiers, ".")
	for _, p := range path.candidates(nil, nil) {
		if p.schema == qualifiers[0] {
			places = append(places, place{p.database, schema})
		}
	}
	if places == nil {
		return []place{{path[0].database, schema}}
	}
	return places
}
