package hybridduck

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/internal/duck"
)

// QueryArrow runs any statement and streams its result as record batches, in the Arrow types that DuckDB exports
// under the connection's settings. Check the reader's Err after the last batch, and release it before closing c.
// A batch is valid until the next call of Next, unless it is retained.
func QueryArrow(ctx context.Context, c *sql.Conn, query string, args ...any) (array.RecordReader, error) {
	r := &recordReader{ctx: ctx, conn: c}
	r.references.Store(1)
	err := withConn(c, func(raw *conn.Conn) error {
		named, err := namedValues(raw, args)
		if err == nil {
			r.batches, r.done, err = raw.QueryArrow(ctx, query, named)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// namedValues converts arguments as database/sql does.
func namedValues(checker driver.NamedValueChecker, args []any) ([]driver.NamedValue, error) {
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		v := &named[i]
		v.Ordinal, v.Value = i+1, arg
		if arg, ok := arg.(sql.NamedArg); ok {
			v.Name, v.Value = arg.Name, arg.Value
		}
		err := checker.CheckNamedValue(v)
		if errors.Is(err, driver.ErrSkip) {
			v.Value, err = driver.DefaultParameterConverter.ConvertValue(v.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("hybridduck: argument %d: %w", i+1, err)
		}
	}
	return named, nil
}

type recordReader struct {
	ctx        context.Context
	conn       *sql.Conn
	batches    *duck.ArrowReader
	done       func() error // nil once the statement has ended
	references atomic.Int64
	batch      arrow.RecordBatch
	err        error
}

func (r *recordReader) Schema() *arrow.Schema { return r.batches.Schema }

func (r *recordReader) RecordBatch() arrow.RecordBatch { return r.batch }

func (r *recordReader) Record() arrow.RecordBatch { return r.batch }

func (r *recordReader) Err() error { return r.err }

func (r *recordReader) Next() bool {
	if r.dropBatch(); r.done == nil {
		return false
	}
	// Raw keeps the connection, whose settings the conversion reads, from being closed meanwhile.
	err := r.conn.Raw(func(any) (err error) {
		r.batch, err = r.batches.Next(r.ctx)
		return err
	})
	if err == nil {
		return true
	}
	if r.err = r.end(); !errors.Is(err, io.EOF) {
		r.err = err
	}
	return false
}

func (r *recordReader) dropBatch() {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
}

func (r *recordReader) end() error {
	done := r.done
	r.done = nil
	defer r.batches.Close()
	return r.conn.Raw(func(any) error { return done() })
}

func (r *recordReader) Retain() { r.references.Add(1) }

func (r *recordReader) Release() {
	if r.references.Add(-1) != 0 {
		return
	}
	if r.dropBatch(); r.done != nil {
		_ = r.end() // Nobody is left to hear of it. A connection that is closed has ended the statement itself.
	}
}
