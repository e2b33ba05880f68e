package trino

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// A value is an expression in Trino's SQL. The zero value stands for one that Trino must not compute.
type value struct {
	sql string
	typ *dataType
}

func (v value) ok() bool { return v.typ != nil }

func typed(t *dataType, format string, args ...any) value {
	return value{fmt.Sprintf(format, args...), t}
}

func (v value) String() string { return v.sql }

func (v value) as(t *dataType) value { return typed(t, "CAST(%s AS %s)", v, t.held) }

func join(values []value, sep string) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.sql
	}
	return strings.Join(texts, sep)
}

func columnName(c algebra.Col) string { return "c" + strconv.Itoa(int(c)) }

// expr translates what is on the list, and nothing else.
func (d *dialect) expr(e *algebra.Expr) value {
	if e.Kind == algebra.KindColumn {
		return value{columnName(e.Col), d.typeOf(e.Col)}
	}
	v, known := d.values[e]
	if !known {
		if v = d.translate(e); len(v.sql) > maxQuery {
			v = value{}
		}
		d.values[e] = v
	}
	return v
}

// exprs returns nil unless Trino can compute on each of list.
func (d *dialect) exprs(list []*algebra.Expr) []value {
	values := make([]value, len(list))
	for i, e := range list {
		if values[i] = d.expr(e); !values[i].ok() || values[i].typ.held == "" {
			return nil
		}
	}
	return values
}

func (d *dialect) translate(e *algebra.Expr) value {
	if c, ok := d.Constant(e); ok {
		if t := heldType(c.Type); t != nil {
			if text, ok := t.literal(c.Value); ok {
				return value{sql: text}.as(t)
			}
		}
		return value{}
	}
	switch e.Kind {
	case algebra.KindIsNull, algebra.KindIsNotNull:
		if arg := d.expr(e.Args[0]); arg.ok() {
			return typed(boolean, "(%s%s", arg, e.Text[1])
		}
		return value{}
	case algebra.KindCompare:
		d.infer(e.Args[0], e.Args[1])
		d.infer(e.Args[1], e.Args[0])
	case algebra.KindAggregate:
		return d.aggregate(e)
	case algebra.KindCast:
		return d.cast(e.Args[0], heldType(e.Name), e.Text[0] == "CAST(")
	}
	args := d.exprs(e.Args)
	if len(args) == 0 {
		return value{}
	}
	switch e.Kind {
	case algebra.KindAnd, algebra.KindOr, algebra.KindNot:
		if common(args...) == boolean {
			return value{e.Text[0] + join(args, e.Text[1]) + ")", boolean}
		}
	case algebra.KindCompare:
		if t := common(args...); d.comparable(t) {
			return compare(e.Name, args[0], args[1])
		}
	case algebra.KindIn:
		if t := common(args...); d.comparable(t) && !t.float() {
			return typed(boolean, "(%s IN (%s))", args[0], join(args[1:], ", "))
		}
	case algebra.KindCoalesce:
		if len(args) > 1 {
			return typed(common(args...), "coalesce(%s)", join(args, ", "))
		}
	case algebra.KindCollate:
		if e.Name == `"C"` { // The order of the bytes.
			return args[0]
		}
	case algebra.KindTry:
		return typed(args[0].typ, "try(%s)", args[0])
	case algebra.KindCase:
		text, results := "CASE", []value{args[len(args)-1]}
		for i := 0; i < len(args)-1; i += 2 {
			text, results = fmt.Sprintf("%s WHEN %s THEN %s", text, args[i], args[i+1]), append(results, args[i+1])
		}
		return typed(common(results...), "%s ELSE %s END", text, results[0])
	case algebra.KindCall:
		return d.call(e, args)
	}
	return value{}
}

// infer gives a column of unknown type, such as a table function's, that of what it is compared with.
// The rows are checked against it before they are sent.
func (d *dialect) infer(e, other *algebra.Expr) {
	if e.Kind != algebra.KindColumn || d.typeOf(e.Col) != nil || d.Column(e.Col).Type != "" || d.Column(e.Col).Collation != "" {
		return
	}
	if v := d.expr(other); v.ok() {
		d.types[e.Col] = heldType(v.typ.name)
	}
}

// common returns the one type that values have, or nil. DuckDB's binder has cast any that differed.
func common(values ...value) *dataType {
	if slices.ContainsFunc(values, func(v value) bool { return v.typ.name != values[0].typ.name }) {
		return nil
	}
	return values[0].typ
}

func (d *dialect) comparable(t *dataType) bool {
	return t != nil && t.held != "" && (t.name != "VARCHAR" || !d.Collated)
}

