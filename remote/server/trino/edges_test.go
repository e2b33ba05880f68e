package trino_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
	"github.com/hybridduck/hybridduck/remote/server/trino"
)

func TestCancellingEndsTheQuery(t *testing.T) {
	db := direct(t)
	const endless = "CREATE TABLE IF NOT EXISTS blackhole.default.%s (x bigint, y bigint) WITH (split_count = 1, pages_per_split = 1000000, rows_per_page = %d, page_processing_delay = '%s')"
	exec(t, db, fmt.Sprintf(endless, "slow", 1, "1s"), fmt.Sprintf(endless, "fast", 50000, "100ms"))
	l := newLake(t, "blackhole/default", "")
	// await returns the state of the newest query that holds mark, once it is one of states.
	await := func(mark int64, states ...string) (state string) {
		require.Eventually(t, func() bool {
			err := db.QueryRow(fmt.Sprintf(`SELECT state || coalesce(' ' || error_code, '') FROM system.runtime.queries
				WHERE source = 'hybridduck' AND query LIKE '%%%d%%' ORDER BY created DESC LIMIT 1`, mark)).Scan(&state)
			return err == nil && strings.Contains(strings.Join(states, ","), strings.Fields(state)[0])
		}, time.Minute, 100*time.Millisecond)
		return state
	}
	mark := time.Now().UnixNano()

	ctx, cancel := context.WithCancel(context.Background())
	failed := make(chan error)
	go func() {
		failed <- oracle.Fetch(ctx, l.hybrid, fmt.Sprint("SELECT sum(x) FROM lake.slow WHERE y <> ", mark)).Err
	}()
	await(mark, "RUNNING")
	cancel()
	require.ErrorIs(t, <-failed, context.Canceled)
	require.Equal(t, "FAILED USER_CANCELED", await(mark, "FAILED", "FINISHED"), "while waiting for the first row")

	rows, err := l.hybrid.QueryContext(context.Background(), fmt.Sprint("FROM lake.fast WHERE y <> ", mark+1))
	require.NoError(t, err)
	require.True(t, rows.Next())
	require.NoError(t, rows.Close())
	require.Equal(t, "FAILED USER_CANCELED", await(mark+1, "FAILED", "FINISHED"), "when the rows are closed early")

	go func() {
		failed <- l.fetch(fmt.Sprint("SELECT sum(x) FROM lake.slow WHERE y <> ", mark+2)).Err
	}()
	await(mark+2, "RUNNING")
	require.NoError(t, l.site.Close())
	require.Error(t, <-failed)
	require.Equal(t, "FAILED USER_CANCELED", await(mark+2, "FAILED", "FINISHED"), "when the server stops")
}

