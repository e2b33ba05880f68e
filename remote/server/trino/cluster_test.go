package trino_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote/server"
	"github.com/hybridduck/hybridduck/remote/server/trino"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// clusterAddr skips the test unless cluster.sh has started Trino.
func clusterAddr(t testing.TB) string {
	t.Helper()
	addr := os.Getenv("HYBRIDDUCK_TRINO")
	if addr == "" {
		t.Skip("needs Trino: run the tests under cluster.sh")
	}
	return addr
}

// direct connects to Trino without any of the code under test.
func direct(t testing.TB) *sql.DB {
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	return oracle.Open(t, "trino", "http://test@"+clusterAddr(t))
}

func exec(t testing.TB, db interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}, statements ...string) {
	t.Helper()
	for _, s := range statements {
		_, err := db.ExecContext(context.Background(), s)
		require.NoError(t, err, s)
	}
}

// A tap stands between a server and the cluster, and sees every query and row.
type tap struct {
	addr string

	mu        sync.Mutex
	queries   []string // that read a table
	rows      int      // of every query
	pages     int      // that held rows
	intercept func(http.ResponseWriter, *http.Request) bool
}

func newTap(t testing.TB) *tap {
	tap, transport := &tap{}, &http.Transport{DisableCompression: true}
	proxy := &httputil.ReverseProxy{Transport: transport, ModifyResponse: tap.count,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: clusterAddr(t)})
			r.Out.Host = r.In.Host // Trino makes the addresses of pages from it.
			r.Out.Header.Del("Accept-Encoding")
		}}
	clusterAddr(t)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		tap.mu.Lock()
		if text := string(body); text != "" && !strings.Contains(text, "information_schema") && !strings.HasPrefix(text, "SHOW STATS") {
			tap.queries = append(tap.queries, text)
		}
		intercept := tap.intercept
		tap.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(transport.CloseIdleConnections)
	t.Cleanup(web.Close)
	tap.addr = web.Listener.Addr().String()
	return tap
}

func (tap *tap) count(resp *http.Response) error {
	body, err := io.ReadAll(resp.Body)
	resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	var page struct{ Data []json.RawMessage }
	if json.Unmarshal(body, &page) == nil && len(page.Data) > 0 {
		tap.mu.Lock()
		defer tap.mu.Unlock()
		tap.rows, tap.pages = tap.rows+len(page.Data), tap.pages+1
	}
	return err
}

type traffic struct {
	queries     []string
	rows, pages int
}

// take returns what has passed since it was last called.
func (tap *tap) take() traffic {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	seen := traffic{tap.queries, tap.rows, tap.pages}
	tap.queries, tap.rows, tap.pages = nil, 0, 0
	return seen
}

func (tap *tap) set(intercept func(http.ResponseWriter, *http.Request) bool) {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	tap.intercept = intercept
}

func open(t testing.TB, url string) *trino.Engine {
	engine, err := trino.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return engine
}

// A lake is a client of a server that has Trino as "lake" beside a DuckDB "cloud", and a plain DuckDB to compare with.
type lake struct {
	*tap
	t             testing.TB
	site          *server.Server
	hybrid, plain *sql.Conn
}

// newLake takes the end of Trino's URL, and options for the client.
func newLake(t testing.TB, path, options string) *lake {
	l := &lake{tap: newTap(t), t: t}
	l.site = sitetest.StartWith(t, server.Config{Databases: []server.Database{
		{Name: "cloud", Path: ":memory:"}, {Name: "lake", Engine: open(t, "trino://test@"+l.addr+"/"+path)}}})
	l.hybrid = oracle.Connect(t, oracle.Open(t, "hybridduck", "?remote="+l.site.URL()+options))
	l.plain = oracle.Connect(t, oracle.Open(t, "duckdb", ""))
	exec(t, l.plain, "ATTACH ':memory:' AS cloud", "ATTACH ':memory:' AS lake")
	return l
}

func (l *lake) both(statements ...string) {
	l.t.Helper()
	exec(l.t, l.plain, statements...)
	exec(l.t, l.hybrid, statements...)
}

func (l *lake) fetch(query string, args ...any) oracle.Result {
	return oracle.Fetch(context.Background(), l.hybrid, query, args...)
}

// same checks a query against plain DuckDB, in order if it ends with a sort, and returns what it asked of Trino.
func (l *lake) same(t testing.TB, query string, args ...any) traffic {
	t.Helper()
	l.take()
	want, got := oracle.Fetch(context.Background(), l.plain, query, args...), l.fetch(query, args...)
	seen := l.take()
	require.NoError(t, want.Err, query)
	require.NoError(t, got.Err, "%s\n%.3000s", query, seen.queries)
	if !strings.Contains(query[strings.LastIndex(query, ")")+1:], "ORDER BY") {
		slices.Sort(want.Rows)
		slices.Sort(got.Rows)
	}
	require.Equal(t, want, got, "%s\n%.3000s", query, seen.queries)
	return seen
}
