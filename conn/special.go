package conn

import (
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/remote"
)

// dispatchSpecial handles the statements that hold another, or that act on a whole database.
func (r *run) dispatchSpecial(req request) (res result, handled bool, err error) {
	switch req.Verb {
	case "explain":
		res, err = r.dispatchExplain(req)
	case "prepare":
		res, err = r.prepareText(req)
	case "execute":
		res, err = r.executeText(req)
	case "deallocate":
		delete(r.conn.state.prepared, sqltext.Fold(req.At(len(req.Tokens)-1).Value))
		return res, false, nil
	case "copy":
		if req.Object != "database" || !r.isMirror(req.At(3)) && !r.isMirror(req.At(5)) {
			return res, false, nil
		}
		res, err = r.copyDatabase(req)
	default:
		if database, query, ok := bareSiteQuery(req.Statement); ok {
			r.leaveLocal()
			s, st, err := r.siteQuery(database, query)
			if err == nil {
				res, err = r.send(s, sqltext.Bound{Statement: st}, req.wantRows)
			}
			return res, true, err
		}
		r.pathOnly = req.Object == "tables" && len(req.Tokens) == 2
		if err = r.guardMirror(req.Statement); err == nil && r.inTransaction() && setsPath(req.Statement) {
			// Trying it first would abort the transaction if the schema is new.
			r.doubted = slices.DeleteFunc(slices.Clone(r.pool.sites), func(s *site) bool { return !r.mayHoldPath(s, req.Statement) })
			err = r.refreshDoubted()
		}
		return res, err != nil, err
	}
	return res, true, err
}

// mayHoldPath reports whether a statement that sets the search path could mean a schema of the site.
func (r *run) mayHoldPath(s *site, st *sqltext.Statement) bool {
	x := r.catalogs[s.index]
	return x != nil && slices.ContainsFunc(x.Databases, func(db remote.Database) bool {
		name := sqltext.Fold(db.Name)
		return name == r.settings.path[0].database || strings.Contains(sqltext.Fold(st.SQL), name)
	})
}

func (r *run) isMirror(name sqltext.Token) bool {
	return name.Kind != sqltext.Symbol && r.pool.instance.mirror.Has(sqltext.Fold(name.Value))
}

// guardMirror refuses the statements that would act on a mirror as if it were the site's database.
func (r *run) guardMirror(st *sqltext.Statement) error {
	named := func() bool { return slices.ContainsFunc(st.Tokens[1:], r.isMirror) }
	byDefault := r.pool.instance.mirror.Has(r.settings.path[0].database)
	refuse := false
	what := strings.ToUpper(st.Verb)
	switch st.Verb {
	case "detach":
		refuse = r.isMirror(st.At(len(st.Tokens) - 1))
	case "attach":
		refuse = st.At(2).Is("replace") && (r.isMirror(st.At(st.Find(st.All(), "as")+1)) || !st.Mentions("as"))
	case "alter":
		refuse = st.Object == "database" && named()
	case "export":
		if refuse = byDefault; st.At(3).Is("to") {
			refuse = r.isMirror(st.At(2))
		}
	case "import":
		refuse = byDefault
	case "pragma":
		what = st.At(1).Value
		refuse = st.At(1).Is("import_database") && byDefault || st.At(1).Is("copy_database") && named()
	default:
		for _, ref := range st.Refs {
			if ref.Kind == sqltext.TableFunction && (ref.Last() == "dbgen" || ref.Last() == "dsdgen") {
				what, refuse = ref.Last(), named() || byDefault && !st.Mentions("catalog")
			}
		}
	}
	if refuse {
		return unsupported("%s cannot act on a site's database", what)
	}
	return nil
}

func isPreview(st *sqltext.Statement) bool { return st.At(0).Is("preview") && len(st.Tokens) > 1 }

func (r *run) dispatchPreview(req request) (result, error) {
	inner := sqltext.Parse(req.Text(req.Rest(1)))
	if !isQuery(inner) {
		return result{}, harmless{duck.NewError("Parser Error: PREVIEW takes a query that writes nothing")}
	}
	return r.preview(inner.SQL, req.args)
}

