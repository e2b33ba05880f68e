package main

import (
	"bytes"
	"io"
	"os"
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
	require.NoError(t, writeTo(ctx, session, "CREATE TABLE t AS SELECT hash(range) AS i FROM range(1000)"))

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
	require.NoError(t, writeTo(ctx, again.NewSession(), "SELECT if(count(*) = 1000, 1, error('rows were lost')) FROM t"))
}
