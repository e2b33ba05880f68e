package conn

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/sites"
)

// explain shows how a statement that touches a site runs, in the two columns of DuckDB's own EXPLAIN.
func (r *run) explain(text string, args []driver.NamedValue, analyze bool, format string) (result, error) {
	start := time.Now()
	if err := r.rehearse(text, args, analyze); err != nil {
		return result{}, err
	}
	took := time.Since(start)

	var out strings.Builder
	fmt.Fprint(&out, "Route: ", r.stats.Route)
	if r.stats.Reason != "" {
		fmt.Fprintf(&out, " (%s)", r.stats.Reason)
	}
	out.WriteString("\n")
	planned := map[string]bool{}
	for _, e := range r.planner.executions {
		e.explain(&out)
		for _, f := range e.plan.Fragments {
			planned[f.SQL] = true
		}
	}
	for _, st := range r.steps {
		if st.SQL == "" || planned[st.SQL] {
			continue
		}
		fmt.Fprint(&out, "\nOn ", r.siteName(siteID(st.site)))
		if st.Step != nil {
			if stats, err := st.Wait(r.ctx); err == nil {
				fmt.Fprintf(&out, " (%s rows, %s)", humanize.Comma(max(stats.Rows, stats.Changed)), humanize.Bytes(uint64(stats.Received)))
			}
		}
		fmt.Fprintf(&out, ":\n  %s\n", st.SQL)
	}
	key := "hybrid_plan"
	if analyze {
		key = "analyzed_hybrid_plan"
		r.countBytes()
		fmt.Fprintf(&out, "\nTotal %v, of which planning %v. Round trips: %d. Sent %s, received %s.\n", took.Round(100*time.Microsecond),
			r.stats.PlanTime.Round(100*time.Microsecond), r.stats.RoundTrips, humanize.Bytes(uint64(r.stats.BytesSent)), humanize.Bytes(uint64(r.stats.BytesReceived)))
	}
	return r.textRows([]string{"explain_key", "explain_value"}, [][]string{{key, out.String()}})
}

func (r *run) siteName(id algebra.Site) string {
	if id == algebra.Client {
		return "client"
	}
	return r.siteByID(id).String()
}

func (e *execution) explain(out *strings.Builder) {
	fmt.Fprint(out, "Placement: ", e.options.Placement)
	if !e.options.FixedOrder {
		fmt.Fprintf(out, ", estimated at %.1f ms", e.plan.Seconds*1e3)
	}
	if e.replans > 0 {
		out.WriteString(", planned again because an upload was larger than estimated")
	}
	out.WriteString("\n")
	for _, s := range e.run.pool.sites {
		link := s.client.Link()
		fmt.Fprintf(out, "Link to %s: %v round trip, %s/s up, %s/s down\n", s, link.RTT.Round(100*time.Microsecond),
			humanize.Bytes(uint64(link.Up)), humanize.Bytes(uint64(link.Down)))
	}
	out.WriteString("\n" + e.plan.Explain(sites.Report{SiteName: e.run.siteName, Actuals: e.actuals()}))
}

// actuals waits for the fragments that were started, and reports those that ran to their end.
func (e *execution) actuals() map[*sites.Fragment]sites.Actual {
	actuals := map[*sites.Fragment]sites.Actual{}
	for f, started := range e.started {
		a := sites.Actual{Time: started.took}
		if started.step != nil {
			stats, err := started.step.Wait(e.run.ctx)
			if err != nil {
				continue
			}
			a.Rows, a.Bytes = stats.Rows, stats.Received
			if f.Site == algebra.Client {
				a.Bytes = stats.Sent
			} else {
				a.Time = stats.SiteTime
			}
		}
		if started.rows != nil {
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
