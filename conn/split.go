package conn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A split cuts a write into a query, which is planned like any other, and a write that reads only its rows.
// Defaults, constraints, conflict clauses and RETURNING stay with the target.
type split struct {
	moved    []sqltext.Span // the text that the source takes over
	source   sqltext.Bound
	delivery delivery
	edits    func(input) []sqltext.Edit
}

func (s split) moves(span sqltext.Span) bool {
	return slices.ContainsFunc(s.moved, func(m sqltext.Span) bool { return m.Contains(span) })
}

func span(from, to int) sqltext.Span { return sqltext.Span{From: from, To: to} }

// split reports false if the statement has no source that is worth delivering to its destination.
func (r *run) split(b sqltext.Bound, all objects, to *site) (s split, ok bool) {
	target, hasTarget := all.at(b.Target())
	switch {
	case b.Verb == "copy":
		s, ok = splitCopy(b)
	case b.Verb == "set" && b.At(1).Is("variable"):
		value := b.Rest(4)
		s, ok = replacing(value, b.Compose(sqltext.SQL("SELECT"), value), func(in input) string { return "(" + in.query() + ")" }), true
	case !hasTarget:
	case b.Verb == "create":
		s, ok = splitCreate(b), true
	case b.Verb == "insert":
		s, ok = splitInsert(b, all, target)
	case b.Verb == "merge":
		s, ok = splitMerge(b, target)
	case b.Verb == "update" || b.Verb == "delete":
		s, ok = splitByRowid(b, target)
	}
	if !ok {
		return s, false
	}
	if b.VerbAt > 0 {
		// The common table expressions go with the source, unless what stays needs them.
		if slices.ContainsFunc(b.Refs, func(ref sqltext.Ref) bool { return ref.CTE && ref.From > b.VerbAt && !s.moves(ref.Span) }) {
			return s, false
		}
		with, edits := span(0, b.VerbAt), s.edits
		s.moved = append(s.moved, with)
		s.edits = func(in input) []sqltext.Edit { return append(edits(in), sqltext.Edit{Span: with}) }
	}
	moved := slices.DeleteFunc(slices.Clone(all), func(o object) bool { return !s.moves(o.Span) })
	if moved.any(object.written) {
		return s, false
	}
	if to == nil {
		return s, true
	}
	// A source stays in place if the site must run it, or can with a few constants spelled out.
	needsSite := moved.any(func(o object) bool { return o.site == to && o.siteOnly() && o.Use != sqltext.Describes })
	return s, !needsSite && moved.any(func(o object) bool {
		spelled := o.Kind == sqltext.Type || isConstant(b.Statement, o) && o.Last() != "getvariable"
		return o.site != to && (!spelled || b.Verb == "create")
	})
}

// replacing is the split that puts other text in the place of its source.
func replacing(at sqltext.Span, source sqltext.Bound, text func(input) string) split {
	return split{
		moved: []sqltext.Span{at}, source: source, delivery: delivery{last: true, once: true, written: true},
		edits: func(in input) []sqltext.Edit { return []sqltext.Edit{{Span: at, Text: text(in)}} },
	}
}

// withCTEs composes a query under the statement's WITH clause.
func withCTEs(b sqltext.Bound, parts ...sqltext.Part) sqltext.Bound {
	return b.Compose(append([]sqltext.Part{span(0, b.VerbAt)}, parts...)...)
}

// createSource finds the query of CREATE TABLE AS or CREATE TYPE AS ENUM; it is empty if there is none.
func createSource(st *sqltext.Statement) sqltext.Span {
	as, end := st.Find(st.All(), "as"), len(st.Tokens)
	switch {
	case st.Object == "type" && st.At(as+1).Is("enum") && st.At(as+3).Kind != sqltext.String:
		return st.Inside(as + 2)
	case st.Object != "table":
		return sqltext.Span{}
	}
	if st.At(end-1).Is("rows") && st.At(end-3).Is("commit") {
		end -= 4
	}
	if st.At(end-1).Is("data") && st.At(end-2).Is("with") {
		end -= 2
	} else if st.At(end-1).Is("data") && st.At(end-2).Is("no") && st.At(end-3).Is("with") {
		end -= 3
	}
	return span(as+1, end)
}

func splitCreate(b sqltext.Bound) split {
	at := createSource(b.Statement)
	source := b.Compose(at)
	if b.At(at.To + 1).Is("no") {
		source = b.Compose(sqltext.SQL("FROM ("), at, sqltext.SQL(") LIMIT 0"))
	}
	s := replacing(at, source, input.query)
	s.delivery.collations = true
	return s
}

