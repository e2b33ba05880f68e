package conn

import (
	"errors"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// isDefinition reports whether a statement changes a catalog and evaluates no query now.
func isDefinition(st *sqltext.Statement) bool {
	switch st.Verb {
	case "create":
		return createSource(st).Empty()
	case "drop", "alter", "comment":
		return true
	}
	return false
}

// readsNow reports whether the tables that a statement names are read when it runs.
func readsNow(st *sqltext.Statement) bool {
	return !isDefinition(st) && st.Verb != "prepare" && st.Verb != "execute" && st.Verb != "explain"
}

// isCommand reports whether a statement acts on the client itself, whatever it reads.
func isCommand(st *sqltext.Statement) bool {
	return st.Verb == "copy" || st.Verb == "set" || st.Verb == "create" || st.Verb == "execute"
}

// write runs a statement that is more than a query, and that names something on a site or reads it through a view.
func (r *run) write(b sqltext.Bound, all objects, wantRows bool) (result, error) {
	if isDefinition(b.Statement) {
		return r.define(b, all, wantRows)
	}
	to, err := r.destination(all)
	if err != nil {
		return result{}, err
	}
	if to != nil && all.allAt(to) && b.Verb != "copy" {
		return r.send(to, b, wantRows)
	}
	if err := r.syntaxFirst(b.SQL, nil); err != nil {
		return result{}, err
	}
	if to != nil && r.writes.missing() {
		return result{}, missingTable(*r.writes)
	}
	if to != nil && slices.ContainsFunc(b.Refs, readsOwnText) {
		return result{}, unsupported("current_query() cannot be written to a site, which runs another text")
	}
	if b.Verb == "create" && (b.Mentions("export_state") || all.any(object.holdsStates)) {
		return result{}, errStates
	}
	if to != nil && b.Verb == "copy" {
		return r.copyFrom(b, all[0], wantRows)
	}
	rewritten, err := r.separate(b, all, to)
	if to != nil && err == nil {
		r.route(RoutePlanned, "")
		return r.send(to, rewritten, wantRows)
	}
	if errors.Is(err, errStay) {
		rewritten = b.Replace(r.standIns(b, all)...)
	} else if err != nil {
		return result{}, err
	} else if r.steps = append(r.steps, &step{SQL: rewritten.SQL, own: true}); r.dry {
		return result{}, nil
	}
	return r.runLocal(request{Statement: rewritten.Statement, args: rewritten.Args, wantRows: wantRows})
}

// stateType is how DuckDB lists every kind of aggregate state, so none can be declared elsewhere.
const stateType = "AGGREGATE_STATE"

var errStates = unsupported("aggregate states keep their type only in the place where they are; finalize them there")

func holdsStates(columns []remote.Column) bool {
	return slices.ContainsFunc(columns, func(c remote.Column) bool { return strings.Contains(c.Type, stateType) })
}

func (o object) holdsStates() bool {
	return o.local.states || o.table != nil && holdsStates(o.table.Columns)
}

// destination is the site that a statement writes to, or nil for the client.
func (r *run) destination(all objects) (*site, error) {
	targets := slices.DeleteFunc(slices.Clone(all), func(o object) bool { return !o.written() })
	if !targets.remote() {
		return nil, nil
	}
	first := targets[0]
	for _, o := range targets[1:] {
		switch {
		case o.site == first.site:
		case o.place == tempPlace || first.place == tempPlace:
			return nil, unsupported("one statement cannot write to both a site and a temporary table")
		case !o.found:
			return nil, missingTable(o)
		default:
			return nil, secondDatabase(first.database, o.database)
		}
	}
	return first.site, r.writeTo(first)
}

// writeTo makes the statement a write to a site's database.
func (r *run) writeTo(o object) error {
	if r.writes != nil && r.writes.database != o.database {
		return secondDatabase(r.writes.database, o.database)
	}
	if r.writes = &o; r.inTransaction() || r.ownTx {
		return r.claim()
	}
	return nil
}

func secondDatabase(first, second string) error {
	return duck.NewError("TransactionContext Error: Attempting to write to database " + duck.QuoteName(second) +
		" in a transaction that has already modified database " + duck.QuoteName(first) +
		" - a single transaction can only write to a single attached database.")
}

func missingTable(o object) error {
	return duck.NewError("Catalog Error: Table with name " + o.Last() + " does not exist!")
}

// define runs DDL where its target is.
func (r *run) define(b sqltext.Bound, all objects, wantRows bool) (result, error) {
	target, ok := all.at(b.Target())
	if !ok || target.site == nil {
		if all.any(func(o object) bool { return o.site != nil && o.written() && b.Object != "macro" }) {
			return result{}, unsupported("a local statement cannot also change a site")
		}
		res, err := r.runLocal(request{Statement: b.Statement, args: b.Args, wantRows: wantRows})
		if err != nil && all.remote() && strings.Contains(firstLine(err), `"rowid"`) {
			err = unsupported("a local %s cannot use the rowid of a site's table", b.Object)
		}
		return res, err
	}
	var edits []sqltext.Edit
	for _, o := range all {
		if _, beside := r.lookup(r.conn.names, o.Ref, []place{target.place}); o.site == target.site || !o.found || beside && len(o.Name) == 1 {
			continue // The site resolves it, or says what is wrong.
		}
		switch {
		case o.Kind == sqltext.Type:
			edit, err := r.spellType(b, o)
			if err != nil {
				return result{}, err
			}
			edits = append(edits, edit)
		case o.Kind == sqltext.Sequence && b.Object == "table" && b.Verb == "create":
			return result{}, secondDatabase(o.database, target.database)
		case o.state && o.Last() != "getvariable", o.Kind == sqltext.Table && b.Object == "table",
			o.Kind == sqltext.TableFunction && o.site == nil && !r.isMacro(o) && !r.isUDF(o.Last()):
		default:
			return result{}, unsupported("a %s on a site cannot use %s, which is not on that site", b.Object, b.Text(o.Span))
		}
	}
	if err := r.writeTo(target); err != nil {
		return result{}, err
	}
	return r.send(target.site, b.Replace(edits...), wantRows)
}

// spellType replaces the name of a type that a site lacks by its definition, as DuckDB does in a column.
func (r *run) spellType(b sqltext.Bound, o object) (sqltext.Edit, error) {
	rows, err := r.local().Values(r.ctx, "SELECT typeof(CAST(NULL AS "+b.Text(o.Span)+"))")
	if err != nil {
		return sqltext.Edit{}, err
	}
	if before, literal := b.At(o.From-1), b.At(o.To); literal.Kind == sqltext.String && !before.Is("::") {
		span := sqltext.Span{From: o.From, To: o.To + 1}
		return sqltext.Edit{Span: span, Text: "CAST(" + b.SQL[literal.Start:literal.End] + " AS " + text(rows[0][0]) + ")"}, nil
	}
	return sqltext.Edit{Span: o.Span, Text: text(rows[0][0])}, nil
}

// errStay means that a local write gains nothing from a separate source, and should run as it is.
var errStay = errors.New("hybridduck: the source is best read in place")

// separate delivers what a write reads elsewhere to its destination, and returns the statement to run there.
func (r *run) separate(b sqltext.Bound, all objects, to *site) (sqltext.Bound, error) {
	parts, ok := r.split(b, all, to)
	if !ok && to == nil {
		return b, errStay
	}
	if !ok {
		return r.bring(b, all, to)
	}
	var edits []sqltext.Edit
	if to != nil {
		rest := slices.DeleteFunc(slices.Clone(all), func(o object) bool { return parts.moves(o.Span) })
		var err error
		if edits, err = r.bringEdits(b, rest, to); err != nil {
			return b, err
		}
	}
	in, err := r.deliver(parts.source, to, parts.delivery)
	if err != nil {
		return b, err
	}
	edits = append(edits, parts.edits(in)...)
	slices.SortStableFunc(edits, func(a, b sqltext.Edit) int { return a.From - b.From })
	return b.Replace(edits...), nil
}

// bring rewrites a statement to run on one site, and sends there whatever it names elsewhere.
func (r *run) bring(b sqltext.Bound, all objects, to *site) (sqltext.Bound, error) {
	if all.allAt(to) {
		r.noteTables(r.tablesOf(all))
		return b, nil
	}
	if err := r.syntaxFirst(b.SQL, nil); err != nil {
		return b, err
	}
	edits, err := r.bringEdits(b, all, to)
	return b.Replace(edits...), err
}

func (r *run) tablesOf(all objects) (tables []*remoteTable) {
	for _, o := range all {
		if o.table != nil && o.Use == sqltext.Reads {
			tables = append(tables, &remoteTable{site: o.site, Version: r.catalogs[o.site.index].Version, Table: *o.table})
		}
	}
	return tables
}

// bringEdits moves whole tables, so it is for what cannot be planned.
func (r *run) bringEdits(b sqltext.Bound, all objects, to *site) (edits []sqltext.Edit, err error) {
	for _, o := range all {
		if o.site == to || len(edits) > 0 && o.From < edits[len(edits)-1].To {
			continue
		}
		var edit sqltext.Edit
		switch {
		case o.Kind == sqltext.Table || o.Kind == sqltext.TableFunction:
			edit, err = r.bringRelation(b, o, to)
		case o.Kind == sqltext.Type:
			edit, err = r.spellType(b, o)
		case o.Kind == sqltext.Sequence && o.advances && r.writes != nil:
			err = secondDatabase(o.database, r.writes.database)
		case o.Kind == sqltext.Sequence && !o.found:
			err = duck.NewError("Catalog Error: Sequence with name " + o.Last() + " does not exist!")
		case isConstant(b.Statement, o):
			edit, err = r.spellValue(b, o)
		default:
			err = unsupported("this part of the statement runs on site %s, which does not have %s", to, b.Text(o.Span))
		}
		if err != nil {
			return nil, err
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func (r *run) bringRelation(b sqltext.Bound, o object, to *site) (sqltext.Edit, error) {
	source := b.Compose(sqltext.SQL("FROM"), o.Span)
	described := o.Use == sqltext.Describes && !b.At(o.To-1).Is(")")
	if described {
		source = b.Compose(o.Span)
	}
	in, err := r.deliver(source, to, delivery{collations: true})
	if described {
		return sqltext.Edit{Span: o.Span, Text: in.query()}, err
	}
	return relationEdit(b.Statement, o.Span, o.Last(), in.query()), err
}

// isConstant reports whether a call reads the connection's state, and has one value throughout the statement.
func isConstant(st *sqltext.Statement, o object) bool {
	if !o.state || slices.Contains([]string{"nextval", "currval", "setval", "setseed", "random", "write_log"}, o.Last()) {
		return false
	}
	return !slices.ContainsFunc(st.Tokens[o.From+1:o.To], func(t sqltext.Token) bool {
		return t.Kind == sqltext.Quoted || t.Kind == sqltext.Word && !t.Is("true", "false", o.Last())
	})
}

// spellValue replaces a constant call by its value on the client.
func (r *run) spellValue(b sqltext.Bound, o object) (sqltext.Edit, error) {
	query := b.Compose(sqltext.SQL("SELECT typeof(v), CAST(v AS VARCHAR) FROM (SELECT"), o.Span, sqltext.SQL("AS v)"))
	rows, err := canonical.Values(r.ctx, r.local(), query.SQL, query.Args)
	if err != nil {
		return sqltext.Edit{}, err
	}
	return sqltext.Edit{Span: o.Span, Text: typedConstant(rows[0][1], text(rows[0][0]))}, nil
}

// afterTable are the keywords that can follow a table and are no alias.
var afterTable = []string{
	"where", "group", "having", "order", "limit", "offset", "fetch", "qualify", "window", "returning", "select", "union", "except",
	"intersect", "join", "inner", "left", "right", "full", "cross", "natural", "asof", "positional", "semi", "anti", "on", "using",
	"when", "set", "tablesample", "pivot", "unpivot", "with",
}

// hasAlias reports whether the FROM item that ends before token i goes on with an alias.
func hasAlias(st *sqltext.Statement, i int) bool {
	t := st.At(i)
	return t.Kind == sqltext.Quoted || t.Kind == sqltext.Word && !t.Is(afterTable...)
}

// relationEdit puts a query in the place of a FROM item, under the same name.
func relationEdit(st *sqltext.Statement, span sqltext.Span, name, query string) sqltext.Edit {
	query = "(" + query + ")"
	if name != "" && !hasAlias(st, span.To) && !st.At(span.From-1).Is(":") {
		query += " AS " + duck.QuoteName(name)
	}
	return sqltext.Edit{Span: span, Text: query}
}
