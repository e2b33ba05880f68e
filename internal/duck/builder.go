package duck

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// A Builder makes relations of Go values, which it converts as duckdb-go's appender does. It must be closed.
type Builder struct {
	shape    *shape
	relation *Relation
	chunk    mapping.DataChunk
	setter   duckdb.DataChunk
	rows     int   // in chunk
	bytes    int   // of the strings in chunk
	sealed   int64 // bytes in relation
}

// NewBuilder fails for a type that duckdb-go cannot append.
func NewBuilder(columns []Column) (*Builder, error) {
	s, err := newShape(columns)
	if err != nil {
		return nil, err
	}
	b := &Builder{shape: s, relation: NewRelation(Options{Columns: columns})}
	if b.chunk, err = s.newChunk(); err != nil {
		return nil, err
	}
	if err := b.reset(); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Builder) reset() error {
	b.rows, b.bytes = 0, 0
	mapping.DataChunkReset(b.chunk)
	mapping.DataChunkSetSize(b.chunk, mapping.IdxT(vectorSize))
	return readChunk(&b.setter, b.chunk, true)
}

// Append adds a row, or else leaves the builder as it was.
func (b *Builder) Append(values []driver.Value) error {
	if len(values) != len(b.shape.types) {
		return fmt.Errorf("hybridduck: a row has %d values for %d columns", len(values), len(b.shape.types))
	}
	for i, v := range values {
		if err := b.set(i, v); err != nil {
			// The next row must not find this one's NULLs.
			return cmp.Or(b.seal(), fmt.Errorf("hybridduck: column %s: %w", QuoteName(b.shape.columns[i].Name), err))
		}
	}
	if b.rows++; b.rows == vectorSize || b.bytes > maxBatchBytes {
		return b.seal()
	}
	return nil
}

func (b *Builder) set(column int, value driver.Value) (err error) {
	defer func() {
		if p := recover(); p != nil { // duckdb-go asserts the types of nested values.
			err = fmt.Errorf("cannot convert a %T: %v", value, p)
		}
	}()
	switch v := value.(type) {
	case string:
		if b.bytes += len(v); b.shape.types[column].name == "VARCHAR" && !utf8.ValidString(v) {
			return errors.New("the string is not valid UTF-8")
		}
	case []byte:
		b.bytes += len(v)
	}
	return b.setter.SetValue(column, b.rows, value)
}

// seal moves the chunk's rows to the relation. A failure there fails the relation.
func (b *Builder) seal() error {
	if b.rows > 0 {
		err := new(exporter).rows(b.chunk, span{0, b.rows}, b.shape, func(batch arrow.RecordBatch) error {
			return b.relation.Append(context.Background(), batch, nil)
		})
		if err != nil {
			b.relation.Finish(err)
			return errors.Join(err, b.reset())
		}
		b.sealed = b.relation.Size()
	}
	return b.reset()
}

// Size is about how many bytes have been added since the last Take.
func (b *Builder) Size() int64 { return b.sealed + int64(b.bytes) }

// Take returns the rows so far as a finished relation, and starts a new one.
func (b *Builder) Take() *Relation {
	r := b.relation
	r.Finish(b.seal())
	b.relation, b.sealed = NewRelation(Options{Columns: b.shape.columns}), 0
	return r
}

// Close drops the rows that have not been taken.
func (b *Builder) Close() { mapping.DestroyDataChunk(&b.chunk) }
