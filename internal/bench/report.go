package bench

import (
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// overFloor returns each query's time as a multiple of its floor.
func (r *Result) overFloor(s Series) []float64 { return ratios(s.Seconds, r.Floor) }

func ratios(a, b []float64) []float64 {
	out := make([]float64, len(a))
	for i := range a {
		out[i] = a[i] / b[i]
	}
	return out
}

func geometricMean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(values)))
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// Print writes the time of each query in milliseconds, then each method's summary.
func (r *Result) Print(out io.Writer) error {
	fmt.Fprintf(out, "%s at scale %g, with %s on the site, over %v, %g Mbit/s down and %g up\n\n",
		r.Workload.Name, r.Scale, r.Layout, r.Link.RTT, r.Link.Down/1e6, r.Link.Up/1e6)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	row := func(label, floor string, cell func(Series) string) {
		fmt.Fprintf(table, "%s\t%s\t", label, floor)
		for _, s := range r.Series {
			fmt.Fprint(table, cell(s), "\t")
		}
		fmt.Fprintln(table)
	}
	row("ms", "floor", func(s Series) string { return s.Name })
	for i, n := range r.Numbers {
		row(fmt.Sprint("q", n), fmt.Sprintf("%.0f", r.Floor[i]*1e3), func(s Series) string { return fmt.Sprintf("%.0f", s.Seconds[i]*1e3) })
	}
	last := r.Series[len(r.Series)-1]
	row("time / floor", "1.00", func(s Series) string { return fmt.Sprintf("%.2f", geometricMean(r.overFloor(s))) })
	row("worst", "", func(s Series) string { return fmt.Sprintf("%.1f", slices.Max(r.overFloor(s))) })
	row("time / "+last.Name, "", func(s Series) string { return fmt.Sprintf("%.2f", geometricMean(ratios(s.Seconds, last.Seconds))) })
	row("least", "", func(s Series) string { return fmt.Sprintf("%.2f", slices.Min(ratios(s.Seconds, last.Seconds))) })
	row("MB moved", "", func(s Series) string { return fmt.Sprintf("%.1f", float64(s.Bytes)/1e6) })
	if err := table.Flush(); err != nil {
		return err
	}
	if len(last.Errors) > 0 {
		fmt.Fprintf(out, "\n%s plans in a median of %.1f ms. Its %d transfers' row estimates miss by %.2fx (median) and %.1fx (95th percentile); DuckDB's by %.2fx and %.1fx.\n",
			last.Name, quantile(last.Planning, 0.5)*1e3, len(last.Errors), quantile(last.Errors, 0.5), quantile(last.Errors, 0.95),
			quantile(last.DuckDBErrors, 0.5), quantile(last.DuckDBErrors, 0.95))
	}
	_, err := fmt.Fprintln(out)
	return err
}

// Chart draws each method's time as a multiple of the floor, as SVG.
func Chart(results []*Result) string {
	const width, left, right, rowHeight, gap = 720, 110, 60, 22, 38
	longest := 1.0
	for _, r := range results {
		for _, s := range r.Series {
			longest = max(longest, geometricMean(r.overFloor(s)))
		}
	}
	unit := (width - left - right) / longest
	var body strings.Builder
	y := 14
	for _, r := range results {
		y += gap
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s, scale %g, %s on the site</text>`+"\n", y-8, r.Workload.Name, r.Scale, html.EscapeString(r.Layout))
		top := y
		for i, s := range r.Series {
			times, color := geometricMean(r.overFloor(s)), "#9aa5b1"
			if i == len(r.Series)-1 {
				color = "#e8a800"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%[2]d">%.2[10]fx</text>`+"\n",
				left-8, y+14, s.Name, left, y, times*unit, rowHeight-4, color, left+times*unit+6, times)
			y += rowHeight
		}
		fmt.Fprintf(&body, `<path d="M%.1f %dV%d" stroke="#1f2933" stroke-dasharray="3"/>`+"\n", left+unit, top-2, y-2)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2933">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="20">Time as a multiple of the floor (dashed): one DuckDB holding every table, plus one round trip. Shorter is better.</text>
%s</svg>
`, width, y+12, body.String())
}