func splitCopy(b sqltext.Bound) (split, bool) {
	way := b.Find(b.Rest(1), "from", "to")
	if !b.At(way).Is("to") {
		return split{}, false
	}
	at := span(1, way)
	source := b.Compose(b.Inside(1))
	if _, end := b.NameAt(1); end > 1 && b.At(end).Is("(") {
		source = b.Compose(sqltext.SQL("SELECT"), b.Inside(end), sqltext.SQL("FROM"), span(1, end))
	} else if end > 1 {
		source = b.Compose(sqltext.SQL("FROM"), at)
	}
	return replacing(at, source, func(in input) string { return "(" + in.query() + ")" }), true
}

// afterAlias is the index after the optional alias of a write's target, and that alias or else the table's name.
func afterAlias(b sqltext.Bound, target object) (next int, alias string) {
	switch i := target.To; {
	case b.At(i).Is("as"):
		return i + 2, b.At(i + 1).Value
	case b.Verb != "insert" && hasAlias(b.Statement, i):
		return i + 1, b.At(i).Value
	default:
		return i, target.Last()
	}
}

func splitInsert(b sqltext.Bound, all objects, target object) (split, bool) {
	start, _ := afterAlias(b, target)
	if b.At(start).Is("by") {
		start += 2
	}
	if b.At(start).Is("(") && !slices.ContainsFunc(b.List(b.Inside(start)), func(item sqltext.Span) bool { return item.To > item.From+1 }) {
		start = b.Next(start)
	}
	end := b.Find(b.Rest(start), "on", "returning")
	for b.At(end).Is("on") && (!b.At(end+1).Is("conflict") || !b.At(end+2).Is("(", "do", "on")) {
		end = b.Find(b.Rest(end+1), "on", "returning")
	}
	at := span(start, end)
	if b.At(start).Is("default") {
		return split{}, false
	}
	if cells, ok := valueCells(b.Statement, at); ok {
		return splitValues(b, all, target, cells)
	}
	source := b.Compose(at)
	if b.VerbAt > 0 && b.At(start).Is("with") {
		source = withCTEs(b, sqltext.SQL("FROM ("), at, sqltext.SQL(")"))
	} else if b.VerbAt > 0 {
		source = withCTEs(b, at)
	}
	return replacing(at, source, input.query), true
}

// valueCells lists the expressions of a bare VALUES list.
func valueCells(st *sqltext.Statement, at sqltext.Span) (cells []sqltext.Span, ok bool) {
	for st.At(at.From).Is("(") && st.Next(at.From) == at.To {
		at = st.Inside(at.From)
	}
	if !st.At(at.From).Is("values") {
		return nil, false
	}
	for _, row := range st.List(span(at.From+1, at.To)) {
		if !st.At(row.From).Is("(") || st.Next(row.From) != row.To {
			return nil, false
		}
		cells = append(cells, st.List(st.Inside(row.From))...)
	}
	return cells, true
}

// splitValues computes only the cells that need another place. The others must stay: DuckDB casts each to its
// column's type by itself, and DEFAULT means nothing elsewhere.
func splitValues(b sqltext.Bound, all objects, target object, cells []sqltext.Span) (split, bool) {
	s := split{delivery: delivery{last: true, written: true}}
	parts := []sqltext.Part{sqltext.SQL("SELECT")}
	for _, cell := range cells {
		for len(all) > 0 && all[0].From < cell.From {
			all = all[1:]
		}
		foreign := false
		for ; len(all) > 0 && all[0].From < cell.To; all = all[1:] {
			foreign = foreign || all[0].site != target.site || all[0].local.view
		}
		if foreign || b.VerbAt > 0 && b.Find(cell, "(") < cell.To {
			s.moved, parts = append(s.moved, cell), append(parts, cell, sqltext.SQL(","))
		}
	}
	moved := s.moved
	s.source = withCTEs(b, parts...)
	s.edits = func(in input) (edits []sqltext.Edit) {
		for i, cell := range moved {
			edits = append(edits, sqltext.Edit{Span: cell, Text: fmt.Sprintf("(SELECT c%d FROM %s)", i, inputCall(in.n))})
		}
		return edits
	}
	return s, len(moved) > 0
}

func splitMerge(b sqltext.Bound, target object) (split, bool) {
	start := b.Find(b.Rest(target.To), "using") + 1
	var at sqltext.Span
	var name string
	if i := slices.IndexFunc(b.Refs, func(ref sqltext.Ref) bool { return ref.From == start }); i >= 0 {
		at, name = b.Refs[i].Span, b.Refs[i].Last()
	} else if b.At(start).Is("(") && b.At(start+1).Is("select", "from", "with", "values") {
		at = span(start, b.Next(start))
	} else {
		return split{}, false
	}
	source := withCTEs(b, sqltext.SQL("FROM"), at)
	s := replacing(at, source, func(in input) string { return relationEdit(b.Statement, at, name, in.query()).Text })
	s.delivery = delivery{last: true, collations: true, written: writesWholeSource(b.Statement, at.To), wanted: mergedColumns(b.Statement, at.To)}
	return s, true
}

