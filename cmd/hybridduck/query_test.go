package main

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
)

// asCommand makes the test binary act as hybridduck, which saves linking DuckDB a second time.
const asCommand = "HYBRIDDUCK_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

func process(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "TERM=xterm-256color")
	return cmd
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func runQuery(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, messages bytes.Buffer
	status = run(t.Context(), append([]string{"query"}, args...), &out, &messages)
	return status, out.String(), messages.String()
}

func mustQuery(t *testing.T, args ...string) string {
	t.Helper()
	status, stdout, stderr := runQuery(t, args...)
	require.Zero(t, status, stderr)
	return stdout
}

// siteWith starts a site, runs a script against it, and returns it with the flag that names it.
func siteWith(t *testing.T, script string) (site *server.Server, flag string) {
	t.Helper()
	site = sitetest.Start(t)
	flag = "--remote=" + site.URL()
	require.Empty(t, mustQuery(t, flag, script))
	return site, flag
}

func TestQueryFormats(t *testing.T) {
	_, remote := siteWith(t, `CREATE TABLE cloud.t AS FROM (VALUES (1, '日本', 1.50, [1, 2]), (20, '', NULL, []), (3, e'a,"b"\n', -10, NULL)) v(id, s, d, l)`)
	for format, want := range map[string]string{
		"table": `id │ s       │      d │ l
───┼─────────┼────────┼───────
 1 │ 日本    │   1.50 │ [1, 2]
20 │         │   NULL │ []
 3 │ a,"b"\n │ -10.00 │ NULL
`,
		"csv": "id,s,d,l\n1,日本,1.50,\"[1, 2]\"\n20,\"\",,[]\n3,\"a,\"\"b\"\"\n\",-10.00,\n",
		"json": `[{"id":1,"s":"日本","d":1.5,"l":[1,2]},
{"id":20,"s":"","d":null,"l":[]},
{"id":3,"s":"a,\"b\"\n","d":-10.0,"l":null}]
`,
	} {
		require.Equal(t, want, mustQuery(t, remote, "--format", format, "FROM cloud.t"), format)
	}
	require.Equal(t, "[]\n", mustQuery(t, remote, "--format=json", "FROM cloud.t LIMIT 0"))
	require.Equal(t, `{"a":"NaN","a_1":["-Infinity"],"<":"NaN","j":{"x":1},"n":12345678901234567890123.45,"f":[0.12345678901234567891,-0.10000000000000000000]}`+"\n", mustQuery(t, "--format=jsonl",
		`SELECT 'nan'::DOUBLE AS a, ['-inf'::FLOAT] AS a, 'NaN' AS "<", e'{"x":\n1}'::JSON AS j, 12345678901234567890123.45 AS n, [0.12345678901234567891, -0.1]::DECIMAL(20,20)[] AS f`))
	require.Contains(t, mustQuery(t, remote, "EXPLAIN SELECT id FROM cloud.t JOIN range(9) ON id = range"), "\n\n")

	long := strings.Split(mustQuery(t, remote, "FROM site_query('cloud', 'FROM range(10000)')"), "\n")
	require.Len(t, long, 10003)
	require.Equal(t, " 9999", long[10001])
}

func TestQueryPrintsValuesAsDuckDBDoes(t *testing.T) {
	const types = "SELECT * EXCLUDE (varchar, fixed_varchar_array) FROM test_all_types()"
	const zone = "SET TimeZone = 'Asia/Kolkata';"
	_, remote := siteWith(t, "")
	path := filepath.Join(t.TempDir(), "plain.csv")
	_, err := oracle.Open(t, "duckdb", "").Exec(zone + "COPY (" + types + ") TO '" + path + "'")
	require.NoError(t, err)
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), mustQuery(t, remote, "--format=csv", zone+"FROM site_query('cloud', '"+types+"')"))
	require.True(t, json.Valid([]byte(mustQuery(t, "--format=json", "FROM test_all_types()"))))
}

