package conn

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"time"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/explain"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

var explainFormats = map[string]func(explain.Report) (string, error){
	"":        func(r explain.Report) (string, error) { return r.Text(), nil },
	"text":    func(r explain.Report) (string, error) { return r.Text(), nil },
	"mermaid": func(r explain.Report) (string, error) { return r.Mermaid(), nil },
	"json": func(r explain.Report) (string, error) {
		text, err := json.MarshalIndent(r, "", "  ")
		return string(text), err
	},
}

// explain shows how a statement that touches a site runs, in the two columns of DuckDB's own EXPLAIN.
func (r *run) explain(text string, args []driver.NamedValue, analyze bool, format string) (result, error) {
	render, ok := explainFormats[format]
	if !ok {
		return result{}, harmless{duck.NewError("Not implemented Error: a hybrid plan has the formats TEXT, JSON and MERMAID, not " + duck.QuoteName(format))}
	}
	start := time.Now()
	if err := r.rehearse(text, args, analyze); err != nil {
		return result{}, err
	}
	report, key := r.report(), "hybrid_plan"
	if analyze {
		r.countBytes()
		key, report.Total = "analyzed_hybrid_plan", &explain.Total{MS: milliseconds(time.Since(start)), PlanningMS: milliseconds(r.stats.PlanTime),
			RoundTrips: r.stats.RoundTrips, Sent: r.stats.BytesSent, Received: r.stats.BytesReceived}
	}
	value, err := render(report)
	if err != nil {
		return result{}, err
	}
	return r.textRows([]string{"explain_key", "explain_value"}, [][]string{{key, value}})
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e3 }

func (r *run) report() explain.Report {
	report := explain.Report{Route: r.stats.Route.String(), Reason: r.stats.Reason}
	for _, s := range r.pool.sites {
		link := s.client.Link()
		report.Links = append(report.Links, explain.Link{Site: s.String(), RoundTripMS: milliseconds(link.RTT), Up: link.Up, Down: link.Down})
	}
	planned := map[string]bool{}
	for _, e := range r.planner.executions {
		plan := e.plan.Explain(r.siteName, e.actuals())
		plan.Placement, plan.Replanned = e.options.Placement.String(), e.replans > 0
		report.Plans = append(report.Plans, plan)
		for _, f := range e.plan.Fragments {
			planned[f.SQL] = true
		}
	}
	for _, st := range r.steps {
		if st.SQL != "" && !planned[st.SQL] {
			report.Statements = append(report.Statements, explain.Fragment{Site: r.siteName(siteID(st.site)), SQL: st.SQL, Actual: r.actual(st.Step)})
		}
	}
	return report
}

func (r *run) siteName(id algebra.Site) string {
	if id == algebra.Client {
		return "client"
	}
	return r.siteByID(id).String()
}

// actual waits for a step, and returns nil if there is none or it did not run to its end.
func (r *run) actual(step *remote.Step) *explain.Actual {
	if step == nil {
		return nil
	}
	stats, err := step.Wait(r.ctx)
	if err != nil {
		return nil
	}
	return &explain.Actual{Rows: max(stats.Rows, stats.Changed), Bytes: stats.Received, MS: milliseconds(stats.SiteTime), Cached: stats.Unchanged}
}

func (e *execution) actuals() map[*sites.Fragment]*explain.Actual {
	actuals := map[*sites.Fragment]*explain.Actual{}
	for f, started := range e.started {
		a := e.run.actual(started.step)
		if f.Site == algebra.Client {
			upload := a
			a = &explain.Actual{MS: milliseconds(started.took)}
			if upload != nil {
				stats, _ := started.step.Wait(e.run.ctx) // It has succeeded.
				a.Bytes, a.Cached = stats.Sent, upload.Cached
			}
		}
		if a != nil && started.rows != nil {
			a.Rows, _ = started.rows.Len()
		}
		actuals[f] = a
	}
	return actuals
}

// A Transfer is a relation that a planned statement moved.
type Transfer struct {
	Estimate, Rows float64
	// SQL gives the query that would make these rows in one DuckDB that held every table.
	SQL func() string
}

type transfersKey struct{}

// WithTransfers makes planned statements append their transfers to list, for benchmarks to judge the estimates by.
func WithTransfers(ctx context.Context, list *[]Transfer) context.Context {
	return context.WithValue(ctx, transfersKey{}, list)
}

func (e *execution) reportTransfers() {
	list, ok := e.run.ctx.Value(transfersKey{}).(*[]Transfer)
	if !ok {
		return
	}
	for f, started := range e.started {
		if f.To != f.Site {
			rows, _ := started.rows.Len()
			*list = append(*list, Transfer{f.Rows, float64(rows), func() string { return e.plan.Uncut(f) }})
		}
	}
}
