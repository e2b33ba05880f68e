package rewrite

import (
	"regexp"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

const groupingFunction = "grouping"

var (
	null       = algebra.Literal("NULL")
	tableAlias = regexp.MustCompile(`^(?i)r\d+$`)
)

var comparisons = map[string]string{
	"COMPARE_EQUAL": algebra.Equal, "COMPARE_NOTEQUAL": "<>",
	"COMPARE_LESSTHAN": "<", "COMPARE_LESSTHANOREQUALTO": "<=",
	"COMPARE_GREATERTHAN": ">", "COMPARE_GREATERTHANOREQUALTO": ">=",
	"COMPARE_NOT_DISTINCT_FROM": algebra.NotDistinct, "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
}

// clocks are the functions of no argument that the client evaluates once, so that any site can use the value.
var clocks = []string{"now", "get_current_timestamp", "transaction_timestamp", "today", "current_date",
	"get_current_time", "current_localtimestamp", "current_localtime"}

func (p *parser) exprs(list []*exprSyntax, sc *scope) []*algebra.Expr {
	out := make([]*algebra.Expr, len(list))
	for i, s := range list {
		out[i] = p.expr(s, sc)
	}
	return out
}

func (p *parser) expr(s *exprSyntax, sc *scope) *algebra.Expr {
	switch s.Class {
	case "COLUMN_REF":
		return p.name(s.Names, sc)
	case "CONSTANT":
		return algebra.Literal(p.literal(s))
	case "CAST":
		return p.cast(p.expr(s.Child, sc), p.typeName(s.CastType), s.TryCast)
	case "COLLATE":
		collation := QualifiedName(strings.Split(s.Collation, "."))
		return algebra.List(algebra.KindCollate, collation, "(", "", " COLLATE "+collation+")", p.expr(s.Child, sc))
	case "COMPARISON":
		if op, ok := comparisons[s.Type]; ok {
			return algebra.Compare(op, p.expr(s.Left, sc), p.expr(s.Right, sc))
		}
	case "CONJUNCTION":
		if s.Type == "CONJUNCTION_AND" {
			return algebra.And(p.exprs(s.Children, sc)...)
		}
		return algebra.Or(p.exprs(s.Children, sc)...)
	case "OPERATOR":
		if e := operator(s.Type, p.exprs(s.Children, sc)); e != nil {
			return e
		}
	case "CASE":
		var t template
		t.text("CASE")
		for _, c := range s.Checks {
			t.text(" WHEN ").arg(p.expr(c.When, sc)).text(" THEN ").arg(p.expr(c.Then, sc))
		}
		return t.text(" ELSE ").arg(p.expr(s.Else, sc)).text(" END").expr(algebra.KindCase, "")
	case "LAMBDA":
		return p.lambda(s, sc)
	case "FUNCTION", "WINDOW":
		return p.call(s, sc)
	}
	p.fail("unknown expression %s", s.Type)
	return null
}

func (p *parser) name(names []string, sc *scope) *algebra.Expr {
	switch {
	case len(names) == 2:
		return p.column(sc, names[0], names[1])
	case len(names) == 1 && slices.Contains(sc.lambda, names[0]):
		return algebra.List(algebra.KindOther, "", algebra.Identifier(names[0]), "", "")
	case len(names) == 1 && names[0] == markName && len(sc.marks) == 1:
		return algebra.Ref(sc.marks[0])
	}
	p.fail("unknown column %s", strings.Join(names, "."))
	return null
}

func (p *parser) literal(s *exprSyntax) string {
	switch s.Literal.Kind {
	case "NULL_LITERAL":
		return "NULL"
	case "STRING":
		return algebra.Quote(s.Literal.Text)
	case "INTEGER", "NUMERIC", "BOOLEAN":
		return s.Literal.Text
	}
	p.fail("unknown literal %s", s.Literal.Kind)
	return "NULL"
}

func (p *parser) cast(e *algebra.Expr, typ string, try bool) *algebra.Expr {
	switch {
	case try:
		return algebra.List(algebra.KindCast, typ, "TRY_CAST(", "", " AS "+typ+")", e)
	case e.Kind == algebra.KindCast && e.Name == typ, e.Kind == algebra.KindAggregate && p.q.Describe(e).Type == typ:
		return e
	}
	out := algebra.Cast(e, typ)
	if !e.Constant() && !safeCast(p.q.Describe(e).Type, typ) {
		out.Own = algebra.Fallible
	}
	return out
}

func uncast(e *algebra.Expr) *algebra.Expr {
	for e.Kind == algebra.KindCast {
		e = e.Args[0]
	}
	return e
}

func (p *parser) typeName(s *exprSyntax) string {
	if s.Class == "CONSTANT" {
		return p.literal(s)
	}
	var args []string
	for _, child := range s.Children {
		arg := p.typeName(child)
		if child.Alias != "" {
			arg = algebra.Identifier(child.Alias) + " " + arg
		}
		args = append(args, arg)
	}
	switch {
	case s.Class != "TYPE" || len(s.Name.Path) != 1 || !plainTypeName.MatchString(s.TypeName):
		p.fail("unknown type %s", s.TypeName)
	case s.TypeName == "list" && len(args) == 1:
		return args[0] + "[]"
	case s.TypeName == "array" && len(args) == 2:
		return args[0] + "[" + args[1] + "]"
	case len(args) > 0:
		return s.TypeName + "(" + strings.Join(args, ",") + ")"
	case s.TypeName == "NULL":
		return `"NULL"`
	}
	return s.TypeName
}

var plainTypeName = regexp.MustCompile(`^[\w ]+$`)

func operator(kind string, args []*algebra.Expr) *algebra.Expr {
	var t template
	switch kind {
	case "OPERATOR_NOT":
		return algebra.List(algebra.KindNot, "", "(NOT ", "", ")", args...)
	case "OPERATOR_IS_NULL":
		return algebra.List(algebra.KindIsNull, "", "(", "", " IS NULL)", args...)
	case "OPERATOR_IS_NOT_NULL":
		return algebra.List(algebra.KindIsNotNull, "", "(", "", " IS NOT NULL)", args...)
	case "OPERATOR_COALESCE":
		return algebra.Coalesce(args...)
	case "OPERATOR_TRY":
		return algebra.List(algebra.KindTry, "", "TRY(", "", ")", args...)
	case "GROUPING_FUNCTION":
		return algebra.List(algebra.KindAggregate, groupingFunction, "GROUPING(", ", ", ")", args...)
	case "COMPARE_IN":
		return t.text("(").arg(args[0]).text(" IN (").list(args[1:]).text("))").expr(algebra.KindIn, "")
	case "COMPARE_NOT_IN":
		return operator("OPERATOR_NOT", []*algebra.Expr{operator("COMPARE_IN", args)})
	case "ARRAY_SLICE":
		// An open bound is an empty list, here as in DuckDB's own form of the call.
		e := algebra.Call(algebra.KindCall, "array_slice", args...)
		e.Own = algebra.Fallible
		return e
	}
	return nil
}

func (p *parser) lambda(s *exprSyntax, sc *scope) *algebra.Expr {
	params := []*exprSyntax{s.Parameters}
	if s.Parameters.Class == "FUNCTION" {
		params = nil
		for _, a := range s.Parameters.Arguments {
			params = append(params, a.Expr)
		}
	}
	inner := *sc
	var names []string
	for _, param := range params {
		if len(param.Names) != 1 || tableAlias.MatchString(param.Names[0]) {
			p.fail("unknown lambda parameter")
			return null
		}
		inner.lambda = append(slices.Clip(inner.lambda), param.Names[0])
		names = append(names, algebra.Identifier(param.Names[0]))
	}
	return algebra.List(algebra.KindOther, "", "lambda "+strings.Join(names, ", ")+": ", "", "", p.expr(s.Body, &inner))
}

func named(name string, e *algebra.Expr) *algebra.Expr {
	if name == "" {
		return e
	}
	return algebra.List(algebra.KindOther, "", algebra.Identifier(name)+" := ", "", "", e)
}

func (p *parser) call(s *exprSyntax, sc *scope) *algebra.Expr {
	name, open := s.Function, algebra.Builtin+algebra.Identifier(s.Function)+"("
	f := Function{Portable: true}
	switch {
	case name == "unnest":
		open = "unnest("
	case s.Catalog != "system" && s.Catalog != "":
		p.fail("unknown function %s.%s", s.Catalog, name)
	case len(s.Arguments) == 0 && slices.Contains(clocks, name):
		return p.clock(open + ")")
	case name == "cast_to_type" && len(s.Arguments) == 2 && hasKind(p.expr(s.Arguments[1].Expr, sc), isCollate):
		p.fail("a nested value has a collation")
	default:
		var err error
		if f, err = p.catalog.Function(name); err != nil {
			p.fail("%s: %w", name, err)
		}
	}

	var t template
	var traits algebra.Traits
	t.text(open)
	if s.Distinct {
		t.text("DISTINCT ")
		traits |= algebra.Distinct
	}
	var args []*algebra.Expr
	for _, a := range s.Arguments {
		args = append(args, named(a.Name, p.expr(a.Expr, sc)))
	}
	t.list(args)
	if orders := slices.Concat(s.OrderBy.Orders, s.ArgOrders); len(orders) > 0 {
		p.orderBy(t.text(" "), orders, sc)
		traits |= algebra.Ordered
	}
	if s.IgnoreNulls {
		t.text(" IGNORE NULLS")
	}
	t.text(")")
	for _, filter := range []*exprSyntax{s.Filter, s.WindowFilter} {
		if filter != nil {
			t.text(" FILTER (WHERE ").arg(p.expr(filter, sc)).text(")")
		}
	}
	if s.ExportState {
		if !f.Exports {
			p.fail("an aggregate exports its state")
		}
		t.text(exportState)
		name += StateSuffix
	}

	kind := algebra.KindCall
	switch {
	case s.Class == "WINDOW":
		kind = algebra.KindWindow
		p.window(&t, s, sc)
	case f.Aggregate:
		kind = algebra.KindAggregate
	}
	e := t.expr(kind, name)
	e.Own = traits | callTraits(name, f)
	if kind == algebra.KindCall && len(sc.lambda) == 0 && e.Constant() {
		e.Own &^= algebra.Fallible // if it fails, no choice of rows is to blame
	}
	return e
}

func (p *parser) clock(call string) *algebra.Expr {
	if p.clocks[call] == nil {
		value, typ, err := p.catalog.Fold(call)
		if err != nil {
			p.fail("%s: %w", call, err)
		}
		p.clocks[call] = algebra.Cast(algebra.Literal(algebra.Quote(value)), typ)
	}
	return p.clocks[call]
}

func isCollate(e *algebra.Expr) bool { return e.Kind == algebra.KindCollate }

func (p *parser) direction(o orderSyntax) string {
	if (o.Type != "ASCENDING" && o.Type != "DESCENDING") || (o.NullOrder != "NULLS FIRST" && o.NullOrder != "NULLS LAST") {
		p.fail("unknown order %s %s", o.Type, o.NullOrder)
	}
	return strings.TrimSuffix(o.Type, "ENDING") + " " + o.NullOrder
}

func (p *parser) orderBy(t *template, orders []orderSyntax, sc *scope) {
	sep := "ORDER BY "
	for _, o := range orders {
		t.text(sep).arg(p.expr(o.Expr, sc)).text(" " + p.direction(o))
		sep = ", "
	}
}

func (p *parser) window(t *template, s *exprSyntax, sc *scope) {
	t.text(" OVER (")
	if len(s.Partitions) > 0 {
		t.text("PARTITION BY ").list(p.exprs(s.Partitions, sc)).text(" ")
	}
	p.orderBy(t, s.Orders, sc)
	unit := "ROWS"
	for _, u := range []string{"RANGE", "GROUPS"} {
		if strings.HasSuffix(s.Start, u) || strings.HasSuffix(s.End, u) {
			unit = u
		}
	}
	t.text(" " + unit + " BETWEEN ")
	p.frameBound(t, strings.TrimSuffix(s.Start, "_"+unit), s.StartExpr, sc)
	t.text(" AND ")
	p.frameBound(t, strings.TrimSuffix(s.End, "_"+unit), s.EndExpr, sc)
	switch s.Exclude {
	case "", "NO_OTHER":
	case "TIES", "GROUP", "CURRENT_ROW":
		t.text(" EXCLUDE " + strings.ReplaceAll(s.Exclude, "_", " "))
	default:
		p.fail("unknown exclusion %s", s.Exclude)
	}
	t.text(")")
}

func (p *parser) frameBound(t *template, bound string, offset *exprSyntax, sc *scope) {
	switch bound {
	case "UNBOUNDED_PRECEDING", "UNBOUNDED_FOLLOWING", "CURRENT_ROW":
		t.text(strings.ReplaceAll(bound, "_", " "))
	case "EXPR_PRECEDING", "EXPR_FOLLOWING":
		t.arg(p.expr(offset, sc)).text(" " + strings.TrimPrefix(bound, "EXPR_"))
	default:
		p.fail("unknown frame bound %s", bound)
	}
}

// A template builds an expression from text and arguments in the order that they are written.
type template struct {
	args    []*algebra.Expr
	pieces  []string
	pending string
}

func (t *template) text(s string) *template {
	t.pending += s
	return t
}

func (t *template) arg(e *algebra.Expr) *template {
	t.args, t.pieces, t.pending = append(t.args, e), append(t.pieces, t.pending), ""
	return t
}

func (t *template) list(args []*algebra.Expr) *template {
	for i, a := range args {
		if i > 0 {
			t.text(", ")
		}
		t.arg(a)
	}
	return t
}

func (t *template) expr(kind algebra.Kind, name string) *algebra.Expr {
	return &algebra.Expr{Kind: kind, Name: name, Args: t.args, Text: append(t.pieces, t.pending)}
}
