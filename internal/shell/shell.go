// Package shell is a terminal editor for SQL that previews the query under the cursor as it is typed.
package shell

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"charm.land/bubbles/v2/textarea"
	tea "charm.land/bubbletea/v2"

	"github.com/hybridduck/hybridduck/internal/console"
)

const (
	// MaxBytes is the most text that the editor holds.
	MaxBytes = 256 << 10
	// maxLines is the text area's own limit, past which it would drop lines without a word.
	maxLines = 10000
)

// Options configure the shell.
type Options struct {
	// Text is what the editor starts with.
	Text string
	// History is the file that keeps the statements that were run. Empty means none.
	History string
}

// Run takes over the terminal until the user quits or ctx ends. The session is idle when it returns.
func Run(ctx context.Context, session *console.Session, options Options) error {
	history, err := loadHistory(options.History)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	m := &model{ctx: ctx, session: session, history: history, editor: newEditor()}
	defer m.jobs.Wait()
	defer cancel()
	if err := m.insert(options.Text); err != nil {
		return err
	}
	_, err = tea.NewProgram(m, tea.WithContext(ctx), tea.WithoutSignalHandler()).Run()
	return err
}

// A model is the shell's state. Only Bubble Tea's event loop touches it.
type model struct {
	ctx     context.Context
	session *console.Session // belongs to the running job, but for its Meter
	jobs    sync.WaitGroup
	running *job
	waiting []*job
	// previewed is the query whose preview was last asked for. The result of a full run stays until it changes.
	previewed     string
	inTransaction bool

	editor     textarea.Model
	history    *history
	names      catalog
	completion *completion
	result     pane
	problem    []string // lines of an error, safe to show
	note       string   // why there is no preview
	inResult   bool     // the arrow keys scroll the result

	width, height int
}

func (m *model) Init() tea.Cmd {
	m.waiting = []*job{{kind: listing, sql: catalogQuery}}
	m.refresh()
	return m.startNext()
}

type tick struct{ *job }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tick:
		if msg.job == m.running {
			cmd = msg.tick()
		}
	case *job:
		m.finish(msg)
	case tea.PasteMsg:
		m.completion, m.inResult = nil, false
		if err := m.insert(msg.Content); err != nil {
			m.problem = []string{err.Error()}
		}
		m.refresh()
	case tea.KeyPressMsg:
		cmd = m.press(msg)
		m.refresh()
	}
	m.layOut()
	return m, tea.Batch(cmd, m.startNext())
}

func (j *job) tick() tea.Cmd {
	return tea.Tick(100*time.Millisecond, func(time.Time) tea.Msg { return tick{j} })
}

func (m *model) press(key tea.KeyPressMsg) (cmd tea.Cmd) {
	name := key.String()
	if name != "tab" {
		m.completion = nil
	}
	switch name {
	case "ctrl+q":
		return tea.Quit
	case "ctrl+c":
		if !m.cancelJobs() {
			m.history.remember(m.editor.Value())
			m.editor.Reset()
		}
	case "ctrl+r", "f5", "ctrl+enter":
		m.submit(fullRun)
	case "ctrl+e", "f6":
		m.submit(plan)
	case "ctrl+p":
		m.editor.SetValue(m.history.step(-1, m.editor.Value()))
	case "ctrl+n":
		m.editor.SetValue(m.history.step(+1, m.editor.Value()))
	case "shift+tab":
		m.inResult = !m.inResult
	case "pgup", "pgdown":
		m.result.scroll(name)
	default:
		if m.inResult = m.inResult && m.result.scroll(name); m.inResult {
			return nil
		} else if name == "ctrl+d" && m.editor.Value() == "" {
			return tea.Quit
		} else if name == "tab" {
			m.complete()
		} else {
			m.editor, cmd = m.editor.Update(key)
		}
	}
	return cmd
}

func newEditor() textarea.Model {
	editor := textarea.New()
	editor.Prompt, editor.Placeholder = "", "Type a query. Its preview appears below."
	editor.MaxWidth, editor.MaxHeight = 0, maxLines
	editor.KeyMap.Paste.SetEnabled(false) // The terminal pastes.
	editor.SetVirtualCursor(false)
	editor.SetStyles(editorStyles())
	editor.Focus()
	return editor
}

// insert puts text at the cursor, whole or not at all.
func (m *model) insert(text string) error {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n")
	if all := m.editor.Value() + text; len(all) > MaxBytes || strings.Count(all, "\n")+strings.Count(all, "\r") >= maxLines {
		return fmt.Errorf("the editor holds at most %d bytes and %d lines; hybridduck query runs longer scripts", MaxBytes, maxLines)
	}
	m.editor.DeleteSelection()
	m.editor.InsertString(text)
	return nil
}

// cursor returns the editor's text, and the cursor's byte offset in it.
func (m *model) cursor() (text string, offset int) {
	text = m.editor.Value()
	lines := strings.Split(text, "\n")
	for _, line := range lines[:m.editor.Line()] {
		offset += len(line) + 1
	}
	return text, offset + len(string([]rune(lines[m.editor.Line()])[:m.editor.Column()]))
}

// statement returns the statement at or before the cursor, and the cursor's byte offset in it.
func (m *model) statement() (sql string, offset int) {
	text, cursor := m.cursor()
	for i, s := range console.Statements(text) {
		if i == 0 || s.Offset <= cursor {
			sql, offset = s.SQL, min(max(cursor-s.Offset, 0), len(s.SQL))
		}
	}
	return sql, offset
}
