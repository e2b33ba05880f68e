package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/remote/server"
)

const (
	ctrlC, ctrlE, ctrlN, ctrlP, ctrlQ, ctrlR, ctrlU = "\x03", "\x05", "\x0e", "\x10", "\x11", "\x12", "\x15"
	up, right, end, shiftTab                        = "\x1b[A", "\x1b[C", "\x1b[F", "\x1b[Z"
)

// A terminal is a pseudo-terminal with the command on one end and an emulated screen on the other.
type terminal struct {
	t    *testing.T
	cmd  *exec.Cmd
	pty  *os.File
	done chan struct{}

	mu     sync.Mutex
	screen *vt.Emulator
	raw    bytes.Buffer
}

func inTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	t.Helper()
	file, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 110, Rows: 30})
	require.NoError(t, err)
	term := &terminal{t: t, cmd: cmd, pty: file, done: make(chan struct{}), screen: vt.NewEmulator(110, 30)}
	go func() { _, _ = io.Copy(file, term.screen) }() // the screen's answers to queries
	go func() {
		defer close(term.done)
		_, _ = io.Copy(term, file) // It ends with an error when the command does.
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		<-term.done
		_ = term.screen.InputPipe().(io.Closer).Close()
		_ = file.Close()
	})
	return term
}

func startShell(t *testing.T, args ...string) *terminal {
	t.Helper()
	term := inTerminal(t, process(t, append([]string{"shell", "--history="}, args...)...))
	term.await(`\^R run`)
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.raw.Write(p)
	return term.screen.Write(p)
}

func (term *terminal) text() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.String()
}

// await waits until the screen matches every pattern, in which a dot matches a line break too.
func (term *terminal) await(patterns ...string) {
	term.t.Helper()
	require.EventuallyWithT(term.t, func(t *assert.CollectT) {
		text := term.text()
		for _, pattern := range patterns {
			assert.True(t, regexp.MustCompile("(?s)"+pattern).MatchString(text), "no %s in\n%s", pattern, text)
		}
	}, 30*time.Second, 10*time.Millisecond)
}

// send types keys, and waits for the patterns.
func (term *terminal) send(keys string, patterns ...string) {
	term.t.Helper()
	_, err := term.pty.WriteString(keys)
	require.NoError(term.t, err)
	term.await(patterns...)
}

// exit types keys that end the command, and returns its status.
func (term *terminal) exit(keys string) int {
	term.t.Helper()
	if keys != "" {
		term.send(keys)
	}
	select {
	case <-term.done:
	case <-time.After(30 * time.Second):
		require.Fail(term.t, "the command has not ended", term.text())
	}
	return term.cmd.ProcessState.ExitCode()
}

func paste(text string) string { return "\x1b[200~" + text + "\x1b[201~" }

const shop = `CREATE TABLE cloud.orders AS SELECT range AS id, range % 7 AS customer, 'item ' || range AS item FROM range(200000);
	CREATE TABLE cloud."order lines" AS SELECT 5 AS "from"`

func TestShellPreviewsEachKeystroke(t *testing.T) {
	_, remote := siteWith(t, shop)
	term := startShell(t, remote, "--db=?cache=1MB") // too small for the whole table
	term.send("SELECT item FROM cloud.orders WHERE id = 12", `preview · 1 row.*item 12\b`)
	term.send("3", `preview · 1 row.*item 123\b`)
	term.send(" AND nope", `Binder Error: .*nope.*earlier preview.*item 123`)
	term.send(ctrlU+"SELECT count(*) FROM cloud.orders", `preview · inexact`)
	term.send(ctrlR, `result · 1 row.*200000`)
	require.NotContains(t, term.text(), "Error")
	require.NotContains(t, term.text(), "inexact")
	term.send(ctrlE, `── plan ──.*cloud`)

	term.send(ctrlU+paste("WITH é AS (SELECT 'ü' AS inner_name, item FROM cloud.orders WHERE id = 7\r\n) SELECT upper(item) AS outer_name FROM é"), `preview · .*ITEM 7`)
	term.send(up, `preview of the part under the cursor.*inner_name.*ü +│ item 7`)
	term.send(ctrlR, `result · .*ITEM 7`)
	term.send(ctrlC+paste("SELECT item, (SELECT id + 1\n) FROM cloud.orders WHERE id = 41")+up+end, `On its own.*preview · .*item 41 │ +42`)
	require.Zero(t, term.exit(ctrlQ))
	require.False(t, term.screen.IsAltScreen())
}