func isQuery(st *sqltext.Statement) bool {
	first := st.At(st.VerbAt)
	return first.Is("(", "select", "from", "values", "table", "pivot", "pivot_wider", "unpivot", "pivot_longer", "summarize", "describe") &&
		!writes(st)
}

// explainFormat is the folded value of EXPLAIN's FORMAT option, or "".
func explainFormat(st *sqltext.Statement) string {
	if i := st.Find(span(1, 3), "("); st.At(i).Is("(") && st.At(i+1).Is("format", "analyze", "analyse") {
		options := st.Inside(i)
		if at := st.Find(options, "format"); at < options.To {
			return sqltext.Fold(st.At(at + 1).Value)
		}
	}
	return ""
}

// explained gives the statement that EXPLAIN holds, and whether it is to be run.
func explained(st *sqltext.Statement) (inner *sqltext.Statement, analyze bool) {
	i := 1
	if analyze = st.At(i).Is("analyze", "analyse"); analyze {
		i++
	}
	if st.At(i).Is("(") && !st.At(i+1).Is("(", "select", "from", "with", "values", "table", "pivot", "unpivot", "describe", "summarize") {
		options := st.Inside(i)
		at := st.Find(options, "analyze", "analyse")
		analyze, i = analyze || at < options.To && !st.At(at+1).Is("false"), st.Next(i)
	}
	return sqltext.Parse(st.Text(st.Rest(i))), analyze
}

func (r *run) dispatchExplain(req request) (result, error) {
	inner, analyze := explained(req.Statement)
	if err := r.syntaxFirst(inner.SQL, nil); err != nil {
		return result{}, err
	}
	if inner.Verb == "copy" && inner.Object == "database" && (r.isMirror(inner.At(3)) || r.isMirror(inner.At(5))) {
		return result{}, unsupported("COPY FROM DATABASE with a site has no plan to explain")
	}
	if err := r.guardMirror(inner); err != nil {
		return result{}, err
	}
	all, err := r.siteObjects(inner)
	if err != nil {
		return result{}, err
	}
	hybrid := all.remote() || inner.Verb == "execute" && r.conn.state.prepared[sqltext.Fold(inner.At(1).Value)].hybrid
	if _, _, bare := bareSiteQuery(inner); bare {
		hybrid = true
	} else if !hybrid && readsNow(inner) {
		stmt, err := r.prepareLocal("EXPLAIN " + inner.SQL) // DuckDB may not know the format.
		if err != nil {
			return result{}, err
		}
		hybrid = len(r.bound) > 0
		_ = stmt.Close() // It never fails.
	}
	if !hybrid {
		return r.runLocal(req)
	}
	r.leaveLocal()
	return r.explain(inner.SQL, req.args, analyze, explainFormat(req.Statement))
}

// rehearse runs a statement for EXPLAIN ANALYZE, or goes through it for EXPLAIN without running anything.
func (r *run) rehearse(text string, args []driver.NamedValue, analyze bool) error {
	r.explaining, r.dry = true, !analyze
	st := sqltext.Parse(text)
	res, err := r.dispatch(request{Statement: st, args: args, wantRows: analyze && isQuery(st)})
	if err == nil {
		err = r.discard(res)
	}
	if err == nil && analyze {
		r.countBytes()
	}
	return err
}

// textRows is a result of VARCHAR columns. There must be a row.
func (r *run) textRows(columns []string, rows [][]string) (result, error) {
	list := func(items []string, quote func(string) string) string {
		quoted := make([]string, len(items))
		for i, item := range items {
			quoted[i] = quote(item)
		}
		return "(" + strings.Join(quoted, ", ") + ")"
	}
	tuples := make([]string, len(rows))
	for i, row := range rows {
		tuples[i] = list(row, canonical.String)
	}
	rel := duck.NewRelation(duck.Options{})
	return result{relation: rel}, r.pool.side(func(c *duck.Conn) error {
		_, err := c.Run(r.ctx, "FROM (VALUES "+strings.Join(tuples, ", ")+") t"+list(columns, duck.QuoteName), nil, rel)
		return err
	})
}
