package conn

import (
	"database/sql/driver"
	"strings"
)

// explain shows how a statement that touches a site runs.
func (r *run) explain(text string, args []driver.NamedValue, analyze bool) (result, error) {
	if err := r.rehearse(text, args, analyze); err != nil {
		return result{}, err
	}
	lines := []string{strings.TrimSpace(r.stats.Route.String() + " " + r.stats.Reason)}
	for _, st := range r.steps {
		lines = append(lines, st.site.String()+": "+st.SQL)
	}
	return r.textRows([]string{"explain_key", "explain_value"}, [][]string{{"hybrid_plan", strings.Join(lines, "\n")}})
}
