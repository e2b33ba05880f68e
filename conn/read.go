package conn

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

// A declinedError says why a read goes by the plain scan.
type declinedError string

func (e declinedError) Error() string { return string(e) }

func declined(reason string) error { return declinedError(reason) }

// read runs a query that touches a site.
func (r *run) read(b sqltext.Bound, all objects, wantRows bool) (result, error) {
	s, err := r.homeOf(b, all)
	if err != nil {
		return result{}, err
	}
	if s != nil {
		r.asWritten = all.allAt(s) && !all.any(object.siteOnly) && !all.any(object.missing) && !b.Mentions("rowid")
		if b, err = r.bring(b, all, s); err != nil {
			return result{}, err
		}
		return r.send(s, b, wantRows)
	}
	if b = b.Replace(r.standIns(b, all)...); b.Mentions("describe", "desc", "show") {
		if b, err = r.spellDescriptions(b); err != nil {
			return result{}, err
		}
	}
	q, err := r.plannable(b, all)
	if err == nil && q != nil {
		r.asPlanned = true
		var res result
		if res, err = r.planRead(q); err == nil {
			r.route(RoutePlanned, "")
			return res, nil
		}
		_, refused := errors.AsType[declinedError](err)
		r.asPlanned = !refused
	}
	if err = r.fallBack(err); err != nil {
		return result{}, err
	}
	return r.runLocal(request{Statement: b.Statement, args: b.Args, wantRows: wantRows})
}

// fallBack records a refusal to plan, and returns any other error.
func (r *run) fallBack(err error) error {
	if reason, ok := errors.AsType[declinedError](err); ok {
		r.declined = string(reason)
		return nil
	}
	return err
}

// notePlainScan records the route of a statement that the client has prepared over mirror tables.
func (r *run) notePlainScan() {
	if len(r.bound) > 0 {
		r.route(RoutePlainScan, cmp.Or(r.declined, "the planner does not take this kind of statement"))
	}
}

// homeOf is the site that should run a whole query: the one that has all that it names, or one whose macros or
// sequences it uses. It is nil when the query is the planner's.
func (r *run) homeOf(b sqltext.Bound, all objects) (*site, error) {
	s, one := all.site()
	if one && all.allAt(s) && r.history.plain == "" && (r.placement != sites.Local || all.any(object.siteOnly) || describes(b.Statement) || b.Mentions("rowid")) {
		return s, r.claimSequences(all)
	}
	needed := slices.DeleteFunc(slices.Clone(all), func(o object) bool { return !o.siteOnly() || o.Use == sqltext.Describes })
	if s, one = needed.site(); one {
		return s, r.claimSequences(all)
	}
	if len(needed) > 0 {
		return nil, unsupported("a statement cannot use the macros or sequences of two sites")
	}
	return nil, nil
}

func describes(st *sqltext.Statement) bool {
	return st.Verb == "describe" || st.Verb == "desc" || st.Verb == "show" || st.Verb == "summarize"
}

// claimSequences makes a query that advances a site's sequence a write there.
func (r *run) claimSequences(all objects) error {
	for _, o := range all {
		if o.site != nil && o.Kind == sqltext.Sequence && o.advances && (r.writes == nil || r.writes.database != o.database) {
			if err := r.writeTo(o); err != nil {
				return err
			}
		}
	}
	return nil
}

// send runs a statement on a site as the last step there.
func (r *run) send(s *site, b sqltext.Bound, wantRows bool) (res result, err error) {
	r.route(RouteOneSite, "")
	if r.given != nil {
		if _, err := r.upload(s, givenInput, r.given); err != nil {
			return result{}, err
		}
	}
	if wantRows && !r.dry {
		res.relation = duck.NewRelation(duck.Options{Once: true})
	}
	step, err := r.ownQuery(s, remote.Query{SQL: b.SQL, Args: b.Args, Last: true}, res.relation)
	if err != nil || r.dry {
		return result{}, err
	}
	if wantRows && r.writes == nil {
		return res, nil
	}
	if wantRows {
		res.relation.Spool() // Closing a write's rows early must not undo it.
	}
	stats, err := step.Wait(r.ctx)
	if res.changed = stats.Changed; err == nil && r.writes != nil && r.writes.table != nil {
		r.pool.planner.noteWrite(s, r.writes.table.Qualified(), max(stats.Changed, stats.Rows))
	}
	return res, err
}