func TestShellWritesOnlyWhenTold(t *testing.T) {
	_, remote := siteWith(t, shop+"; CREATE SEQUENCE cloud.s")
	term := startShell(t, remote)
	for _, write := range []string{"DELETE FROM cloud.orders", "WITH d AS (DELETE FROM cloud.orders RETURNING id) FROM d", "SELECT nextval('cloud.s')"} {
		term.send(ctrlU+"SELECT 'ready'", `preview · .*ready`)
		term.send(ctrlU+write, regexp.QuoteMeta(write)+`.*no preview of this statement`)
	}
	term.send(ctrlU+"ANALYZE DELETE FROM cloud.orders"+ctrlE, "ANALYZE has no plan")
	term.send(ctrlU+"DELETE FROM cloud.orders"+ctrlE, `── plan ──`)
	term.send(ctrlU+"BEGIN"+ctrlR, "in a transaction")
	term.send(";\rDELETE FROM cloud.orders WHERE id < 10"+ctrlR, "10 rows affected")
	term.send(";\rSELECT error('abort')", "no previews in a transaction")
	term.send(ctrlU+"COMMIT"+ctrlR, "── result · done")
	require.Zero(t, term.exit(ctrlQ))
	require.Equal(t, "n,s\n199990,1\n", mustQuery(t, remote, "--format=csv", "SELECT count(*) AS n, nextval('cloud.s') AS s FROM cloud.orders"))
}

func TestShellCompletesScrollsAndRemembers(t *testing.T) {
	_, remote := siteWith(t, shop)
	history := filepath.Join(t.TempDir(), "new", "history")
	term := startShell(t, remote, "--history", history, "-f", writeFile(t, "a.sql", "\uFEFFSELECT 'from a file'\r\n"))
	term.await(`preview · .*from a file`)
	term.send(ctrlC+"FROM ord\t", `1 +FROM cloud."order lines"\s.*preview · .*5.*cloud.orders`)
	term.send("\t o SELECT o.it\t", `FROM cloud.orders o SELECT o.item\s`)
	term.send(", repeat('x', 70), repeat('y', 70) || id ORDER BY id"+ctrlR, `result · 200,000 rows.*the first 10000`)
	term.send(shiftTab+end, `item 9999`)
	term.send(strings.Repeat(right, 10), `y9999`)
	term.send(shiftTab+ctrlU+"SELECT 'my password'"+ctrlR, `result · 1 row`)
	term.send(ctrlU+"CREATE TABLE fresh AS SELECT 77"+ctrlR, `1 row affected`)
	term.send(ctrlU+"SELECT 'listed'", `preview · .*listed`)
	term.send(ctrlU+"FROM fr\t", `FROM fresh.*77`)
	require.Zero(t, term.exit(ctrlQ))

	info, err := os.Stat(history)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	term = startShell(t, remote, "--history", history)
	term.send("SELECT 'draft'"+ctrlP, `1 +CREATE TABLE fresh`)
	term.send(ctrlP, `1 +FROM cloud.orders o`)
	term.send(ctrlN+ctrlN, `1 +SELECT 'draft'.*preview · .*draft`)
	term.send(ctrlC, "Type a query")
	term.send(ctrlP, `1 +SELECT 'draft'`)

	for _, size := range []pty.Winsize{{Cols: 1, Rows: 1}, {Cols: 8, Rows: 3}, {Cols: 110, Rows: 30}} {
		require.NoError(t, pty.Setsize(term.pty, &size))
		term.send(" ")
	}
	term.send(paste(strings.Repeat("\n", 10001)), "the editor holds at most")
	require.Zero(t, term.exit(ctrlQ))
}

