package remote_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type table = [][]driver.Value

// A user is a session, with shorthands.
type user struct {
	t      testing.TB
	client *remote.Client
	*remote.Session
}

func dial(t testing.TB, addr, token string) user {
	return dialWith(t, remote.Config{Addr: addr, Token: token})
}

func dialWith(t testing.TB, config remote.Config) user {
	c := remote.NewClient(config)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return user{t, c, c.NewSession()}
}

func connect(t testing.TB, s *server.Server) user { return dial(t, s.Addr(), s.Token()) }

func connectOver(t testing.TB, s *server.Server, p link.Profile) (user, *link.Link) {
	l, err := link.Start(s.Addr(), p)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return dial(t, l.Addr(), s.Token()), l
}

func named(args []any) (out []driver.NamedValue) {
	for i, arg := range args {
		nv, ok := arg.(driver.NamedValue)
		if !ok {
			nv.Value = arg
		}
		nv.Ordinal = i + 1
		out = append(out, nv)
	}
	return out
}

func (u user) start(h remote.Header) *remote.Statement {
	u.t.Helper()
	st, err := u.Start(u.t.Context(), h)
	require.NoError(u.t, err)
	u.t.Cleanup(st.Close)
	return st
}

// fetch runs one query as a statement of its own.
func (u user) fetch(ctx context.Context, h remote.Header, sql string, args ...any) (*duck.Relation, remote.StepStats, error) {
	st, err := u.Start(ctx, h)
	if err != nil {
		return nil, remote.StepStats{}, err
	}
	defer st.Close()
	result := duck.NewRelation(duck.Options{})
	stats, err := st.Query(remote.Query{SQL: sql, Args: named(args), Last: true}, result).Wait(context.WithoutCancel(ctx))
	return result, stats, err
}

func (u user) try(h remote.Header, sql string, args ...any) (table, error) {
	result, _, err := u.fetch(u.t.Context(), h, sql, args...)
	if err != nil {
		return nil, err
	}
	return result.Values(u.t.Context())
}

var (
	reading = remote.Header{}
	writing = remote.Header{Write: true}
)

func (u user) must(h remote.Header, sql string, args ...any) table {
	u.t.Helper()
	rows, err := u.try(h, sql, args...)
	require.NoError(u.t, err, sql)
	return rows
}

func (u user) exec(sql string, args ...any) { u.t.Helper(); u.must(writing, sql, args...) }

func (u user) value(sql string, args ...any) driver.Value {
	u.t.Helper()
	return u.must(reading, sql, args...)[0][0]
}

// write runs a write whose rows are not wanted.
func (u user) write(sql string) (remote.StepStats, error) {
	st, err := u.Start(u.t.Context(), writing)
	if err != nil {
		return remote.StepStats{}, err
	}
	defer st.Close()
	return st.Query(remote.Query{SQL: sql, Last: true}, nil).Wait(u.t.Context())
}

// local opens a plain DuckDB.
func local(t testing.TB) *duck.Conn {
	t.Helper()
	db, err := duckdb.NewConnector("", nil)
	require.NoError(t, err)
	raw, err := db.Connect(t.Context())
	require.NoError(t, err)
	c, err := duck.Wrap(raw.(*duckdb.Conn))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(c.Close(), db.Close())) })
	return c
}

func relationOf(t testing.TB, c *duck.Conn, sql string) *duck.Relation {
	t.Helper()
	r := duck.NewRelation(duck.Options{})
	_, err := c.Run(t.Context(), sql, nil, r)
	require.NoError(t, err, sql)
	return r
}

func valuesOf(t testing.TB, r *duck.Relation) table {
	t.Helper()
	rows, err := r.Values(t.Context())
	require.NoError(t, err)
	return rows
}

func requireType(t testing.TB, want duckdb.ErrorType, err error, context ...any) {
	t.Helper()
	e, ok := errors.AsType[*duckdb.Error](err)
	require.True(t, ok, "%v: %v", context, err)
	require.Equal(t, want, e.Type, "%v: %v", context, err)
}

func get(s *server.Server, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

// requireIdle waits until the site has no open statement or transaction.
func requireIdle(t testing.TB, s *server.Server) {
	t.Helper()
	requireMetric(t, s, "open_statements 0")
}

// requireMetric waits for a line of the site's metrics.
func requireMetric(t testing.TB, s *server.Server, line string) {
	t.Helper()
	require.Eventually(t, func() bool {
		return strings.Contains(get(s, "/metrics").Body.String(), "\nhybridduck_"+line+"\n")
	}, 30*time.Second, 5*time.Millisecond)
}