// compare gives floats DuckDB's order, in which NaN equals itself and is above all else.
func compare(op string, l, r value) value {
	not := func(v value) value { return typed(boolean, "(NOT %s)", v) }
	switch {
	case !l.typ.float() || strings.HasPrefix(op, "IS"):
		return typed(boolean, "(%s %s %s)", l, op, r)
	case op == "=":
		return typed(boolean, "(%s = %s OR is_nan(%[1]s) AND is_nan(%[2]s))", l, r)
	case op == "<":
		return typed(boolean, "(%s < %s OR NOT is_nan(%[1]s) AND is_nan(%[2]s))", l, r)
	case op == ">":
		return compare("<", r, l)
	case op == "<=":
		return not(compare("<", r, l))
	case op == ">=":
		return not(compare("<", l, r))
	}
	return not(compare("=", l, r))
}

// exactDigits is the most that a decimal can have for one division to make the nearest double of it.
const exactDigits = 15

// cast allows only conversions that neither round nor fail, and those to DOUBLE that round alike.
func (d *dialect) cast(e *algebra.Expr, to *dataType, strict bool) value {
	if to == nil {
		return value{}
	}
	toDigits, toScale := algebra.Digits(to.name)
	// DuckDB's canonical SQL states the type of decimal arithmetic by a cast.
	if v := d.decimalArithmetic(e); v.ok() {
		if _, scale := algebra.Digits(v.typ.name); strict && algebra.IsDecimal(to.name) && scale == toScale {
			return v.as(to)
		}
		return value{}
	}
	v := d.expr(e)
	if !v.ok() || v.typ.held == "" {
		return value{}
	}
	from := v.typ.name
	digits, scale := algebra.Digits(from)
	small := algebra.IntegerRank(from) >= 0 && from != hugeint.name
	switch {
	case from == to.name:
		return value{v.sql, to}
	case small && algebra.IntegerRank(to.name) > algebra.IntegerRank(from),
		digits > 0 && algebra.IsDecimal(to.name) && toScale >= scale && toDigits-toScale >= digits-scale,
		// A client's fragment is bound a second time, which may widen the arithmetic inside the cast that states its type.
		strict && algebra.IsDecimal(to.name) && toScale == scale && e.Kind == algebra.KindCast && d.decimalArithmetic(e.Args[0]).ok(),
		to == double && (small || v.typ.float() || digits > 0 && digits <= exactDigits),
		to == varchar && (small || from == "UUID"),
		from == date.name && to == timestamp, from == timestamp.name && to == date:
		return v.as(to)
	}
	return value{}
}

// decimalArithmetic gives the result in a type that holds it whole, if there is one.
func (d *dialect) decimalArithmetic(e *algebra.Expr) value {
	if e.Kind != algebra.KindCall || len(e.Args) != 2 || !slices.Contains([]string{"+", "-", "*"}, e.Name) {
		return value{}
	}
	args := d.exprs(e.Args)
	if args == nil || !algebra.IsDecimal(args[0].typ.name) || !algebra.IsDecimal(args[1].typ.name) {
		return value{}
	}
	p, s := algebra.Digits(args[0].typ.name)
	q, t := algebra.Digits(args[1].typ.name)
	precision, scale := p+q, s+t
	if e.Name != "*" {
		precision, scale = max(p-s, q-t)+max(s, t)+1, max(s, t)
	}
	if precision > 38 {
		return value{}
	}
	return typed(decimal(precision, scale), "(%s %s %s)", args[0], e.Name, args[1])
}

// constant returns the value of a constant of Go type T.
func constant[T any](d *dialect, e *algebra.Expr) (v T, ok bool) {
	c, _ := d.Constant(e)
	v, ok = c.Value.(T)
	return v, ok
}

// within reports whether e is a constant number from low up to what every integer argument in Trino can be.
func (d *dialect) within(e *algebra.Expr, low float64) bool {
	c, _ := d.Constant(e)
	v, err := strconv.ParseFloat(fmt.Sprint(c.Value), 64)
	return err == nil && v >= low && v < 1<<30
}

var (
	dateParts = []string{"year", "quarter", "month", "day"}
	timeParts = slices.Concat(dateParts, []string{"hour", "minute", "second"})
)

