package server

import (
	"context"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// An inspection is a guard's look at the names in one statement or definition, and in the texts within it.
type inspection struct {
	*guard
	ctx    context.Context
	conn   *duck.Conn
	stored bool // it is of a definition
	depth  int
	paths  []string // that it reads
}

func (g *guard) inspect(ctx context.Context, conn *duck.Conn) *inspection {
	return &inspection{guard: g, ctx: ctx, conn: conn}
}

// names refuses denied calls, views, files and databases, and statements nested in a CTE that are not plain.
func (in *inspection) names(ts tokens) error {
	places := ts.tablePlaces()
	for i, t := range ts {
		if err := in.word(ts, i); err != nil {
			return err
		}
		if err := in.object(t.name); err != nil {
			return err
		}
		if in.fence != nil && in.fence.others[t.name] && ts.at(i+1).isDot() && !in.fence.own[ts.at(ts.head(i)).name] {
			return errOutside(t.name)
		}
		if places[i] {
			if err := in.table(ts.dotted(i)); err != nil {
				return err
			}
		}
		if ts.at(i+1).text == "(" && (in.functions[t.name] || in.rules[t.name] != nil) && !ts.namesTable(i) {
			if err := in.call(ts, i, places); err != nil {
				return err
			}
		}
	}
	return nil
}

// word checks the keywords that can start a statement within another.
func (in *inspection) word(ts tokens, i int) error {
	t, next := ts[i], ts.at(i+1)
	switch t.text {
	case "copy", "explain":
		if opens := ts.at(i - 2).text; ts.at(i-1).text == "(" && (opens == "as" || opens == "materialized") {
			return refusal("%s is not allowed", strings.ToUpper(t.text))
		}
	case "show", "describe", "desc", "summarize": // These take a quoted name apart again.
		if t.text == "show" && in.settings[next.name] && !readableSettings[next.name] {
			return refusal("SHOW of the server's settings is not allowed")
		} else if next.form == formEscaped {
			return errEscapedName
		} else if next.form != formBare || t.text == "show" && ts.at(i+2).text != "." {
			return in.quotedName(next.value)
		}
	case "pragma":
		if r := in.rules["pragma_"+next.name]; r != nil {
			return in.pragma(ts[i:], r)
		}
	}
	if t.form == formEscaped && (next.text == "(" || next.text == ".") {
		return errEscapedName
	}
	return nil
}

var errEscapedName = refusal("a name cannot be written with escapes")

// pragma checks the argument of a PRAGMA that stands for a table function. It may be a name without quotes.
func (in *inspection) pragma(ts tokens, r rule) error {
	args, _ := ts.items(2)
	if len(args) == 1 && len(args[0])%2 == 1 && args[0].head(len(args[0])-1) == 0 && args[0][0].form != formEscaped {
		return in.quotedName(args[0].dotted(0))
	}
	return r(in, call{name: "pragma_" + ts[1].name})
}

// object checks what may be the name of a view, a macro or a table.
func (in *inspection) object(name string) error {
	switch {
	case !in.views[name]:
		in.read(in.reading[name]...)
		return nil
	case in.fence != nil:
		return refusal("%.60q reaches beyond the token's databases", name)
	}
	return refusal("%.60q reaches the server's files or state", name)
}

// table checks a name in FROM, which DuckDB tries as a path if it is no table's.
func (in *inspection) table(name string) error {
	switch in.folders.kindOf(name) {
	case dataFile:
		return in.files([]string{name})
	case databaseFile:
		return errFile(name)
	}
	return nil
}

// files notes paths that the text itself names. A token for some databases reads files only through their views and macros.
func (in *inspection) files(paths []string) error {
	if in.fence != nil && !in.stored {
		return refusal("a token for some databases reads files only through their views")
	}
	for _, path := range paths {
		if !in.folders.lists(path) {
			return errFile(path)
		}
	}
	in.read(paths...)
	return nil
}

func (in *inspection) read(paths ...string) {
	for _, path := range paths {
		if !slices.Contains(in.paths, path) {
			in.paths = append(in.paths, path)
		}
	}
}

// quotedName checks a text that DuckDB takes for a dotted name.
func (in *inspection) quotedName(text string) error {
	parts := slices.DeleteFunc(sqltext.SplitName(text), func(part string) bool { return part == "" })
	for i, part := range parts {
		if err := in.object(fold(part)); err != nil {
			return err
		}
		switch name := fold(strings.Trim(part, "` \t\r\n")); {
		case in.fence == nil:
		case i == 0 && len(parts) > 1 && in.fence.others[name]:
			return errOutside(name)
		case i == len(parts)-1 && in.fence.loose[fold(part)] != "":
			return refusal("the view %.60q uses a name that is not in its database", part)
		}
	}
	return in.table(strings.Join(parts, "."))
}

// nested tokenizes SQL that stands in a string, and checks it.
func (in *inspection) nested(sql string, check func(tokens) error) error {
	if in.depth == maxQueryDepth {
		return refusal("it nests more than %d texts", maxQueryDepth)
	}
	ts, err := tokenize(in.ctx, in.conn, sql)
	if err != nil {
		return err
	}
	in.depth++
	defer func() { in.depth-- }()
	return check(ts)
}

// A call is one of a function that has a rule.
type call struct {
	name      string
	args      []tokens
	qualified bool
	inFrom    bool
}

// A rule decides whether a call may be made.
type rule func(*inspection, call) error

func (in *inspection) call(ts tokens, i int, places []bool) error {
	head := ts.head(i)
	c := call{name: ts[i].name, qualified: head != i, inFrom: head >= 0 && places[head]}
	if in.functions[c.name] {
		return refusal("%.60s() is not allowed here", c.name)
	}
	// In x.f(y), x is the first argument. So the others have to stay unknown.
	if path := strings.TrimSuffix(fold(ts.dotted(head)), c.name); !c.qualified || path == "main." || path == "system.main." {
		c.args, _ = ts.items(i + 1)
	}
	return in.rules[c.name](in, c)
}

// constant makes a rule that gives check the strings of one argument.
func constant(arg int, check func(*inspection, string) error) rule {
	return func(in *inspection, c call) error {
		var values []string
		if arg < len(c.args) {
			values = c.args[arg].constant()
		}
		if values == nil {
			return refusal("argument %d of %s() must be a string constant", arg+1, c.name)
		}
		for _, value := range values {
			if err := check(in, value); err != nil {
				return err
			}
		}
		return nil
	}
}

// each gives several functions one rule.
func each(names string, r rule) map[string]rule {
	rules := map[string]rule{}
	for name := range set(names) {
		rules[name] = r
	}
	return rules
}

var (
	// commonRules hold for every token.
	commonRules = map[string]rule{
		"current_setting": constant(0, func(_ *inspection, name string) error {
			if !readableSettings[fold(name)] {
				return refusal("the setting %.60q is the server's", name)
			}
			return nil
		}),
		"query": constant(0, func(in *inspection, sql string) error {
			return in.nested(sql, func(ts tokens) error {
				_, err := in.statement(ts)
				return err
			})
		}),
		"query_table": namesObject,
	}
	namesObject = constant(0, (*inspection).quotedName)
	// tableRules are for the other table functions that look a name up.
	tableRules = map[string]rule{
		"pragma_table_info": namesObject, "pragma_show": namesObject, "pragma_storage_info": namesObject, "duckdb_table_sample": namesObject,
		"histogram": histogram, "histogram_values": histogram,
	}
)

// histogram tells the aggregate from the table macro, which takes any expression for a table's name.
func histogram(_ *inspection, c call) error {
	if c.inFrom && len(c.args) != 1 {
		return refusal("the table function %s() is not allowed here", c.name)
	}
	return nil
}
