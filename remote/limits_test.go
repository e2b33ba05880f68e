package remote_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/server"
)

const endless = "SELECT max(hash(range)) FROM range(100000000000000)"

func serveWithin(t *testing.T, l server.Limits) (*server.Server, user) {
	s := sitetest.StartWith(t, server.Config{Limits: l})
	return s, connect(t, s)
}

func TestLimitsOfSize(t *testing.T) {
	s, u := serveWithin(t, server.Limits{UploadBytes: 1 << 20, Memory: "64MB"})
	for want, sql := range map[string]string{
		"16 MiB":                  "SELECT '" + strings.Repeat("x", 17<<20) + "'",
		"more than 1000 brackets": "SELECT " + strings.Repeat("(", 1001) + "1" + strings.Repeat(")", 1001),
		"expression depth":        "SELECT 1" + strings.Repeat("+1", 1001),
		"Out of Memory":           "SELECT len(list(range)) FROM range(100000000)",
	} {
		_, err := u.try(reading, sql)
		require.ErrorContains(t, err, want)
	}
	_, err := u.try(reading, "SELECT length(?)", strings.Repeat("x", protocol.MaxMessage))
	require.ErrorContains(t, err, "64 MiB")

	st := u.start(reading)
	st.Upload(1, relationOf(t, local(t), "FROM range(500000)"))
	_, err = st.Query(remote.Query{SQL: "SELECT sum(c0) FROM hybridduck_input(1)", Last: true}, nil).Wait(t.Context())
	require.ErrorContains(t, err, "limit of 1048576 bytes")
	_, err = u.start(reading).Keep(1, remote.Query{SQL: "FROM range(500000)"}).Wait(t.Context())
	requireType(t, duckdb.ErrorTypeOutOfMemory, err)
	requireIdle(t, s)
	require.Equal(t, int32(1), u.value("SELECT 1"))
}

func TestLimitsOfNumber(t *testing.T) {
	s, u := serveWithin(t, server.Limits{Connections: 1, Statements: 1})
	u.Begin(true)
	u.value("SELECT 1")
	_, err := user{t, u.client, u.client.NewSession()}.try(reading, "SELECT 1")
	require.ErrorContains(t, err, "limit of 1 open statements")
	err = connect(t, s).client.Ping(t.Context())
	require.ErrorIs(t, err, remote.ErrUnavailable)
	require.ErrorContains(t, err, "limit of 1 connections")
}

func TestLimitsOfTime(t *testing.T) {
	s, u := serveWithin(t, server.Limits{StatementTime: 200 * time.Millisecond})
	_, err := u.try(reading, endless)
	requireType(t, duckdb.ErrorTypeInterrupt, err)
	require.ErrorContains(t, err, "limit of 200ms")
	u.unread()
	requireIdle(t, s)

	s, u = serveWithin(t, server.Limits{IdleTime: 500 * time.Millisecond})
	u.Begin(false)
	u.exec("CREATE TABLE t(i INT)")
	requireIdle(t, s)
	require.ErrorContains(t, u.Commit(t.Context()), "idle for 500ms")
}

func TestGuessingStopsButKnownClientsReturn(t *testing.T) {
	var log bytes.Buffer
	s := sitetest.StartWith(t, server.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	_, pin, _ := strings.Cut(s.Token(), ".")
	guess := func(n int) error { return dial(t, s.Addr(), fmt.Sprintf("%032d.%s", n, pin)).client.Ping(t.Context()) }
	for range 25 {
		require.ErrorContains(t, guess(0), "unknown or has been revoked")
	}
	require.NoError(t, connect(t, s).client.Ping(t.Context()))
	for n := range 20 {
		require.ErrorContains(t, guess(n), "unknown or has been revoked")
	}
	require.ErrorContains(t, guess(20), "limit of 20 wrong tokens")
	err := dial(t, s.Addr(), newToken(t, s, server.Grant{Name: "guessed"})).client.Ping(t.Context())
	require.ErrorIs(t, err, remote.ErrUnauthorized)
	require.NoError(t, connect(t, s).client.Ping(t.Context()))
	require.Contains(t, get(s, "/metrics").Body.String(), "\nhybridduck_failed_logins_total 47\n")
	require.NoError(t, s.Close())
	require.Equal(t, 20, strings.Count(log.String(), "log-in refused"))
}

func TestTheLimitOnInputsIsForAllStatementsTogether(t *testing.T) {
	s, u := serveWithin(t, server.Limits{UploadBytes: 1 << 20})
	keep := func() (*remote.Statement, error) {
		st := u.start(reading)
		_, err := st.Keep(1, remote.Query{SQL: "FROM range(80000)"}).Wait(t.Context())
		return st, err
	}
	first, err := keep()
	require.NoError(t, err)
	_, err = keep()
	requireType(t, duckdb.ErrorTypeOutOfMemory, err)
	first.Close()
	requireIdle(t, s)
	require.Eventually(t, func() bool {
		st, err := keep()
		st.Close()
		return err == nil
	}, 10*time.Second, time.Millisecond)
}
