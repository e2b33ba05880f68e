package duck

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// rows reads a relation. Most types go through a DuckDB chunk, so that duckdb-go converts them.
type rows struct {
	ctx     context.Context
	reader  *Reader
	shape   *shape
	onClose func() error

	chunk            mapping.DataChunk
	converter        duckdb.DataChunk
	columns          []rowsColumn
	first, next, end int   // rows of the batch; the chunk starts at first
	err              error // what Next returns once next reaches end
}

type rowsColumn struct {
	direct getter // nil if the converter has the column
	valid  bitmap
}

var (
	_ driver.RowsColumnTypeDatabaseTypeName = (*rows)(nil)
	_ driver.RowsColumnTypeScanType         = (*rows)(nil)
)

// Rows streams the relation with the values and column types that duckdb-go would give. It waits for
// the first batch, so a statement that fails early fails here. onClose, if not nil, runs once: when
// the rows are closed, or before an error is returned.
func (r *Relation) Rows(ctx context.Context, onClose func() error) (driver.Rows, error) {
	out := &rows{ctx: ctx, onClose: onClose}
	var err error
	if out.reader, err = r.NewReader(); err == nil {
		out.shape, err = r.waitShape(ctx)
	}
	if err == nil {
		err = out.load()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		_ = out.Close() // The first error explains the second.
		return nil, err
	}
	if err != nil {
		out.err = err
	}
	return out, nil
}

// Values returns every row. It suits small results.
func (r *Relation) Values(ctx context.Context) ([][]driver.Value, error) {
	rows, err := r.Rows(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all [][]driver.Value
	for width := len(rows.Columns()); ; {
		row := make([]driver.Value, width)
		if err := rows.Next(row); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
}

// load moves on to the next chunk. A type that duckdb-go cannot convert is an error of Next, as there.
func (r *rows) load() error {
	batch, part, err := r.reader.nextChunk(r.ctx)
	if err != nil {
		return err
	}
	r.columns = r.columns[:0]
	converted := false
	for i, t := range r.shape.types {
		d := batch.Column(i).Data()
		r.columns = append(r.columns, rowsColumn{directGetter(t, d, part), validity(d)})
		if r.columns[i].direct != nil {
			continue
		}
		if !converted {
			if err := r.resetChunk(); err != nil {
				return err
			}
			converted = true
		}
		fill(mapping.DataChunkGetVector(r.chunk, mapping.IdxT(i)), t.layout, d, part)
	}
	if converted {
		mapping.DataChunkSetSize(r.chunk, mapping.IdxT(part.count))
		r.err = readChunk(&r.converter, r.chunk, false)
	}
	if r.err == nil {
		r.first, r.next, r.end = part.start, part.start, part.start+part.count
	}
	return nil
}

func (r *rows) resetChunk() (err error) {
	if r.chunk.Ptr != nil {
		mapping.DataChunkReset(r.chunk)
		return nil
	}
	r.chunk, err = r.shape.newChunk()
	return err
}

func (r *rows) Next(dest []driver.Value) error {
	for r.next == r.end {
		if r.err != nil {
			return r.err
		}
		if err := r.load(); err != nil {
			r.err = err
		}
	}
	for i, c := range r.columns {
		switch {
		case !c.valid.valid(r.next):
			dest[i] = nil
		case c.direct != nil:
			dest[i] = c.direct(r.next)
		default:
			value, err := r.converter.GetValue(i, r.next-r.first)
			if err != nil {
				return err
			}
			if bit, ok := value.(duckdb.Bit); ok {
				value = bit.String()
			}
			dest[i] = value
		}
	}
	r.next++
	return nil
}

func (r *rows) Columns() []string {
	names := make([]string, len(r.shape.columns))
	for i, c := range r.shape.columns {
		names[i] = c.Name
	}
	return names
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string {
	name, _ := r.shape.types[i].driverInfo()
	return name
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	_, scanType := r.shape.types[i].driverInfo()
	return scanType
}

func (r *rows) Close() error {
	if r.chunk.Ptr != nil {
		mapping.DestroyDataChunk(&r.chunk)
	}
	r.next, r.err = r.end, ErrAbandoned
	if r.reader != nil && r.reader.r.once {
		r.reader.r.Finish(ErrAbandoned)
		r.reader.Close()
	}
	onClose := r.onClose
	if r.onClose = nil; onClose != nil {
		return onClose()
	}
	return nil
}
