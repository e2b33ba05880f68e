package sites

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/explain"
)

// Explain describes the plan, with the actuals of those of its fragments that have run.
func (p *Plan) Explain(siteName func(algebra.Site) string, actuals map[*Fragment]*explain.Actual) explain.Plan {
	e := &explainer{Plan: p, siteName: siteName, actuals: actuals, seen: map[*algebra.Shared]int{}}
	out := explain.Plan{EstimatedMS: p.Seconds * 1e3, Root: e.operator(p.Query.Root)}
	for _, f := range p.Fragments {
		fragment := explain.Fragment{Site: siteName(f.Site), SQL: f.SQL, Actual: actuals[f]}
		if f != p.Result() {
			fragment.ReadOn, fragment.Input = siteName(f.To), f.Input
		}
		out.Fragments = append(out.Fragments, fragment)
	}
	return out
}

type explainer struct {
	*Plan
	siteName func(algebra.Site) string
	actuals  map[*Fragment]*explain.Actual
	seen     map[*algebra.Shared]int
}

func (e *explainer) operator(n *algebra.Node) *explain.Operator {
	o, inputs := &explain.Operator{Label: e.label(n), Site: e.siteName(n.Site), Why: n.Why, Rows: n.Rows}, n.In
	switch n.Op {
	case algebra.OpTransfer:
		f := e.fragmentOf[n]
		o.From, o.Bytes, o.Fragment, o.Actual = e.siteName(n.In[0].Site), n.Bytes, slices.Index(e.Fragments, f)+1, e.actuals[f]
	case algebra.OpShared:
		if len(e.readers[n.Shared]) == 1 {
			return e.operator(n.Shared.Body)
		}
		if e.seen[n.Shared] == 0 {
			e.seen[n.Shared], inputs = len(e.seen)+1, []*algebra.Node{n.Shared.Body}
		}
		o.Label = fmt.Sprint("Shared result ", e.seen[n.Shared])
	}
	for _, in := range inputs {
		o.Inputs = append(o.Inputs, e.operator(in))
	}
	return o
}

var operatorNames = map[algebra.Op]string{
	algebra.OpValues: "Values", algebra.OpWorking: "Previous step", algebra.OpFence: "Fence", algebra.OpProject: "Compute",
	algebra.OpWindow: "Window", algebra.OpUnnest: "Unnest", algebra.OpLateral: "Lateral", algebra.OpDistinct: "Distinct on",
}

var joinNames = map[algebra.JoinKind]string{algebra.Mark: "MARK JOIN", algebra.Single: "SINGLE JOIN"}

func (e *explainer) label(n *algebra.Node) string {
	switch n.Op {
	case algebra.OpTransfer:
		return e.list(algebra.Refs(n.Cols), ", ")
	case algebra.OpScan:
		return "Scan " + n.Source.Label
	case algebra.OpFilter:
		return "Filter " + e.list(n.Conds, " AND ")
	case algebra.OpJoin:
		name, ok := joinNames[n.Join]
		if !ok {
			name = string(n.Join)
		}
		return strings.TrimSpace(name[:1] + strings.ToLower(name[1:]) + " " + e.list(n.Conds, " AND "))
	case algebra.OpAggregate:
		if len(n.Aggregates()) == 0 {
			return "Distinct " + e.list(n.Groups(), ", ")
		}
		return strings.TrimSuffix("Aggregate "+e.list(n.Aggregates(), ", ")+" by "+e.list(n.Groups(), ", "), " by ")
	case algebra.OpSort:
		return "Sort " + e.list(n.Expressions(), ", ")
	case algebra.OpLimit, algebra.OpSample, algebra.OpSetOp:
		return plain.ReplaceAllString(n.Clause, "$1")
	case algebra.OpRecursive:
		return "Recursive " + n.Clause
	}
	return strings.TrimSpace(operatorNames[n.Op] + " " + e.list(n.Exprs, ", "))
}

var plain = regexp.MustCompile(`CAST\((\d+) AS \w+\)`)

// list prints expressions for people: with the columns' names, without casts, and cut short.
func (e *explainer) list(exprs []*algebra.Expr, sep string) string {
	const limit = 90
	var texts []string
	for _, expr := range exprs {
		text := simplified(expr).SQL(func(c algebra.Col) string {
			if name := e.Query.Column(c).Name; name != "" {
				return name
			}
			return fmt.Sprint("#", c)
		})
		if expr.Kind == algebra.KindCompare {
			text = text[1 : len(text)-1]
		}
		texts = append(texts, text)
	}
	text := []rune(strings.Join(strings.Fields(strings.Join(texts, sep)), " "))
	if len(text) > limit {
		return string(text[:limit]) + "…"
	}
	return string(text)
}

func simplified(expr *algebra.Expr) *algebra.Expr {
	return expr.Replace(func(e *algebra.Expr) *algebra.Expr {
		if e.Kind == algebra.KindCast || e.Kind == algebra.KindCollate {
			return simplified(e.Args[0])
		}
		if e.Kind == algebra.KindOther && e.Name == "hash" {
			return simplified(algebra.Call(algebra.KindCall, e.Name, e.Args...))
		}
		call, ok := "", len(e.Text) > 0
		if ok {
			call, ok = strings.CutPrefix(e.Text[0], algebra.Builtin+algebra.Identifier(e.Name))
		}
		if !ok {
			return nil
		}
		out := algebra.Expr{Text: slices.Concat([]string{e.Name + call}, e.Text[1:])}
		for _, a := range e.Args {
			out.Args = append(out.Args, simplified(a))
		}
		if len(e.Args) == 2 && strings.Trim(e.Name, "+-*/%|~!") == "" {
			out.Text = []string{"(", " " + e.Name + " ", ")"}
		}
		return &out
	})
}
