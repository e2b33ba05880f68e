package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// backup copies a snapshot of a database to a temporary file, sends that, and returns its size.
func (r *request) backup(f protocol.Frame) (size int64, err error) {
	var m protocol.Backup
	if err := f.Decode(&m); err != nil {
		return 0, err
	}
	e := r.server.engine
	switch {
	case r.grant.ReadOnly: // It fills the server's disk for a while.
		return 0, refusal("a backup needs a read-write token")
	case !r.scope.has(m.Database):
		return 0, fmt.Errorf("there is no database named %.100q", m.Database)
	case e.foreign.named(m.Database) != nil:
		return 0, fmt.Errorf("the tables of %.100q are another engine's, so it has nothing to back up", m.Database)
	case hasName(e.catalog(r.scope).partial, m.Database):
		return 0, refusal("%.100q holds definitions that reach beyond the token's databases, which a backup would show", m.Database)
	case !e.backingUp.TryLock():
		return 0, unavailable("another backup is running")
	}
	defer e.backingUp.Unlock()
	dir, err := os.MkdirTemp(e.tempDir, "backup-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "copy.duckdb")
	if err := e.copyDatabase(r.stream.Context(), m.Database, path); err != nil {
		return 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	r.server.log.Info("backup", "database", m.Database, "name", r.name)
	for buf := make([]byte, 1<<20); ; {
		n, err := file.Read(buf)
		if errors.Is(err, io.EOF) {
			return size, nil
		}
		size += int64(n)
		r.add(protocol.KindFilePart, 0, new(protocol.FilePart(buf[:n])))
		if err := errors.Join(err, r.flush()); err != nil {
			return 0, err
		}
	}
}

// copyDatabase writes a whole DuckDB file at path, which must be in the temporary folder.
func (e *engine) copyDatabase(ctx context.Context, database, path string) error {
	w, err := e.acquire(e.whole)
	if err != nil {
		return err
	}
	w.marked = true
	defer e.release(w)
	target := duck.QuoteName("backup_" + rand.Text())
	if _, err := w.Run(ctx, "ATTACH "+duck.QuoteString(path)+" AS "+target, nil, nil); err != nil {
		return err
	}
	// Others' transactions may hold the copy open, so DETACH alone need not empty its log into the file.
	_, err = w.Run(ctx, "BEGIN; COPY FROM DATABASE "+duck.QuoteName(database)+" TO "+target+"; COMMIT; CHECKPOINT "+target, nil, nil)
	_ = w.control("ROLLBACK") // There is something to roll back only after an error.
	_, detachErr := w.Run(context.WithoutCancel(ctx), "DETACH "+target, nil, nil)
	if log, statErr := os.Stat(path + ".wal"); err == nil && statErr == nil && log.Size() > 0 {
		err = errors.New("DuckDB left part of the copy in its log; try again")
	}
	return errors.Join(err, detachErr)
}
