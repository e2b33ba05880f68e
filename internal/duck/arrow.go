package duck

/*
#include <stdint.h>
#include <stdlib.h>

void duckdb_connection_get_arrow_options(void *connection, void **options);
void duckdb_destroy_arrow_options(void **options);
void *duckdb_to_arrow_schema(void *options, void **types, char **names, uint64_t count, void *schema);
void *duckdb_data_chunk_to_arrow(void *options, void *chunk, void *array);
*/
import "C"

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/cdata"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// An ArrowReader gives a relation's rows in the Arrow types that DuckDB exports. A relation's own batches follow
// DuckDB's storage, which no other Arrow program would understand.
type ArrowReader struct {
	Schema *arrow.Schema

	options unsafe.Pointer
	reader  *Reader
	shape   *shape
	direct  bool // every column can do without DuckDB
}

// NewArrowReader follows the connection's Arrow settings. The reader must be closed, and not be read once the
// connection is.
func (c *Conn) NewArrowReader(ctx context.Context, r *Relation) (_ *ArrowReader, err error) {
	a := &ArrowReader{}
	if a.shape, err = r.waitShape(ctx); err != nil {
		return nil, err
	}
	if a.reader, err = r.NewReader(); err != nil {
		return nil, err
	}
	var options unsafe.Pointer
	C.duckdb_connection_get_arrow_options(c.raw.Ptr, &options)
	a.options = options
	types, names := make([]unsafe.Pointer, len(a.shape.types)), make([]*C.char, len(a.shape.types))
	for i, t := range a.shape.types {
		types[i], names[i] = t.logical.Ptr, C.CString(a.shape.columns[i].Name)
		defer C.free(unsafe.Pointer(names[i]))
	}
	schema := C.calloc(1, C.size_t(unsafe.Sizeof(cdata.CArrowSchema{})))
	defer C.free(schema)
	if err = takeError(C.duckdb_to_arrow_schema(options, &types[0], &names[0], C.uint64_t(len(types)), schema)); err == nil {
		a.Schema, err = cdata.ImportCArrowSchema((*cdata.CArrowSchema)(schema))
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	a.direct = slices.EqualFunc(a.shape.types, a.Schema.Fields(), func(t *dataType, f arrow.Field) bool { return retypable(t.layout, f.Type) })
	return a, nil
}

func takeError(ptr unsafe.Pointer) error {
	if ptr == nil {
		return nil
	}
	data := mapping.ErrorData{Ptr: ptr}
	defer mapping.DestroyErrorData(&data)
	return errors.New("hybridduck: export to Arrow: " + mapping.ErrorDataMessage(data))
}

// Next returns a batch, which the caller releases, or io.EOF after the last.
func (a *ArrowReader) Next(ctx context.Context) (arrow.RecordBatch, error) {
	if !a.direct {
		return a.export(ctx)
	}
	batch, err := a.reader.Next(ctx)
	if err != nil {
		return nil, err
	}
	columns := make([]arrow.Array, batch.NumCols())
	for i := range columns {
		columns[i] = array.MakeFromData(retype(batch.Column(i).Data(), a.Schema.Field(i).Type))
	}
	return array.NewRecordBatch(a.Schema, columns, batch.NumRows()), nil
}

// export has DuckDB convert the next chunk.
func (a *ArrowReader) export(ctx context.Context) (arrow.RecordBatch, error) {
	batch, rows, err := a.reader.nextChunk(ctx)
	if err != nil {
		return nil, err
	}
	chunk, err := a.shape.newChunk()
	if err != nil {
		return nil, err
	}
	defer mapping.DestroyDataChunk(&chunk)
	for i, t := range a.shape.types {
		fill(mapping.DataChunkGetVector(chunk, mapping.IdxT(i)), t.layout, batch.Column(i).Data(), rows)
	}
	mapping.DataChunkSetSize(chunk, mapping.IdxT(rows.count))
	exported := C.calloc(1, C.size_t(unsafe.Sizeof(cdata.CArrowArray{})))
	defer C.free(exported)
	if err := takeError(C.duckdb_data_chunk_to_arrow(a.options, chunk.Ptr, exported)); err != nil {
		return nil, err
	}
	return cdata.ImportCRecordBatchWithSchema((*cdata.CArrowArray)(exported), a.Schema)
}

// Close frees the reader, but not the batches that it has given.
func (a *ArrowReader) Close() {
	options := a.options
	a.options = nil
	C.duckdb_destroy_arrow_options(&options)
	a.reader.Close()
}

func (s *shape) newChunk() (mapping.DataChunk, error) {
	types := make([]mapping.LogicalType, len(s.types))
	for i, t := range s.types {
		types[i] = t.logical
	}
	chunk := mapping.CreateDataChunk(types)
	runtime.KeepAlive(s)
	if chunk.Ptr == nil {
		return chunk, errors.New("hybridduck: DuckDB could not allocate a chunk")
	}
	return chunk, nil
}