func TestFailures(t *testing.T) {
	l := newLake(t, memorySchema(t, "CREATE VIEW @.orders AS SELECT * FROM tpch.tiny.orders",
		"CREATE VIEW @.late AS SELECT o_comment, IF(o_orderkey < 59000, 1, fail('too late')) AS x FROM tpch.tiny.orders")+"?timeout=1s", "&cache=off")
	const count = "SELECT count(*) FROM lake.orders"
	want := []string{"int64(15000)"}
	require.Equal(t, want, l.fetch(count).Rows)
	require.ErrorContains(t, l.fetch("FROM lake.late").Err, "too late")

	var refused atomic.Int32
	l.set(func(w http.ResponseWriter, _ *http.Request) bool {
		busy := refused.Add(1)%2 == 1
		if busy {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return busy
	})
	require.Equal(t, want, l.fetch(count).Rows, "a busy coordinator is asked again")

	for name, reply := range map[string]func(http.ResponseWriter){
		"busy for good": func(w http.ResponseWriter) { w.WriteHeader(http.StatusTooManyRequests) },
		"gone":          func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"half a page":   func(w http.ResponseWriter) { fmt.Fprint(w, `{"id": "1", "data": [["1"`) },
		"restarted":     func(w http.ResponseWriter) { w.WriteHeader(http.StatusNotFound) },
		"queue full": func(w http.ResponseWriter) {
			fmt.Fprint(w, `{"id": "1", "error": {"errorName": "QUERY_QUEUE_FULL", "errorType": "INSUFFICIENT_RESOURCES", "message": "Too many queued queries"}}`)
		},
	} {
		l.take()
		l.set(func(w http.ResponseWriter, r *http.Request) bool {
			l.mu.Lock()
			midway := l.rows > 0 && r.Method == http.MethodGet
			l.mu.Unlock()
			if midway {
				reply(w)
			}
			return midway
		})
		require.ErrorIs(t, l.fetch("FROM lake.orders").Err, hybridduck.ErrUnavailable, name)
		require.NoError(t, l.fetch("FROM site_query('cloud', 'SELECT 1')").Err, name)
	}
	l.set(nil)
	require.Equal(t, want, l.fetch(count).Rows)
}

func TestWritesAreRefused(t *testing.T) {
	l := newLake(t, "tpch", "")
	exec(t, l.hybrid, "CREATE TABLE near AS SELECT 1::BIGINT AS k")
	for _, statement := range []string{
		"INSERT INTO lake.tiny.region VALUES (9, 'a', 'b')", "INSERT INTO lake.tiny.region (r_regionkey) FROM near",
		"UPDATE lake.tiny.region SET r_name = 'a'", "UPDATE lake.tiny.region SET r_name = 'a' FROM near WHERE k = r_regionkey",
		"DELETE FROM lake.tiny.region", "DELETE FROM lake.tiny.region WHERE r_regionkey IN (FROM near)", "TRUNCATE lake.tiny.region",
		"MERGE INTO lake.tiny.region USING near ON k = r_regionkey WHEN MATCHED THEN DELETE",
		"CREATE TABLE lake.t (i INTEGER)", "CREATE TABLE lake.t AS FROM near", "CREATE SCHEMA lake.s", "DROP TABLE lake.tiny.region",
		"DROP VIEW lake.tiny.region", "DROP SCHEMA lake.tiny CASCADE", "ALTER TABLE lake.tiny.region ADD x INTEGER",
	} {
		_, err := l.hybrid.ExecContext(context.Background(), statement)
		require.ErrorContains(t, err, "read-only", statement)
	}
	exec(t, l.hybrid, "USE lake.tiny")
	_, err := l.hybrid.ExecContext(context.Background(), "DELETE FROM region")
	require.ErrorContains(t, err, "read-only")
	require.Equal(t, []string{"int64(5)"}, l.fetch("SELECT count(*) FROM region").Rows)
}

func TestATokenForTheClusterAlone(t *testing.T) {
	l := newLake(t, "tpch/tiny", "")
	token, err := l.site.State().CreateToken(server.Grant{Name: "lake", Databases: []string{"lake"}})
	require.NoError(t, err)
	l.hybrid = oracle.Connect(t, oracle.Open(t, "hybridduck", "?remote=quic://"+token.Text()+"@"+l.site.Addr()))
	require.Equal(t, []string{"int64(60175)"}, l.fetch("SELECT count(*) FROM lake.lineitem").Rows)
	require.Less(t, l.take().rows, 1000)
}

func TestChangesInTrino(t *testing.T) {
	l := newLake(t, memorySchema(t, "CREATE TABLE @.t AS SELECT 1 AS x", "CREATE TABLE @.retyped AS SELECT 1 AS x"), "")
	db, schema := direct(t), "memory."+strings.ToLower(t.Name())
	stale := oracle.Open(t, "hybridduck", "?max_staleness=1h&remote="+l.site.URL())
	const sum = "SELECT sum(x)::INTEGER FROM lake.t"
	for range 3 {
		require.Equal(t, []string{"int32(1)"}, l.fetch(sum).Rows)
		require.Equal(t, []string{"int32(1)"}, oracle.Fetch(context.Background(), stale, sum).Rows)
	}
	exec(t, db, "INSERT INTO "+schema+".t VALUES 2")
	require.Equal(t, []string{"int32(3)"}, l.fetch(sum).Rows, "nothing is cached by default")
	require.Equal(t, []string{"int32(1)"}, oracle.Fetch(context.Background(), stale, sum).Rows, "but it is under max_staleness")

	tx := oracle.Connect(t, stale)
	exec(t, tx, "BEGIN", "FROM lake.t")
	exec(t, db, "DROP TABLE "+schema+".retyped", "CREATE TABLE "+schema+".retyped AS SELECT 1.5 AS x")
	if first := l.fetch("FROM lake.retyped"); first.Err != nil {
		require.ErrorContains(t, first.Err, "has been changed")
	}
	require.Equal(t, []string{"string(1.5)"}, l.fetch("FROM lake.retyped").Rows)
	require.Equal(t, []string{"int32(3)"}, oracle.Fetch(context.Background(), tx, sum).Rows, "an open transaction goes on")
	exec(t, tx, "COMMIT")

	alone := sitetest.StartWith(t, server.Config{Databases: []server.Database{
		{Name: "lake", Engine: open(t, "trino://test@"+l.addr+"/"+strings.ReplaceAll(schema, ".", "/"))}}})
	exec(t, db, "CREATE TABLE "+schema+".fresh AS SELECT 1 AS x")
	for _, client := range []oracle.Queryer{l.hybrid, oracle.Open(t, "hybridduck", "?remote="+alone.URL())} {
		require.Eventually(t, func() bool { return oracle.Fetch(context.Background(), client, "FROM lake.fresh").Err == nil }, 20*time.Second, 200*time.Millisecond)
	}
}

func TestSignIn(t *testing.T) {
	clusterAddr(t)
	files := os.Getenv("HYBRIDDUCK_TRINO_FILES")
	start := func(options, secret string) error {
		file := filepath.Join(t.TempDir(), "secret")
		require.NoError(t, os.WriteFile(file, []byte(secret+"\n"), 0o600))
		engine := open(t, "trino://ann@"+os.Getenv("HYBRIDDUCK_TRINO_TLS")+"/tpch/tiny?"+options+"="+file)
		s, err := server.Start(server.Config{Listen: "127.0.0.1:0", Databases: []server.Database{{Name: "lake", Engine: engine}}})
		if err != nil {
			require.NotContains(t, err.Error(), secret)
			return err
		}
		defer s.Close()
		got := oracle.Fetch(context.Background(), oracle.Open(t, "hybridduck", "?remote="+s.URL()), "SELECT count(*) FROM lake.nation")
		require.Equal(t, []string{"int64(25)"}, got.Rows, got.Err)
		return nil
	}
	text, err := os.ReadFile(filepath.Join(files, "jwt.key"))
	require.NoError(t, err)
	key, err := base64.StdEncoding.DecodeString(string(text))
	require.NoError(t, err)
	jwt := func(key []byte) string {
		encode := base64.RawURLEncoding.EncodeToString
		claims, mac := encode([]byte(`{"alg":"HS256"}`))+"."+encode([]byte(`{"sub":"ann"}`)), hmac.New(sha256.New, key)
		mac.Write([]byte(claims))
		return claims + "." + encode(mac.Sum(nil))
	}
	trusted := "ca_file=" + filepath.Join(files, "cert.pem") + "&"
	require.NoError(t, start(trusted+"password_file", "open sesame"))
	require.NoError(t, start(trusted+"jwt_file", jwt(key)))
	require.ErrorContains(t, start(trusted+"password_file", "open barley"), "refused the server's sign-in")
	require.ErrorContains(t, start(trusted+"jwt_file", jwt(make([]byte, 32))), "refused the server's sign-in")
	require.ErrorContains(t, start("password_file", "open sesame"), "certificate")
}

func TestBadURLs(t *testing.T) {
	for url, want := range map[string]string{
		"trino://ann:hunter2@127.0.0.1:1/c":                        "use password_file",
		"trino://ann:hunter2%@127.0.0.1:1/c":                       "it is not trino://",
		"trino://127.0.0.1:1/c":                                    "needs a user",
		"trino://ann@127.0.0.1:1":                                  "needs a user",
		"trino://ann@127.0.0.1:1/c?password=hunter2":               "its options are",
		"trino://ann@127.0.0.1:1/c?tls=off&jwt_file=f":             "need TLS",
		"trino://ann@127.0.0.1:1/c?tls=maybe":                      "on or off",
		"trino://ann@127.0.0.1:1/c?timeout=0":                      "a duration",
		"trino://ann@127.0.0.1:1/c?jwt_file=f&password_file=f":     "both",
		"trino://ann@127.0.0.1:1/c?ca_file=" + t.TempDir() + "/no": "ca_file",
	} {
		_, err := trino.Open(url)
		require.ErrorContains(t, err, want, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestServerNeedsTheClusterToStart(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	engine := open(t, "trino://ann@"+gone.Listener.Addr().String()+"/c?timeout=200ms")
	_, err := server.Start(server.Config{Listen: "127.0.0.1:0", Databases: []server.Database{{Name: "lake", Engine: engine}}})
	require.ErrorContains(t, err, "listing the tables of lake: Trino at 127.0.0.1")
}

func TestDriverLinksNoTrino(t *testing.T) {
	packages, err := osexec.Command("go", "list", "-deps", "github.com/hybridduck/hybridduck", "github.com/hybridduck/hybridduck/remote/server").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "duckdb-go")
	require.NotContains(t, string(packages), "trino")
}
