package shell

import (
	"slices"
	"strings"

	"charm.land/bubbles/v2/textarea"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/hybridduck/hybridduck/internal/console"
)

// The styles use the terminal's own colours, so they suit light and dark ones.
var (
	plain   = lipgloss.NewStyle()
	faint   = plain.Faint(true)
	bold    = plain.Bold(true)
	accent  = bold.Foreground(lipgloss.Cyan)
	warning = bold.Foreground(lipgloss.Yellow)
	failure = plain.Foreground(lipgloss.Red)
)

func editorStyles() textarea.Styles {
	state := textarea.StyleState{LineNumber: faint, CursorLineNumber: accent, Placeholder: faint, Selection: plain.Reverse(true)}
	return textarea.Styles{Focused: state, Blurred: state, Cursor: textarea.CursorStyle{Shape: tea.CursorBar}}
}

// A pane shows a result under a header that stays in place. Its text is safe for a terminal.
type pane struct {
	label, summary string
	inexact        bool
	stale          bool // it is not the result of the query under the cursor
	header, body   []string

	top, left     int
	width, height int
}

func (p *pane) bodyHeight() int { return max(p.height-len(p.header), 1) }

// scroll reports whether the key is one that scrolls.
func (p *pane) scroll(key string) bool {
	const columns = 8
	step, ok := map[string]struct{ down, right int }{
		"up": {-1, 0}, "down": {1, 0}, "pgup": {-p.bodyHeight(), 0}, "pgdown": {p.bodyHeight(), 0},
		"home": {-len(p.body), -p.left}, "end": {len(p.body), 0}, "left": {0, -columns}, "right": {0, columns},
	}[key]
	p.top = max(min(p.top+step.down, len(p.body)-p.bodyHeight()), 0)
	widest := 0
	for _, line := range p.visible() {
		widest = max(widest, ansi.StringWidth(line))
	}
	p.left = max(min(p.left+step.right, widest-p.width), 0)
	return ok
}

func (p *pane) visible() []string {
	return slices.Concat(p.header, p.body[p.top:min(p.top+p.bodyHeight(), len(p.body))])
}

func (p *pane) view() []string {
	lines := make([]string, p.height)
	copy(lines, p.visible())
	for i, line := range lines {
		style := plain
		if p.stale {
			style = faint
		} else if i == 0 && len(p.header) > 0 {
			style = bold
		}
		lines[i] = style.Render(ansi.Cut(line, p.left, p.left+p.width))
	}
	return lines
}

// problemLines wraps the error to the screen, of which it may take a quarter.
func (m *model) problemLines() (lines []string) {
	for _, line := range m.problem {
		lines = append(lines, strings.Split(ansi.Wrap(line, max(m.width, 1), ""), "\n")...)
	}
	return lines[:min(len(lines), max(m.height/4, 1))]
}

// layOut shares the screen between the editor, the error, the title, the result and the footer.
func (m *model) layOut() {
	m.editor.SetWidth(m.width)
	rows := 0
	for line := range strings.SplitSeq(m.editor.Value(), "\n") {
		rows += 1 + len(line)/max(m.editor.Width(), 1)
	}
	m.editor.SetHeight(max(min(max(rows, 5), m.height*2/5), 1))
	m.editor, _ = m.editor.Update(nil) // It scrolls to the cursor.
	m.result.width, m.result.height = m.width, max(m.height-m.editor.Height()-len(m.problemLines())-2, 0)
	m.result.scroll("")
}

func (m *model) View() tea.View {
	lines := strings.Split(m.editor.View(), "\n")
	for _, line := range m.problemLines() {
		lines = append(lines, failure.Render(line))
	}
	lines = slices.Concat(lines, []string{m.title()}, m.result.view(), []string{ansi.Truncate(m.footer(), m.width, "…")})
	view := tea.NewView(strings.Join(lines, "\n"))
	view.AltScreen = true
	if !m.inResult {
		view.Cursor = m.editor.Cursor()
	}
	return view
}

// title is the rule above the result, which says what it is.
func (m *model) title() string {
	var parts []string
	if m.inTransaction {
		parts = append(parts, warning.Render("in a transaction"))
	}
	switch p := m.result; {
	case m.running != nil && m.session.Meter.Line() != "":
		parts = append(parts, accent.Render("running"), m.session.Meter.Line(), "^C cancels")
	case m.note != "" && (p.stale || p.label == ""):
		parts = append(parts, m.note)
	case p.stale && p.label != "":
		parts = append(parts, faint.Render("earlier "+p.label))
	case p.inexact:
		parts = append(parts, accent.Render(p.label), warning.Render("inexact: from a sample"), p.summary)
	case p.label != "":
		parts = append(parts, accent.Render(p.label), p.summary)
	}
	text, rule := strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " · "), faint
	if text != "" {
		text = " " + text + " "
	}
	if m.inResult {
		rule = accent
	}
	return ansi.Truncate(rule.Render("──")+text+rule.Render(strings.Repeat("─", m.width)), m.width, "")
}

func (m *model) footer() string {
	var parts []string
	if c := m.completion; c != nil && len(c.names) > 1 {
		parts = append(parts, accent.Render(console.Escape(c.names[c.at])))
		for i := 1; i < min(len(c.names), 20); i++ {
			parts = append(parts, console.Escape(c.names[(c.at+i)%len(c.names)]))
		}
		return strings.Join(parts, "  ")
	}
	keys := [][2]string{{"^R", "run"}, {"^E", "plan"}, {"Tab", "complete"}, {"^P ^N", "history"}, {"⇧Tab", "scroll"}, {"^C", "cancel"}, {"^Q", "quit"}}
	if m.inResult {
		keys = [][2]string{{"←↑↓→ PgUp PgDn Home End", "scroll"}, {"⇧Tab", "edit"}, {"^Q", "quit"}}
	}
	if m.history.failure != "" {
		parts = append(parts, warning.Render(m.history.failure))
	}
	for _, key := range keys {
		parts = append(parts, bold.Render(key[0])+" "+faint.Render(key[1]))
	}
	return strings.Join(parts, "  ")
}