func (d *dialect) call(e *algebra.Expr, args []value) value {
	first, last, same := args[0], args[len(args)-1], common(args...)
	whole := same != nil && algebra.IntegerRank(same.name) >= 0 && same != hugeint
	number := whole || same == double
	text := same != nil && same.name == varchar.name && !d.Collated
	switch name, n := e.Name, len(args); {
	case n == 2 && number && (name == "+" || name == "-" || name == "*"):
		return typed(same, "(%s %s %s)", first, name, last)
	case n == 1 && (number || algebra.IsDecimal(first.typ.name)) && name == "-":
		return typed(same, "(- %s)", first)
	case n == 1 && (number || algebra.IsDecimal(first.typ.name)) && name == "abs":
		return typed(same, "abs(%s)", first)
	// What a division by zero gives depends on DuckDB's settings.
	case n == 2 && (whole && (name == "//" || name == "%") || same == double && name == "/") && d.within(e.Args[1], 1e-300):
		return typed(same, "(%s %s %s)", first, name[:1], last)
	case n == 2 && text && (name == "~~" || name == "!~~"):
		if _, ok := constant[string](d, e.Args[1]); ok {
			return typed(boolean, "(%s %sLIKE %s)", first, strings.Repeat("NOT ", len(name)-2), last)
		}
	case n == 2 && text && (name == "prefix" || name == "starts_with"):
		return typed(boolean, "starts_with(%s, %s)", first, last)
	case n == 2 && text && name == "contains":
		return typed(boolean, "(strpos(%s, %s) > 0)", first, last)
	case n == 2 && text && name == "||":
		return typed(varchar, "(%s || %s)", first, last)
	case n == 1 && text && (name == "length" || name == "len"):
		return typed(bigint, "length(%s)", first)
	case n > 1 && n <= 3 && first.typ.name == varchar.name && (name == "substring" || name == "substr") && d.within(e.Args[1], 1) && d.within(e.Args[n-1], 1):
		return typed(varchar, "substring(%s)", join(args, ", "))
	case n == 1 && (same == date && slices.Contains(dateParts, name) || same == timestamp && slices.Contains(timeParts, name)):
		return typed(bigint, "%s(%s)", name, first)
	case n == 2 && name == "date_trunc" && (last.typ == date || last.typ == timestamp):
		if unit, _ := constant[string](d, e.Args[0]); slices.Contains(timeParts, unit) {
			return typed(timestamp, "date_trunc('%s', %s)", unit, last.as(timestamp))
		}
	}
	return value{}
}

// aggregate translates a call with or without DISTINCT and FILTER. Each function on the list ignores NULLs.
func (d *dialect) aggregate(e *algebra.Expr) value {
	operands, filter := e.Args, value{}
	if n := len(e.Args); n > 0 && strings.HasSuffix(e.Text[n-1], "FILTER (WHERE ") {
		if operands, filter = e.Args[:n-1], d.expr(e.Args[n-1]); filter.typ != boolean {
			return value{}
		}
	}
	var arg value
	switch {
	case e.Name == "count_star" && filter.ok():
		return typed(bigint, "count_if(%s)", filter)
	case e.Name == "count_star":
		return typed(bigint, "count(*)")
	case len(operands) == 1 && e.Own&algebra.Ordered == 0:
		arg = d.expr(operands[0])
	}
	if !arg.ok() {
		return value{}
	}
	if filter.ok() {
		arg = typed(arg.typ, "IF(%s, %s)", filter, arg)
	}
	t, distinct := arg.typ, ""
	if e.Own&algebra.Distinct != 0 {
		if distinct = "DISTINCT "; !d.comparable(t) || !t.groups() {
			return value{}
		}
	}
	switch _, scale := algebra.Digits(t.name); {
	case e.Name == "count":
		return typed(bigint, "count(%s%s)", distinct, arg)
	case e.Name == "sum" && algebra.IntegerRank(t.name) >= 0: // Trino's sum of integers has only 64 bits.
		return typed(hugeint, "sum(%s%s)", distinct, arg.as(hugeint))
	case e.Name == "sum" && algebra.IsDecimal(t.name):
		return typed(decimal(38, scale), "sum(%s%s)", distinct, arg)
	case (e.Name == "sum" || e.Name == "avg") && t == double, (e.Name == "bool_and" || e.Name == "bool_or") && t == boolean,
		(e.Name == "min" || e.Name == "max") && d.comparable(t) && !t.float():
		return typed(t, "%s(%s)", e.Name, arg)
	case e.Name == "min" && t.float():
		return typed(t, "coalesce(min(IF(NOT is_nan(%s), %[1]s)), max(%[1]s))", arg)
	case e.Name == "max" && t.float():
		return typed(t, "IF(bool_or(is_nan(%s)), nan(), max(%[1]s))", arg)
	}
	return value{}
}
