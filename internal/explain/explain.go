// Package explain prints how a statement runs, as text, JSON or a Mermaid diagram.
package explain

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// A Report describes one statement. Its JSON form is what EXPLAIN (FORMAT JSON) gives.
type Report struct {
	Route  string `json:"route"`
	Reason string `json:"reason,omitempty"`
	Links  []Link `json:"links"`
	Plans  []Plan `json:"plans,omitempty"`
	// Statements are those that the planner did not make, such as a query sent as it was written.
	Statements []Fragment `json:"statements,omitempty"`
	Total      *Total     `json:"total,omitempty"`
}

// A Link is what has been measured of the way to a site.
type Link struct {
	Site        string  `json:"site"`
	RoundTripMS float64 `json:"round_trip_ms"`
	Up          float64 `json:"up_bytes_per_second"`
	Down        float64 `json:"down_bytes_per_second"`
}

// A Plan is one planned query.
type Plan struct {
	Placement   string     `json:"placement"`
	EstimatedMS float64    `json:"estimated_ms"`
	Replanned   bool       `json:"replanned,omitempty"`
	Root        *Operator  `json:"root"`
	Fragments   []Fragment `json:"fragments"`
}

// An Operator is a node of a plan's tree.
type Operator struct {
	Label string `json:"label"`
	// Site is where its rows end up. From is set only for a transfer.
	Site     string  `json:"site"`
	From     string  `json:"from,omitempty"`
	Fragment int     `json:"fragment,omitempty"` // that a transfer carries the rows of
	Why      string  `json:"why,omitempty"`
	Rows     float64 `json:"estimated_rows"`
	Bytes    float64 `json:"estimated_bytes,omitempty"`
	Actual   *Actual `json:"actual,omitempty"`

	Inputs []*Operator `json:"inputs,omitempty"`
}

// A Fragment is SQL that one DuckDB runs.
type Fragment struct {
	Site string `json:"site"`
	// ReadOn and Input say where, and as which hybridduck_input, later fragments read its rows.
	ReadOn string  `json:"read_on,omitempty"`
	Input  int     `json:"input,omitempty"`
	SQL    string  `json:"sql"`
	Actual *Actual `json:"actual,omitempty"`
}

// An Actual is what running a fragment showed.
type Actual struct {
	Rows   int64   `json:"rows"`
	Bytes  int64   `json:"bytes"`
	MS     float64 `json:"ms"`
	Cached bool    `json:"cached,omitempty"`
}

// A Total sums up a statement that has run.
type Total struct {
	MS         float64 `json:"ms"`
	PlanningMS float64 `json:"planning_ms"`
	RoundTrips int     `json:"round_trips"`
	Sent       int64   `json:"bytes_sent"`
	Received   int64   `json:"bytes_received"`
}

func size[T int64 | float64](bytes T) string {
	return humanize.Bytes(uint64(min(float64(bytes), 1e18)))
}

func count[T int64 | float64](rows T) string {
	return humanize.Comma(int64(min(float64(rows), 1e18)+0.5)) + " rows"
}

func (a *Actual) String() string {
	if a.Cached {
		return count(a.Rows) + ", from the cache"
	}
	return count(a.Rows) + ", " + size(a.Bytes)
}

func (o *Operator) figures() string {
	text := "~" + count(o.Rows)
	if o.From != "" {
		text += ", " + size(o.Bytes)
	}
	if o.Actual != nil {
		text += "; actual " + o.Actual.String()
	}
	return text
}

// Text prints the report for people.
func (r Report) Text() string {
	var out strings.Builder
	fmt.Fprint(&out, "Route: ", r.Route)
	if r.Reason != "" {
		fmt.Fprintf(&out, " (%s)", r.Reason)
	}
	out.WriteString("\n")
	for _, l := range r.Links {
		fmt.Fprintf(&out, "Link to %s: %.1f ms round trip, %s/s up, %s/s down\n", l.Site, l.RoundTripMS, size(l.Up), size(l.Down))
	}
	for _, p := range r.Plans {
		fmt.Fprintf(&out, "Placement: %s, estimated at %.1f ms", p.Placement, p.EstimatedMS)
		if p.Replanned {
			out.WriteString(", planned again because an upload was larger than estimated")
		}
		out.WriteString("\n\n" + p.Text(true))
	}
	for _, f := range r.Statements {
		f.print(&out, "On "+f.Site)
	}
	if t := r.Total; t != nil {
		fmt.Fprintf(&out, "\nTotal %.1f ms, of which planning %.1f ms. Round trips: %d. Sent %s, received %s.\n",
			t.MS, t.PlanningMS, t.RoundTrips, size(t.Sent), size(t.Received))
	}
	return out.String()
}

// Text prints the tree, then the SQL of each fragment. Without figures the text changes only with the plan's shape.
func (p Plan) Text(figures bool) string {
	var out strings.Builder
	p.Root.print(&out, figures, "", "")
	for i, f := range p.Fragments {
		title := fmt.Sprintf("Fragment %d on %s", i+1, f.Site)
		if f.ReadOn != "" {
			title += fmt.Sprintf(", read on %s as input %d", f.ReadOn, f.Input)
		}
		f.print(&out, title)
	}
	return out.String()
}

func (f Fragment) print(out *strings.Builder, title string) {
	if f.Actual != nil {
		title += fmt.Sprintf(" (%.1f ms; %s)", f.Actual.MS, f.Actual)
	}
	fmt.Fprintf(out, "\n%s:\n  %s\n", title, f.SQL)
}

func (o *Operator) print(out *strings.Builder, figures bool, first, rest string) {
	line := o.Label
	if o.Why != "" {
		line += " [" + o.Why + "]"
	}
	if o.From == "" {
		line += " @" + o.Site
	} else {
		line = fmt.Sprintf("TRANSFER %s → %s (%s), fragment %d", o.From, o.Site, line, o.Fragment)
	}
	if figures {
		line += "  " + o.figures()
	}
	out.WriteString(first + line + "\n")
	for i, in := range o.Inputs {
		if i < len(o.Inputs)-1 {
			in.print(out, figures, rest+"├─ ", rest+"│  ")
		} else {
			in.print(out, figures, rest+"└─ ", rest+"   ")
		}
	}
}
