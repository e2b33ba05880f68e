package rewrite

import (
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// markName is how a select list reads the result of the mark join in its FROM clause.
const markName = "__mark_join_marker"

// generators are the table functions whose rows depend on their arguments alone.
var generators = []string{"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}

// A scope holds the names that one SELECT can read.
type scope struct {
	tables []binding
	marks  []algebra.Col
	lambda []string // parameters of the enclosing lambdas
}

type binding struct {
	alias string
	names []string
	cols  []algebra.Col
	scan  *algebra.Node // of a stored table, which also has a rowid
}

func (p *parser) column(sc *scope, table, name string) *algebra.Expr {
	for _, b := range sc.tables {
		if b.alias != table {
			continue
		}
		if i := slices.Index(b.names, name); i >= 0 && i < len(b.cols) {
			return algebra.Ref(b.cols[i])
		}
		if name == "rowid" && b.scan != nil {
			if !slices.Contains(b.scan.Fields, algebra.RowID) {
				b.scan.Fields = append(b.scan.Fields, algebra.RowID)
				b.scan.Cols = append(b.scan.Cols, p.q.NewColumn(algebra.Column{Name: name, Type: "BIGINT"}))
			}
			return algebra.Ref(b.scan.Cols[len(b.scan.Cols)-1])
		}
	}
	p.fail("unknown column %s.%s", table, name)
	return null
}

// table parses a FROM clause and adds its names to sc.
func (p *parser) table(t *tableSyntax, sc *scope, names ctes) *algebra.Node {
	b := binding{alias: t.Alias, names: t.Columns}
	var r relation
	switch t.Type {
	case "EMPTY":
		return oneRow()
	case "JOIN":
		return p.join(t, sc, names)
	case "SUBQUERY":
		r = p.query(t.Subquery.Node, names)
	case "TABLE_FUNCTION":
		r = p.tableFunction(t, nil, &scope{})
	case "BASE_TABLE":
		if source := p.catalog.Table(t.Name.Path); source != nil {
			r = p.scan(source)
			b.scan = r.node
		} else if c, ok := names[strings.ToLower(t.Table)]; ok && len(t.Name.Path) == 1 {
			r.node = &algebra.Node{Op: c.op, Shared: c.shared}
			for i, col := range c.shared.Cols {
				r.node.Cols, r.node.Fields = append(r.node.Cols, p.q.NewColumn(p.q.Column(col))), append(r.node.Fields, i)
			}
			r.cols = r.node.Cols
		} else {
			r = p.unknown("table", t.Table)
		}
	default:
		r = p.unknown("table", t.Type)
	}
	b.cols = r.cols
	sc.tables = append(sc.tables, b)
	return r.node
}

func (p *parser) scan(source *algebra.Source) relation {
	n := &algebra.Node{Op: algebra.OpScan, Source: source}
	for i, c := range source.Columns {
		n.Cols, n.Fields = append(n.Cols, p.q.NewColumn(c)), append(n.Fields, i)
	}
	return relation{n, n.Cols}
}

// tableFunction parses a call whose arguments may read the columns of left.
func (p *parser) tableFunction(t *tableSyntax, left *algebra.Node, sc *scope) relation {
	f := t.Function
	var args []*algebra.Expr
	var texts []string
	for _, a := range f.Arguments {
		name, s := a.Name, a.Expr
		if s.Type == "COMPARE_EQUAL" && len(s.Left.Names) == 1 {
			name, s = s.Left.Names[0], s.Right
		}
		args = append(args, named(name, p.expr(s, sc)))
		texts = append(texts, literalText(s))
	}
	if source := p.catalog.Remote(f.Function, texts); source != nil && t.Ordinality == "" {
		return p.scan(source)
	}

	end := ")"
	if t.Ordinality == "WITH_ORDINALITY" {
		end += " WITH ORDINALITY"
	}
	call := algebra.List(algebra.KindOther, f.Function, QualifiedName(f.Name.Path)+"(", ", ", end, args...)
	if f.Catalog != "system" || !slices.Contains(generators, f.Function) {
		call.Own = algebra.Pinned
	}
	columns := make([]algebra.Column, len(t.Columns))
	if !algebra.Used(call).Empty() {
		n := &algebra.Node{Op: algebra.OpLateral, In: []*algebra.Node{left}, Exprs: []*algebra.Expr{call}}
		for _, c := range columns {
			n.Cols = append(n.Cols, p.q.NewColumn(c))
		}
		return relation{n, n.Cols}
	}
	source := &algebra.Source{Site: algebra.Anywhere, Function: f.Function, SQL: call.SQL(nil), Label: f.Function + "(" + strings.Join(texts, ", ") + ")", Columns: columns}
	if call.Is(algebra.Pinned | algebra.Volatile) {
		source.Site = algebra.Client
	}
	return p.scan(source)
}

func literalText(s *exprSyntax) string {
	for s.Class == "CAST" {
		s = s.Child
	}
	return s.Literal.Text
}

var joinKinds = map[string]algebra.JoinKind{
	"REGULAR INNER": algebra.Inner, "CROSS INNER": algebra.Inner, "REGULAR LEFT": algebra.Left, "REGULAR RIGHT": algebra.Left,
	"REGULAR SEMI": algebra.Semi, "REGULAR ANTI": algebra.Anti, "REGULAR MARK": algebra.Mark, "REGULAR SINGLE": algebra.Single,
	"REGULAR RIGHT_SEMI": algebra.Semi, "REGULAR RIGHT_ANTI": algebra.Anti,
	"REGULAR FULL": algebra.Full, "POSITIONAL INNER": algebra.Positional,
	"ASOF INNER": "ASOF JOIN", "ASOF LEFT": "ASOF LEFT JOIN", "ASOF RIGHT": "ASOF RIGHT JOIN", "ASOF FULL": "ASOF FULL JOIN",
	"ASOF SEMI": algebra.AsOfSemi, "ASOF ANTI": algebra.AsOfAnti,
}

func (p *parser) join(t *tableSyntax, sc *scope, names ctes) *algebra.Node {
	kind, ok := joinKinds[t.RefType+" "+t.JoinType]
	if !ok {
		return p.unknown("join", t.RefType+" "+t.JoinType).node
	}
	// Only a table function may read the other side, so each side starts with no names.
	var left, right scope
	l := p.table(t.Left, &left, names)
	var r *algebra.Node
	if t.Right.Type == "TABLE_FUNCTION" && t.RefType == "CROSS" {
		f := p.tableFunction(t.Right, l, &left)
		r, right.tables = f.node, []binding{{alias: t.Right.Alias, names: t.Right.Columns, cols: f.cols}}
	} else {
		r = p.table(t.Right, &right, names)
	}
	both := scope{tables: slices.Concat(left.tables, right.tables), marks: slices.Concat(left.marks, right.marks)}
	for _, b := range right.tables {
		if slices.ContainsFunc(left.tables, func(a binding) bool { return a.alias == b.alias }) {
			p.fail("two tables are named %s", b.alias)
		}
	}
	sc.tables, sc.marks = append(sc.tables, both.tables...), append(sc.marks, both.marks...)
	if r.Op == algebra.OpLateral && r.In[0] == l {
		return r
	}

	if t.RefType == "REGULAR" && strings.HasPrefix(t.JoinType, "RIGHT") {
		l, r = r, l
	}
	n := algebra.Join(kind, l, r, nil)
	if t.Condition != nil {
		n.Conds = p.expr(t.Condition, &both).Split(algebra.KindAnd)
	}
	if kind == algebra.Mark {
		n.Cols = []algebra.Col{p.q.NewColumn(algebra.Column{Name: "found", Type: "BOOLEAN"})}
		sc.marks = append(sc.marks, n.Cols[0])
	}
	return n
}

// QualifiedName quotes and joins the parts of a name.
func QualifiedName(path []string) string {
	parts := make([]string, len(path))
	for i, part := range path {
		parts[i] = algebra.Identifier(part)
	}
	return strings.Join(parts, ".")
}
