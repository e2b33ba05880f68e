package explain

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// siteColors fills the client's operators with the first, and each site's with the next.
var siteColors = []string{"#fff3c4", "#cfe8ff", "#d9f2d0", "#f5d5e8", "#e3dcfb"}

// Mermaid draws the report as a flowchart, with a colour for each site and the size of each transfer on its arrow.
func (r Report) Mermaid() string {
	d := &diagram{sites: []string{"client"}}
	d.out.WriteString("flowchart BT\n")
	for _, p := range r.Plans {
		if id, arrow := d.operator(p.Root); p.Root.From != "" {
			fmt.Fprintf(&d.out, "  %s %s %s\n", id, arrow, d.box("Result", p.Root.Site))
		}
	}
	for _, f := range r.Statements {
		d.box(f.SQL, f.Site)
	}
	for i := range d.sites {
		fmt.Fprintf(&d.out, "  classDef site%d fill:%s,stroke:#555,color:#111\n", i, siteColors[i%len(siteColors)])
	}
	return d.out.String()
}

type diagram struct {
	out   strings.Builder
	sites []string
	boxes int
}

func (d *diagram) box(label, site string) (id string) {
	if !slices.Contains(d.sites, site) {
		d.sites = append(d.sites, site)
	}
	d.boxes++
	id = fmt.Sprint("n", d.boxes)
	fmt.Fprintf(&d.out, "  %s[\"%s<br>%s\"]:::site%d\n", id, escape(label), escape("@"+site), slices.Index(d.sites, site))
	return id
}

// operator draws o, and returns the box and the kind of arrow by which its rows leave.
func (d *diagram) operator(o *Operator) (id, arrow string) {
	if o.From != "" {
		if id, arrow = d.operator(o.Inputs[0]); o.Inputs[0].From != "" {
			relay := d.box("Relay", o.From)
			fmt.Fprintf(&d.out, "  %s %s %s\n", id, arrow, relay)
			id = relay
		}
		return id, `==>|"` + escape(o.figures()) + `"|`
	}
	id = d.box(o.Label, o.Site)
	for _, in := range o.Inputs {
		from, arrow := d.operator(in)
		fmt.Fprintf(&d.out, "  %s %s %s\n", from, arrow, id)
	}
	return id, "-->"
}

// escape spells as entity codes whatever Mermaid might take for its own syntax or for HTML.
func escape(text string) string {
	var b strings.Builder
	for _, c := range text {
		if unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune(" ,._=()'", c) {
			b.WriteRune(c)
		} else {
			fmt.Fprintf(&b, "#%d;", c)
		}
	}
	return b.String()
}
