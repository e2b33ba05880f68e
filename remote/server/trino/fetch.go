package trino

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/foreign"
)

// A batch of text ends at either limit.
const (
	batchRows  = 2048
	batchBytes = 1 << 20
)

// A fetch is a query whose every column is text, and the type that each stands for. Text keeps what the client
// library's Go values would lose, and leaves the parsing to DuckDB.
type fetch struct {
	engine *Engine
	sql    string
	types  []*dataType
}

func (f *fetch) Columns() []duck.Column {
	columns := make([]duck.Column, len(f.types))
	for i, t := range f.types {
		columns[i] = duck.Column{Name: "c" + strconv.Itoa(i), Type: t.name}
	}
	return columns
}

func (f *fetch) Run(ctx context.Context, columns []int, into *duck.Relation) {
	e := f.engine
	e.mu.Lock()
	if e.closed {
		e.mu.Unlock()
		into.Finish(errors.New("the connection to Trino is closed"))
		return
	}
	e.running.Add(1)
	e.mu.Unlock()
	defer e.running.Done()

	conn, err := foreign.Connect(e.parser)
	if err != nil {
		into.Finish(err)
		return
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	shape := f.Columns()
	for i := range shape {
		shape[i].Type = "VARCHAR"
	}
	text := duck.NewRelation(duck.Options{Columns: shape, Once: true})
	e.running.Go(func() { text.Finish(f.download(ctx, shape, text)) })

	items := make([]string, len(columns))
	for i, c := range columns {
		items[i] = f.types[c].parse("c" + strconv.Itoa(c))
	}
	conn.SetInput(0, text)
	_, _ = conn.Run(ctx, fmt.Sprintf("SELECT %s FROM %s(0)", strings.Join(items, ", "), duck.InputFunction), nil, into) // into gets the error.
}

func (f *fetch) download(ctx context.Context, shape []duck.Column, into *duck.Relation) error {
	schema, err := into.Declare(shape)
	if err != nil {
		return err
	}
	builder := array.NewRecordBuilder(memory.NewGoAllocator(), schema)
	var rows, bytes int
	flush := func() error {
		rows, bytes = 0, 0
		return into.Append(ctx, builder.NewRecordBatch(), nil)
	}
	err = f.engine.client.query(ctx, f.sql, func(row []sql.NullString) error {
		if len(row) != len(shape) {
			return fmt.Errorf("it gave %d columns where %d were expected", len(row), len(shape))
		}
		for i, v := range row {
			if column := builder.Field(i).(*array.StringBuilder); v.Valid {
				column.Append(v.String)
			} else {
				column.AppendNull()
			}
			bytes += len(v.String)
		}
		if rows++; rows == batchRows || bytes >= batchBytes {
			return flush()
		}
		return nil
	})
	if err != nil {
		return f.engine.client.explain(err)
	}
	return flush()
}
