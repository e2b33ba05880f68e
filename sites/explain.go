package sites

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// An Actual is what running a fragment showed.
type Actual struct {
	Rows, Bytes int64
	Time        time.Duration
}

// A Report says how to print a plan.
type Report struct {
	SiteName func(algebra.Site) string
	// Actuals holds the fragments that have run.
	Actuals map[*Fragment]Actual
	// HideEstimates leaves out the figures, so that the text changes only with the plan's shape.
	HideEstimates bool
}

// Explain prints the operator tree, followed by the SQL of each fragment.
func (p *Plan) Explain(r Report) string {
	e := &explainer{Plan: p, Report: r, seen: map[*algebra.Shared]int{}}
	e.node(p.Query.Root, "", "")
	for i, f := range p.Fragments {
		fmt.Fprintf(&e.out, "\nFragment %d on %s", i+1, r.SiteName(f.Site))
		if i < len(p.Fragments)-1 {
			fmt.Fprintf(&e.out, ", read on %s as input %d", r.SiteName(f.To), f.Input)
		}
		if a, ok := r.Actuals[f]; ok {
			fmt.Fprintf(&e.out, " (%v)", a.Time.Round(10*time.Microsecond))
		}
		fmt.Fprintf(&e.out, ":\n  %s\n", f.SQL)
	}
	return e.out.String()
}

type explainer struct {
	*Plan
	Report
	out  strings.Builder
	seen map[*algebra.Shared]int
}

func (e *explainer) node(n *algebra.Node, first, rest string) {
	label, inputs := e.label(n), n.In
	if n.Op == algebra.OpShared {
		if len(e.readers[n.Shared]) == 1 {
			e.node(n.Shared.Body, first, rest)
			return
		}
		if e.seen[n.Shared] == 0 {
			e.seen[n.Shared], inputs = len(e.seen)+1, []*algebra.Node{n.Shared.Body}
		}
		label = fmt.Sprint("Shared result ", e.seen[n.Shared])
	}
	if n.Why != "" {
		label += " [" + n.Why + "]"
	}
	if n.Op != algebra.OpTransfer {
		label += " @" + e.SiteName(n.Site)
	}
	e.out.WriteString(first + label + e.figures(n) + "\n")
	for i, in := range inputs {
		if i < len(inputs)-1 {
			e.node(in, rest+"├─ ", rest+"│  ")
		} else {
			e.node(in, rest+"└─ ", rest+"   ")
		}
	}
}

func (e *explainer) figures(n *algebra.Node) string {
	if e.HideEstimates {
		return ""
	}
	text := "  ~" + humanize.Comma(int64(min(n.Rows, 1e18)+0.5)) + " rows"
	if n.Op == algebra.OpTransfer {
		text += ", " + humanize.Bytes(uint64(n.Bytes))
		if a, ok := e.Actuals[e.fragmentOf[n]]; ok {
			text += "; actual " + humanize.Comma(a.Rows) + " rows, " + humanize.Bytes(uint64(a.Bytes))
		}
	}
	return text
}

var operatorNames = map[algebra.Op]string{
	algebra.OpValues: "Values", algebra.OpWorking: "Previous step", algebra.OpFence: "Fence", algebra.OpProject: "Compute",
	algebra.OpWindow: "Window", algebra.OpUnnest: "Unnest", algebra.OpLateral: "Lateral", algebra.OpDistinct: "Distinct on",
}

var joinNames = map[algebra.JoinKind]string{algebra.Mark: "MARK JOIN", algebra.Single: "SINGLE JOIN"}

func (e *explainer) label(n *algebra.Node) string {
	switch n.Op {
	case algebra.OpTransfer:
		return fmt.Sprintf("TRANSFER %s → %s (%s), fragment %d", e.SiteName(n.In[0].Site), e.SiteName(n.Site),
			e.list(algebra.Refs(n.Cols), ", "), slices.Index(e.Fragments, e.fragmentOf[n])+1)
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