func TestQueryRunsScripts(t *testing.T) {
	_, remote := siteWith(t, "CREATE TABLE cloud.t (i INTEGER PRIMARY KEY)")
	cmd := process(t, "query", remote, "--format=csv", "--stats")
	cmd.Stdin = strings.NewReader(`-- A comment; with a semicolon.
		INSERT INTO cloud.t VALUES (1), (2);
		INSERT INTO cloud.t VALUES (3) RETURNING i::BIGINT AS Count;;
		SELECT count(*) AS Count FROM cloud.t;
		INSERT INTO cloud.t VALUES (1);
		DELETE FROM cloud.t`)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	require.Equal(t, 1, cmd.ProcessState.ExitCode())
	require.Equal(t, "Count\n3\nCount\n3\n", string(stdout))
	require.Regexp(t, `^2 rows affected · .* 1 round trip · .*\n1 row · .*\n1 row · .*\n.*line 5: Constraint Error`, stderr.String())

	status, _, message := runQuery(t, remote, "BEGIN; DELETE FROM cloud.t")
	require.Equal(t, 1, status)
	require.Contains(t, message, "rolled back")
	require.Equal(t, "n\n3\n", mustQuery(t, remote, "--format=csv", "SELECT count(*) AS n FROM cloud.t"))

	local := "--db=" + filepath.Join(t.TempDir(), "local.duckdb")
	mustQuery(t, remote, local, "CREATE TABLE kept AS FROM cloud.t")
	require.Equal(t, "n\n6\n", mustQuery(t, local, "--format=csv", "SELECT sum(i) AS n FROM kept"))
}

func TestQueryExitStatus(t *testing.T) {
	site, remote := siteWith(t, "CREATE TABLE cloud.t AS SELECT 'a' || chr(27) || '[2J' AS s")
	token, addr, _ := strings.Cut(strings.TrimPrefix(site.URL(), "quic://"), "@")
	stopped := sitetest.Start(t)
	stoppedURL := stopped.URL()
	require.NoError(t, stopped.Close())
	for _, c := range []struct {
		status  int
		message string
		args    []string
	}{
		{1, `a\u001b[2J`, []string{remote, "SELECT s::INTEGER FROM cloud.t"}},
		{1, "Conversion Error", []string{remote, "FROM site_query('cloud', 'SELECT if(range < 500000, ''1'', ''x'')::INTEGER FROM range(600000)')"}},
		{2, "none of table", []string{"--format=xml", "SELECT 1"}},
		{2, "not both", []string{"-f", "a.sql", "SELECT 1"}},
		{2, "missing.sql", []string{"-f", "missing.sql"}},
		{2, "no NUL", []string{"-f", writeFile(t, "a.sql", "DELETE FROM t\x00 WHERE false")}},
		{2, "must be UTF-8", []string{"SELECT '\xe9'"}},
		{2, "after --remote", []string{site.URL()}},
		{2, "after --remote", []string{"--url-file", site.URL(), "SELECT 1"}},
		{2, "HOST:PORT", []string{"--remote=quic://" + token, "SELECT 1"}},
		{2, "--token-file: no such file", []string{"--token-file", token, "SELECT 1"}},
		{2, "is empty", []string{"--url-file", writeFile(t, "url", "\uFEFF\r\n"), "SELECT 1"}},
		{2, "one line", []string{"--url-file", writeFile(t, "url", site.URL()+"\n"+site.URL()), "SELECT 1"}},
		{3, "", []string{"--db=?connect_timeout=200ms", "--remote", stoppedURL, "FROM cloud.t"}},
		{4, "", []string{"--remote=quic://AAAA" + token + "@" + addr, "FROM cloud.t"}},
	} {
		status, _, message := runQuery(t, c.args...)
		require.Equal(t, c.status, status, message)
		require.Contains(t, message, c.message)
		require.NotContains(t, message, token[:20])
	}
}

func TestQueryStopsWhenItsReaderLeaves(t *testing.T) {
	_, remote := siteWith(t, "CREATE VIEW cloud.big AS FROM range(2000000)")
	cmd := process(t, "query", remote, "FROM cloud.big")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	_, err = io.ReadFull(stdout, make([]byte, 100))
	require.NoError(t, err)
	require.NoError(t, stdout.Close())
	require.Error(t, cmd.Wait())
	require.Equal(t, 141, cmd.ProcessState.ExitCode())
	require.Empty(t, stderr.String())
}