// standIns rewrites what the mirror's views cannot show: a table's definition, and its rowid.
func (r *run) standIns(b sqltext.Bound, all objects) (edits []sqltext.Edit) {
	rowids := b.Mentions("rowid") && !expandsStar(b.Statement)
	for _, o := range all {
		switch {
		case o.site != nil && o.Use == sqltext.Describes:
			query, call := b.Text(o.Span), ""
			if b.At(o.To - 1).Is(")") {
				query = "FROM " + query
			} else {
				call = "FROM "
			}
			call += siteQueryFunction + "(" + duck.QuoteString(o.database) + ", " + duck.QuoteString(query) + ")"
			edits = append(edits, sqltext.Edit{Span: o.Span, Text: call})
		case rowids && o.Use == sqltext.Reads && o.hasRowid() && o.table != nil:
			edits = append(edits, relationEdit(b.Statement, o.Span, o.Last(), o.table.Query(mirror.RowsFunction)))
		}
	}
	return edits
}

// hasRowid reports whether rowid is known to be the number of the table's row.
func (o object) hasRowid() bool {
	if o.site == nil {
		return o.found && o.Kind == sqltext.Table && !o.local.view && !o.local.ownRowid
	}
	return o.table != nil && !o.table.View &&
		!slices.ContainsFunc(o.table.Columns, func(c remote.Column) bool { return sqltext.Fold(c.Name) == "rowid" })
}

// expandsStar reports whether a statement may take all the columns of a table.
func expandsStar(st *sqltext.Statement) bool {
	for i, t := range st.Tokens {
		before := st.At(i - 1)
		if t.Is("*") && before.Is("select", "distinct", "all", ",", ".") || t.Is("columns", "natural", "table", "pivot", "unpivot", "summarize") ||
			t.Is("from") && (i == 0 || before.Is("union", "all", "except", "intersect", "(")) {
			return true
		}
	}
	return false
}

// plannable gives a query's canonical form, with the run ready for the planner. It is nil if the query reads
// no remote table.
func (r *run) plannable(b sqltext.Bound, all objects) (*read, error) {
	for _, o := range all {
		if err := r.pin(o.site); err != nil {
			return nil, err
		}
	}
	switch {
	case r.history.plain != "":
		return nil, declined(r.history.plain)
	case slices.ContainsFunc(b.Refs, readsOwnText):
		return nil, declined("the statement reads its own text")
	case describes(b.Statement) && b.Verb != "summarize":
		return nil, nil
	}
	start := time.Now()
	q, err := r.canonical(b)
	r.stats.PlanTime += time.Since(start)
	if pinErr := r.pin(r.touched...); pinErr != nil {
		return nil, pinErr
	}
	if verifyErr := r.verify(r.bound); verifyErr != nil {
		return nil, verifyErr
	}
	r.noteTables(r.bound)
	if err != nil || len(q.Tables) == 0 {
		return nil, err
	}
	if r.hidesTables(q) {
		return nil, declined("a secure view hides what it reads")
	}
	return q, r.begin()
}

func readsOwnText(ref sqltext.Ref) bool {
	return ref.Kind == sqltext.Function && ref.Last() == "current_query"
}

// hidesTables reports whether a canonical query still holds a view. DuckDB does not expand secure ones.
func (r *run) hidesTables(q *read) bool {
	names := r.conn.names
	return names != nil && names.secure && slices.ContainsFunc(sqltext.Parse(q.SQL).Refs, func(ref sqltext.Ref) bool {
		return ref.Kind == sqltext.Table && len(ref.Name) == 3 && names.objects[mirror.NewKey(ref.Kind, ref.Name[0], ref.Name[1], ref.Name[2])].view
	})
}