// writesWholeSource reports whether a MERGE inserts or updates with every row of its source.
func writesWholeSource(st *sqltext.Statement, from int) bool {
	var inserts, updates bool
	for i := st.Find(st.Rest(from), "matched"); i < len(st.Tokens); i = st.Find(st.Rest(i+1), "matched") {
		then := i + 1
		if st.At(then).Is("by") {
			then += 2
		}
		switch {
		case st.At(i + 2).Is("source"):
		case !st.At(then).Is("then") || !st.At(then+1).Is("insert", "update"):
			return false
		default:
			inserts, updates = inserts || st.At(then+1).Is("insert"), updates || st.At(then+1).Is("update")
		}
	}
	return inserts && updates
}

// mergedColumns is the test for the source columns that a MERGE may use, or nil if it may use all.
func mergedColumns(st *sqltext.Statement, from int) func(string) bool {
	named := map[string]bool{}
	alias := from
	if st.At(alias).Is("as") {
		alias++
	}
	if st.At(alias+1).Is("(") && !st.At(alias).Is("on", "using") {
		return nil // The alias names the columns by position.
	}
	for i := from; i < len(st.Tokens); i++ {
		t, next := st.At(i), st.At(i+1)
		whole := i > alias && t.Value == st.At(alias).Value && !next.Is(".") && hasAlias(st, alias)
		if whole || t.Is("*", "columns", "#") || t.Is("insert") && !next.Is("(", "values") || t.Is("update") && !next.Is("set") {
			return nil
		}
		named[sqltext.Fold(t.Value)] = true
	}
	return func(column string) bool { return named[sqltext.Fold(column)] }
}

// splitByRowid turns an UPDATE or a DELETE into a query for the rowids and new values, and a write by rowid.
// Both run in one transaction of the target's database.
func splitByRowid(b sqltext.Bound, target object) (split, bool) {
	if !target.hasRowid() {
		return split{}, false
	}
	start, alias := afterAlias(b, target)
	alias = duck.QuoteName(alias)
	end := b.Find(b.Rest(start), "returning")
	where := b.Find(span(start, end), "where")
	from := b.Find(span(start, where), "from", "using")

	s := split{delivery: delivery{last: true, once: true, written: true}}
	parts := []sqltext.Part{sqltext.SQL("SELECT " + alias + ".rowid")}
	for _, item := range b.List(span(start+1, from)) {
		value := span(b.Find(item, "=")+1, item.To)
		if b.At(item.From).Is("(") || slices.ContainsFunc(b.Tokens[value.From:value.To], func(t sqltext.Token) bool { return t.Is("over", "unnest", "columns") }) {
			return split{}, false // A select list would read these differently.
		}
		// A constant stays, to be typed by its column.
		if t := b.At(value.From); value.To > value.From+1 || t.Kind == sqltext.Quoted || t.Kind == sqltext.Word && !t.Is("default", "null") {
			s.moved, parts = append(s.moved, value), append(append(parts, sqltext.SQL(",")), unqualified(b, target, value)...)
		}
	}
	values, tail := s.moved, span(from, end)
	table := b.Text(target.Span)
	if target.table != nil {
		table = "(" + target.table.Query(mirror.RowsFunction) + ")"
	}
	parts = append(parts, sqltext.SQL("FROM "+table+" AS "+alias))
	if from < where {
		parts = append(append(parts, sqltext.SQL(",")), unqualified(b, target, span(from+1, where))...)
	}
	s.source = withCTEs(b, append(parts, unqualified(b, target, span(where, end))...)...)
	s.moved = append(s.moved, tail)
	s.edits = func(in input) (edits []sqltext.Edit) {
		columns := []string{"hybridduck_rowid"}
		for i, value := range values {
			columns = append(columns, fmt.Sprint("hybridduck_value", i))
			edits = append(edits, sqltext.Edit{Span: value, Text: columns[i+1]})
		}
		keyword := map[string]string{"update": "FROM", "delete": "USING"}[b.Verb]
		return append(edits, sqltext.Edit{Span: tail, Text: fmt.Sprintf("%s %s AS hybridduck_source(%s) WHERE %s.rowid = hybridduck_rowid",
			keyword, inputCall(in.n), strings.Join(columns, ", "), alias)})
	}
	return s, true
}

// unqualified drops the database and schema from the target's columns in a span: the source knows it by an alias.
func unqualified(b sqltext.Bound, target object, at sqltext.Span) (parts []sqltext.Part) {
	for i := at.From; i < at.To; i++ {
		name, next := b.NameAt(i)
		table := slices.Index(name, target.Last())
		isRef := func(ref sqltext.Ref) bool { return ref.From == i }
		if table > 0 && table < len(name)-1 && (name[0] == target.database || name[0] == target.schema) && !slices.ContainsFunc(b.Refs, isRef) {
			parts, at.From = append(parts, span(at.From, i)), i+2*table
		}
		i = max(i, next-1)
	}
	return append(parts, at)
}