func TestQueryReadsFilesAsPeopleSaveThem(t *testing.T) {
	site, _ := siteWith(t, "CREATE TABLE cloud.t AS SELECT 'é' AS s")
	token, addr, _ := strings.Cut(strings.TrimPrefix(site.URL(), "quic://"), "@")
	for name, save := range map[string]func(string) string{
		"CRLF":   func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") + "\r\n" },
		"mark":   func(text string) string { return "\uFEFF" + text },
		"spaces": func(text string) string { return "\n \t" + text + " \u00a0\n\n" },
		"UTF-16": func(text string) string {
			encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text + "\r\n")
			require.NoError(t, err)
			return encoded
		},
	} {
		script := "--file=" + writeFile(t, "a.sql", save("-- first\nUSE cloud;\nSELECT s -- the name\nFROM t WHERE s = 'é';"))
		require.Equal(t, "s\né\n", mustQuery(t, "--format=csv", script, "--url-file", writeFile(t, "url", save(site.URL()))), name)
		require.Equal(t, "s\né\n", mustQuery(t, "--format=csv", script, "--remote=quic://"+addr, "--token-file", writeFile(t, "token", save(token))), name)
		if name != "UTF-16" { // As after VARIABLE=$(cat FILE).
			t.Setenv("HYBRIDDUCK_TOKEN", save(token))
			require.Equal(t, "s\né\n", mustQuery(t, "--format=csv", script, "--remote", save("quic://"+addr)), name)
			require.Equal(t, "s\né\n", mustQuery(t, "--format=csv", script, "--db", "?remote="+save(site.URL())), name)
		}
	}
}

func TestJoinsWithDataFilesAsPeopleSaveThem(t *testing.T) {
	pair := oracle.New(t, "")
	pair.Script("CREATE TABLE cloud.orders AS SELECT range AS id, 'name ' || range AS name FROM range(5000)")
	parquet := filepath.Join(t.TempDir(), "it's.parquet")
	_, err := pair.PlainDB.Exec("COPY (SELECT range * 7 AS id, [range] AS l FROM range(50)) TO " + quoted(parquet))
	require.NoError(t, err)
	failures := 0
	for _, source := range []string{
		quoted(parquet),
		quoted(writeFile(t, "excel.csv", "\uFEFFid;Note Ä\r\n1;\"a\r\nb\"\r\n2; x \r\n\r\n")),
		quoted(writeFile(t, "spaces.csv", "id , note\n 1 , a\n02,b")),
		quoted(writeFile(t, "header.csv", "id,note\r\n")),
		quoted(writeFile(t, "empty.csv", "")),
		quoted(writeFile(t, "latin.csv", "id,note\n1,caf\xe9\n")),
		"read_csv(" + quoted(writeFile(t, "latin.csv", "id,note\n1,caf\xe9\n")) + ", encoding = 'latin-1')",
		quoted(writeFile(t, "late.csv", "id,note\n"+strings.Repeat("1,a\n", 30000)+"oops,b\n")),
		quoted(writeFile(t, "ragged.csv", "id,note\n"+strings.Repeat("1,a\n", 30000)+"2,b,c\n")),
		quoted(writeFile(t, "array.json", "[\r\n {\"id\": 1, \"o\": {\"a\": [1]}},\r\n {\"id\": 2}\r\n]\r\n")),
		quoted(writeFile(t, "mark.jsonl", "\uFEFF{\"id\": 1}\r\n{\"id\": 3}\r\n")),
		quoted(writeFile(t, "broken.json", "{\"id\": 1}\n{\"id\": ")),
		quoted(writeFile(t, "text.parquet", "this is not a Parquet file")),
		quoted(filepath.Join(t.TempDir(), "missing.csv")),
	} {
		for _, items := range []string{"*", "count(*), max(name)"} {
			query := fmt.Sprintf("SELECT %s FROM %s f JOIN cloud.orders USING (id) ORDER BY ALL", items, source)
			fetch := func(c *sql.Conn) oracle.Result { return oracle.Fetch(t.Context(), c, query) }
			if want, got := fetch(pair.Plain), fetch(pair.Hybrid); want.Err != nil {
				failures++
				require.EqualError(t, got.Err, want.Err.Error(), query)
			} else {
				require.Equal(t, want, got, query)
			}
		}
	}
	require.GreaterOrEqual(t, failures, 10)
}

func quoted(path string) string { return "'" + strings.ReplaceAll(path, "'", "''") + "'" }

func TestTheDriverLinksNoToolLibraries(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", "github.com/hybridduck/hybridduck").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "quic-go")
	require.NotRegexp(t, `charm|x/term|creack|prometheus|opentelemetry|gorm|goose|sqlx|trino|hybridduck/remote/server`, string(packages))
}
