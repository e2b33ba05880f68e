package shell

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/console"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

const (
	maxRows   = 10000
	cellWidth = 80
	// grace is how long a preview may run although it is out of date. What it fetches serves the next one.
	grace = 300 * time.Millisecond
)

type jobKind uint8

const (
	preview jobKind = iota
	fullRun
	plan
	listing // of names to complete
)

// A job is one statement. The session runs one at a time, and the job comes back as a message.
type job struct {
	kind   jobKind
	sql    string // without PREVIEW or EXPLAIN
	whole  string // for the preview of a part, the statement around it
	began  time.Time
	cancel context.CancelFunc

	result        pane
	remark        []string // why a part was passed over for the whole
	names         catalog
	err           error
	inTransaction bool
}

func isPreview(j *job) bool { return j.kind == preview }

// refresh asks for a preview if the query under the cursor has changed.
func (m *model) refresh() {
	statement, offset := m.statement()
	query, note := statement, ""
	switch {
	case statement == "":
	case m.inTransaction:
		note = "no previews in a transaction, which a failed one would abort"
	case !console.OnlyReads(statement):
		note = "no preview of this statement; ^R runs it"
	default:
		// If the text is too broken to take apart, the preview of all of it says why.
		if part, err := hybridduck.QueryAt(statement, offset); err == nil && console.OnlyReads(part) {
			query = part
		}
	}
	if m.note = note; query == m.previewed {
		return
	}
	m.previewed, m.result.stale = query, true
	m.dropPreviews(grace)
	if query == "" {
		m.result = pane{}
	}
	if query == "" || note != "" {
		m.problem = nil
		return
	}
	j := &job{kind: preview, sql: query}
	if query != statement {
		j.whole = statement
	}
	m.waiting = append(m.waiting, j)
}

// dropPreviews forgets those that wait, and stops a running one when it has had its time.
func (m *model) dropPreviews(allowed time.Duration) {
	m.waiting = slices.DeleteFunc(m.waiting, isPreview)
	if j := m.running; j != nil && isPreview(j) {
		time.AfterFunc(allowed-time.Since(j.began), j.cancel)
	}
}

// submit asks for the full run or the plan of the statement under the cursor. A key that is pressed again
// meanwhile does nothing, so an impatient user does not write twice.
func (m *model) submit(kind jobKind) {
	sql, _ := m.statement()
	repeats := func(j *job) bool { return j != nil && j.kind == kind && j.sql == sql }
	if sql == "" || repeats(m.running) || slices.ContainsFunc(m.waiting, repeats) {
		return
	} else if kind == plan && sqltext.Parse(sql).At(0).Is("analyze", "analyse") {
		m.problem = []string{"ANALYZE has no plan"} // EXPLAIN before it would run the rest.
		return
	}
	m.dropPreviews(0)
	m.waiting, m.problem = append(m.waiting, &job{kind: kind, sql: sql}), nil
	if kind != fullRun {
		return
	}
	if err := m.history.add(sql); err != nil {
		m.history.path, m.history.failure = "", "history is off: "+console.Escape(err.Error())
	}
}

// cancelJobs reports whether there was anything of the user's to cancel.
func (m *model) cancelJobs() bool {
	users := func(j *job) bool { return j != nil && j.kind != listing }
	waited := slices.ContainsFunc(m.waiting, users)
	busy := waited || users(m.running)
	if waited { // A job that never started has no end of its own to say so.
		m.problem, m.result.stale = []string{"cancelled"}, true
	}
	if m.waiting = nil; m.running != nil {
		m.running.cancel()
	}
	return busy
}

func (m *model) startNext() tea.Cmd {
	if m.inTransaction { // Only what the user asks for may put a transaction at risk.
		m.waiting = slices.DeleteFunc(m.waiting, func(j *job) bool { return j.kind == preview || j.kind == listing })
	}
	if m.running != nil || len(m.waiting) == 0 {
		return nil
	}
	j, done := m.waiting[0], make(chan tea.Msg, 1)
	ctx, cancel := context.WithCancel(m.ctx)
	m.running, m.waiting, j.began, j.cancel = j, m.waiting[1:], time.Now(), cancel
	m.jobs.Go(func() {
		defer cancel()
		j.run(ctx, m.session)
		done <- j
	})
	return tea.Batch(j.tick(), func() tea.Msg { return <-done })
}

func (j *job) run(ctx context.Context, session *console.Session) {
	table, sql, label := console.Table{Limit: maxRows, CellWidth: cellWidth}, j.sql, "result"
	switch j.kind {
	case preview:
		sql, label = "PREVIEW "+sql, "preview"
	case plan:
		sql, label = "EXPLAIN "+sql, "plan"
	case listing:
		table = console.Table{Limit: maxNames}
	}
	outcome, err := session.Run(ctx, sql, &table)
	if cause, ok := errors.AsType[*duckdb.Error](err); ok && j.whole != "" && cause.Type == duckdb.ErrorTypeBinder {
		// A subquery may need its outer query's columns.
		j.remark = []string{"On its own, the part under the cursor fails: " + errorLines(err)[0]}
		outcome, err = session.Run(ctx, "PREVIEW "+j.whole, &table)
	} else if j.whole != "" {
		label += " of the part under the cursor"
	}
	if j.err, j.inTransaction = err, session.InTransaction(); err != nil {
		return
	} else if j.kind == listing {
		j.names = newCatalog(table.Rows)
		return
	}
	j.result = pane{label: label, inexact: !outcome.Exact}
	if j.kind != plan {
		j.result.summary = outcome.Summary(time.Since(j.began))
	}
	if !outcome.Quiet {
		j.result.header, j.result.body = table.Lines()
	}
	if !outcome.Quiet && outcome.Rows > maxRows {
		j.result.summary += fmt.Sprintf(" · the first %d are shown", maxRows)
	}
}

func (m *model) finish(j *job) {
	m.running, m.inTransaction = nil, j.inTransaction
	superseded := isPreview(j) && (j.sql != m.previewed || slices.ContainsFunc(m.waiting, func(j *job) bool { return j.kind != listing }))
	switch {
	case j.kind == listing && j.err == nil:
		m.names = j.names
	case j.err == nil && superseded && m.previewed != "":
		m.result, m.result.stale = j.result, true
	case superseded, j.kind == listing && errors.Is(j.err, context.Canceled):
	case j.err == nil:
		m.result, m.problem = j.result, j.remark
	case errors.Is(j.err, context.Canceled) && !errors.Is(j.err, hybridduck.ErrOutcomeUnknown):
		m.problem, m.result.stale = []string{"cancelled"}, true
	default:
		m.problem, m.result.stale = errorLines(j.err), true
	}
	if j.kind == fullRun && j.err == nil {
		m.waiting = append(m.waiting, &job{kind: listing, sql: catalogQuery})
		m.refresh()
	}
}

func errorLines(err error) []string {
	return slices.DeleteFunc(console.Lines(err.Error()), func(line string) bool { return line == "" })
}
