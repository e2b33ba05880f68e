package main

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/remote"
)

// A limit on the size of files stands in for a full disk. It fails a checkpoint, after which DuckDB refuses the database.
func TestServeExitsWhenDuckDBInvalidatesADatabase(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	var log bytes.Buffer
	config, status := launchServe(ctx, t, dir, &log)
	client := remote.NewClient(config)
	defer client.Close()
	session := client.NewSession()
	// The limit is the whole process's, so the database is made larger than any file of the test runner's.
	for _, sql := range []string{"CREATE TABLE large AS SELECT hash(range) FROM range(500000)", "CHECKPOINT", "CREATE TABLE t AS SELECT hash(range) FROM range(100000)"} {
		require.NoError(t, writeTo(ctx, session, sql))
	}
	signal.Ignore(syscall.SIGXFSZ)

	info, err := os.Stat(filepath.Join(dir, "cloud.duckdb"))
	require.NoError(t, err)
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(info.Size()) + 64<<10, Max: limit.Max}))
	err = writeTo(ctx, session, "CHECKPOINT")
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	require.Error(t, err)
	select {
	case got := <-status:
		require.Equal(t, 1, got)
		require.Contains(t, log.String(), "must be opened again")
	case <-time.After(30 * time.Second):
		require.Fail(t, "the server goes on", err)
	}

	config, _ = launchServe(ctx, t, dir, io.Discard)
	again := remote.NewClient(config)
	defer again.Close()
	require.NoError(t, writeTo(ctx, again.NewSession(), "SELECT if(count(*) = 100000, 1, error('rows were lost')) FROM t"))
}
