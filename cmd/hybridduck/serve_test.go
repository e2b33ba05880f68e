package main

import (
	"bytes"
	"context"
	"database/sql"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/remote"
)

// launchServe runs the command until ctx ends or it fails.
func launchServe(ctx context.Context, t *testing.T, dir string, log io.Writer) (remote.Config, <-chan int) {
	t.Helper()
	urlFile := filepath.Join(dir, "state", "url")
	_ = os.Remove(urlFile)
	status, done := make(chan int, 1), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		status <- run(ctx, []string{"serve", "cloud=" + filepath.Join(dir, "cloud.duckdb"), "--listen", "127.0.0.1:0",
			"--state", filepath.Join(dir, "state"), "--log-level", "debug", "--shutdown-time", "100ms"}, io.Discard, log)
	}()
	require.Eventually(t, func() bool { _, err := os.Stat(urlFile); return err == nil }, 30*time.Second, 5*time.Millisecond)
	info, err := os.Stat(urlFile)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	text, err := os.ReadFile(urlFile)
	require.NoError(t, err)
	config, err := remote.ParseURL(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return config, status
}

// startServe runs the command until stop, which returns its log.
func startServe(t *testing.T, dir string) (config remote.Config, stop func() string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var log bytes.Buffer
	config, status := launchServe(ctx, t, dir, &log)
	return config, func() string {
		cancel()
		require.Zero(t, <-status, log.String())
		return log.String()
	}
}

func runCommand(t *testing.T, args ...string) (status int, output string) {
	var out bytes.Buffer
	return run(t.Context(), args, &out, &out), strings.TrimSpace(out.String())
}

func writeTo(ctx context.Context, s *remote.Session, sql string) error {
	st, err := s.Start(ctx, remote.Header{Write: true})
	if err != nil {
		return err
	}
	defer st.Close()
	_, err = st.Query(remote.Query{SQL: sql, Last: true}, nil).Wait(ctx)
	return err
}

func TestServeTokenAndBackup(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	state := "--state=" + filepath.Join(dir, "state")
	config, stop := startServe(t, dir)
	owner := remote.NewClient(config)
	defer owner.Close()
	session := owner.NewSession()
	require.NoError(t, writeTo(ctx, session, "CREATE TABLE t AS SELECT range AS i, 'private value' AS s FROM range(300000)"))
	require.NoError(t, writeTo(ctx, session, "CREATE VIEW v AS FROM t"))
	require.Error(t, writeTo(ctx, session, "SELECT s::INT FROM t"))

	status, token := runCommand(t, "token", "create", "reports", "--read-only", "--expires=1h", "--database=cloud", "--database=later", state)
	require.Zero(t, status, token)
	reader := remote.NewClient(remote.Config{Addr: config.Addr, Token: token})
	defer reader.Close()
	require.ErrorContains(t, writeTo(ctx, reader.NewSession(), "DELETE FROM t"), "read-only")
	require.ErrorContains(t, reader.Backup(ctx, "cloud", io.Discard), "read-write")
	_, list := runCommand(t, "token", "list", state)
	require.Regexp(t, `owner +read-write +never +\*\nreports +read-only +\d\S+ +cloud,later`, list)
	stored, err := os.ReadFile(filepath.Join(dir, "state", "tokens", "reports.json"))
	require.NoError(t, err)
	require.NotContains(t, string(stored), token[:20])
	status, _ = runCommand(t, "token", "revoke", "reports", state)
	require.Zero(t, status)
	require.Eventually(t, func() bool { return reader.Ping(ctx) != nil }, 30*time.Second, 20*time.Millisecond)
	require.ErrorIs(t, reader.Ping(ctx), remote.ErrUnauthorized)

	session.Begin(false)
	require.NoError(t, writeTo(ctx, session, "DELETE FROM t"))
	copyPath := filepath.Join(dir, "copy.duckdb")
	status, output := runCommand(t, "backup", state, "cloud", copyPath)
	require.Zero(t, status, output)
	status, output = runCommand(t, "backup", state, "cloud", copyPath)
	require.Equal(t, 1, status)
	require.Contains(t, output, "exists already")
	db, err := sql.Open("duckdb", copyPath)
	require.NoError(t, err)
	defer db.Close()
	var rows int
	require.NoError(t, db.QueryRow("SELECT count(*) FROM v").Scan(&rows))
	require.Equal(t, 300000, rows)

	log := stop()
	require.Contains(t, log, "result=failed")
	require.NotContains(t, log, config.Token[:20])
	require.NotContains(t, log, "private value")
	again, stop := startServe(t, dir)
	defer stop()
	require.Equal(t, config.Token, again.Token)
}

func TestBadCommandLines(t *testing.T) {
	state, files := "--state="+t.TempDir(), t.TempDir()
	for want, args := range map[string][]string{
		"Usage: hybridduck COMMAND": {"nothing"},
		"Usage: hybridduck serve":   {"serve"},
		"Usage: hybridduck token":   {"token", "create"},
		"is not NAME=PATH":          {"serve", state, "file.duckdb"},
		"a name other than memory":  {"serve", state, "memory=:memory:"},
		"already exists":            {"serve", state, "a=:memory:", "A=:memory:"},
		"holds the private file":    {"serve", state, "--allow-dir", files, "--url-file", filepath.Join(files, "url"), "a=:memory:"},
		"cannot be empty":           {"token", state, "create", "x", "--database="},
		"a token's name":            {"token", state, "create", "../x"},
		"no token of that name":     {"token", state, "revoke", "../key"},
	} {
		status, output := runCommand(t, args...)
		require.NotZero(t, status, args)
		require.Contains(t, output, want)
	}
}