func TestValuesCannotCommandTheTerminal(t *testing.T) {
	const title, shown = "\x1b]0;owned\a", `\\u001b\]0;owned\\u0007`
	_, remote := siteWith(t, `CREATE TABLE cloud."t`+title+`" AS SELECT '`+title+"\u009b2J\u202e"+`' AS "c`+title+`"; CREATE VIEW cloud.v AS FROM cloud."t`+title+`"`)
	terminals := []*terminal{startShell(t, remote)}
	shell := terminals[0]
	shell.send("FROM cloud.v", "c"+shown+".*"+shown+`\\u009b2J\\u202e`)
	shell.send(" SELECT COLUMNS(*)::INTEGER", "Conversion Error.*"+shown)
	shell.send(ctrlU+"FROM cloud.\t", "cloud.\"t"+shown+".*cloud.v")
	require.Zero(t, shell.exit(ctrlQ))
	for _, format := range []string{"table", "csv", "json"} {
		term := inTerminal(t, process(t, "query", remote, "--format", format, "FROM cloud.v; SELECT COLUMNS(*)::INTEGER FROM cloud.v"))
		require.Equal(t, 1, term.exit(""))
		term.await("(?i)" + shown + `\\u009b2J.*Conversion Error`)
		terminals = append(terminals, term)
	}
	for _, term := range terminals {
		require.NotRegexp(t, "\x1b]0;owned|\u009b|\u202e", term.raw.String())
	}
}

// awaitOpenStatements waits until the site is, or is not, at work.
func awaitOpenStatements(t *testing.T, site *server.Server, open bool) {
	t.Helper()
	require.Eventually(t, func() bool {
		metrics := httptest.NewRecorder()
		site.Handler().ServeHTTP(metrics, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return strings.Contains(metrics.Body.String(), "\nhybridduck_open_statements 0\n") != open
	}, 10*time.Second, 10*time.Millisecond)
}

func TestCtrlCCancelsTheSitesWork(t *testing.T) {
	site, remote := siteWith(t, "CREATE VIEW cloud.slow AS SELECT sum(hash(range)) AS total FROM range(50_000_000_000)")
	term := inTerminal(t, process(t, "query", remote, "FROM cloud.slow"))
	term.await(`\d\.\d s`)
	awaitOpenStatements(t, site, true)
	require.Equal(t, 130, term.exit(ctrlC))
	awaitOpenStatements(t, site, false)

	term = startShell(t, remote)
	term.send(paste("FROM cloud.slow")+ctrlR, `running · .*\^C cancels`)
	awaitOpenStatements(t, site, true)
	term.send(ctrlC, "FROM cloud.slow.*cancelled")
	awaitOpenStatements(t, site, false)
	term.send(ctrlR, "running · ")
	require.Zero(t, term.exit(ctrlQ))
	awaitOpenStatements(t, site, false)
}

func TestQueryShowsProgressOnATerminal(t *testing.T) {
	site, _ := siteWith(t, "CREATE TABLE cloud.t AS SELECT range AS id, hash(range) AS h FROM range(300000)")
	token, addr, _ := strings.Cut(site.URL(), "@")
	slow, err := link.Start(addr, link.Profile{RTT: 5 * time.Millisecond, Down: 10e6})
	require.NoError(t, err)
	defer slow.Close()
	term := inTerminal(t, process(t, "query", "--db=?placement=local", "--remote", token+"@"+slow.Addr(),
		"SELECT count(DISTINCT h) AS n FROM cloud.t JOIN range(300000) ON id = range"))
	require.Zero(t, term.exit(""))
	require.Regexp(t, `\d+%.* rows · .*B/s`, term.raw.String())
	require.Equal(t, "n\n──────\n300000", strings.TrimSpace(term.text()), "the bar has gone")
}
