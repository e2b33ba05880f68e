package duck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

// maxUnread is how many bytes the producer of a Once relation may be ahead of its reader.
const maxUnread = 8 << 20

// ErrAbandoned ends a Once relation whose rows were closed early.
var ErrAbandoned = errors.New("hybridduck: the result was closed before its end")

// Options configure a Relation.
type Options struct {
	// Columns, if set, spares readers the wait for the producer, whose types must then be the same.
	Columns []Column
	// Estimate is the row count that DuckDB is told until the relation is complete.
	Estimate int64
	// Relevant, if not zero, is the most rows that DuckDB is ever told: those that are expected to find a match.
	Relevant int64
	// Once allows a single scan. What it has read is freed, and the producer waits for it.
	Once bool
}

// A Relation is an append-only sequence of typed rows, which may be read while it is being filled.
// It lives in Go memory, so there is nothing to release. It is safe for concurrent use.
type Relation struct {
	estimate int64
	relevant int64
	once     bool

	mu       sync.Mutex
	changed  chan struct{} // closed at the next change; nil while nobody waits
	shape    *shape
	batches  []sizedBatch // of a Once relation, only the unread ones
	rows     int64
	size     int64
	unread   int64
	spool    bool
	read     bool // a reader has been made
	discard  bool // the only reader has gone
	finished bool
	err      error
}

type sizedBatch struct {
	arrow.RecordBatch
	size int64
	slab *Slab // nil unless nothing else refers to it
}

// A shape is the immutable description of a relation's columns.
type shape struct {
	columns []Column
	types   []*dataType
	schema  *arrow.Schema
}

func newShape(columns []Column) (*shape, error) {
	if len(columns) == 0 {
		return nil, errors.New("hybridduck: a relation needs a column")
	}
	types, err := typesOf(columns)
	if err != nil {
		return nil, err
	}
	s := &shape{columns: slices.Clone(columns), types: types}
	fields := make([]arrow.Field, len(types))
	for i, t := range types {
		s.columns[i].Type = t.name
		fields[i] = arrow.Field{Name: inputColumn(i), Type: t.arrow, Nullable: true}
	}
	s.schema = arrow.NewSchema(fields, nil)
	return s, nil
}

func inputColumn(i int) string { return "c" + strconv.Itoa(i) }

func sameTypes(got, want []*dataType) error {
	if len(got) != len(want) {
		return fmt.Errorf("hybridduck: got %d columns where %d were expected", len(got), len(want))
	}
	for i, t := range got {
		if t.name != want[i].name {
			return fmt.Errorf("hybridduck: column %d is %s where %s was expected", i+1, t.name, want[i].name)
		}
	}
	return nil
}

// NewRelation returns an empty relation. Bad columns in o make a relation that has failed.
func NewRelation(o Options) *Relation {
	r := &Relation{estimate: o.Estimate, relevant: o.Relevant, once: o.Once}
	if o.Columns != nil {
		r.shape, r.err = newShape(o.Columns)
		r.finished = r.err != nil
	}
	return r
}

// await returns when ready does, or ctx ends. It and ready run with r.mu held.
func (r *Relation) await(ctx context.Context, ready func() bool) error {
	for !ready() {
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
			r.mu.Lock()
		case <-ctx.Done():
			r.mu.Lock()
			return ctx.Err()
		}
	}
	return nil
}

func (r *Relation) notify() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Declare sets the columns, as a producer must before it appends, and returns the schema of the batches.
func (r *Relation) Declare(columns []Column) (*arrow.Schema, error) {
	s, err := r.declare(columns)
	if err != nil {
		return nil, err
	}
	return s.schema, nil
}

func (r *Relation) declare(columns []Column) (*shape, error) {
	s, err := newShape(columns)
	if err != nil {
		return nil, err
	}
	return s, r.adopt(s)
}

func (r *Relation) adopt(s *shape) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shape != nil {
		return sameTypes(s.types, r.shape.types)
	}
	r.shape = s
	r.notify()
	return nil
}

// Append validates a batch from outside the process and adds it. It waits while the reader of a
// Once relation is too far behind. A relation that has finished drops the batch. slab, if not nil,
// holds the batch, which the caller then must not use again.
func (r *Relation) Append(ctx context.Context, batch arrow.RecordBatch, slab *Slab) error {
	s, err := r.waitShape(ctx)
	if err != nil {
		return err
	}
	if err := validateBatch(batch, s); err != nil {
		return err
	}
	_, err = r.push(ctx, batch, slab)
	return err
}

// push adds a valid batch, unless the relation has finished.
func (r *Relation) push(ctx context.Context, batch arrow.RecordBatch, slab *Slab) (open bool, err error) {
	size := BatchSize(batch)
	if !r.once { // Its batches may come to be shared with a Once relation.
		slab = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err = r.await(ctx, func() bool { return !r.once || r.spool || r.finished || r.unread < maxUnread })
	if err != nil || r.finished {
		return false, err
	}
	r.store(sizedBatch{batch, size, slab})
	return true, nil
}

// store runs with r.mu held.
func (r *Relation) store(b sizedBatch) {
	if r.finished {
		return
	}
	r.rows += b.NumRows()
	r.size += b.size
	if !r.discard && b.NumRows() > 0 {
		r.batches = append(r.batches, b)
		r.unread += b.size
		r.notify()
	}
}

// BatchSize returns about how many bytes of memory a batch holds.
func BatchSize(batch arrow.RecordBatch) (size int64) {
	for _, c := range batch.Columns() {
		size += dataSize(c.Data())
	}
	return size
}

func dataSize(d arrow.ArrayData) (size int64) {
	size = 200 // the structures around the buffers
	for i := range d.Buffers() {
		size += int64(len(buffer(d, i)))
	}
	for _, child := range d.Children() {
		size += dataSize(child)
	}
	return size
}

// Finish ends the relation, with an error unless it is complete. The first call wins. A consumer may
// call it to make the producer stop.
func (r *Relation) Finish(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return
	}
	if err == nil && r.shape == nil {
		err = errors.New("hybridduck: the statement returned no columns")
	}
	r.finished, r.err = true, err
	r.notify()
}

// Spool lifts the back-pressure of a Once relation, so that its producer runs to the end.
func (r *Relation) Spool() { r.setSpool(true) }

// Throttle undoes Spool.
func (r *Relation) Throttle() { r.setSpool(false) }

func (r *Relation) setSpool(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spool = on
	r.notify()
}

func (r *Relation) waitShape(ctx context.Context) (*shape, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.await(ctx, func() bool { return r.shape != nil || r.finished }); err != nil {
		return nil, err
	}
	if r.shape == nil {
		return nil, r.err
	}
	return r.shape, nil
}

// Columns waits until the columns are known. The caller must not change them.
func (r *Relation) Columns(ctx context.Context) ([]Column, error) {
	s, err := r.waitShape(ctx)
	if err != nil {
		return nil, err
	}
	return s.columns, nil
}

// Wait returns once the relation has finished, with the producer's error.
func (r *Relation) Wait(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.await(ctx, func() bool { return r.finished }); err != nil {
		return err
	}
	return r.err
}

// Len returns the rows appended so far, and whether they are all.
func (r *Relation) Len() (rows int64, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rows, r.finished && r.err == nil
}

// Cardinality returns the row count if the relation is complete, and otherwise the best estimate.
func (r *Relation) Cardinality() (rows int64, exact bool) {
	if rows, exact = r.Len(); exact {
		return rows, true
	}
	return max(rows, r.estimate), false
}

// Relevant returns Options.Relevant.
func (r *Relation) Relevant() int64 { return r.relevant }

// Size returns the bytes appended so far.
func (r *Relation) Size() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size
}

// Held returns the bytes that the relation holds now.
func (r *Relation) Held() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unread
}

// Once reports whether the relation allows only one scan.
func (r *Relation) Once() bool { return r.once }

// A Reader is one scan of a relation, for one goroutine.
type Reader struct {
	r    *Relation
	next int
	slab *Slab // of the last batch of a Once relation

	batch arrow.RecordBatch // being cut into chunks
	done  int               // rows of batch already given out
}

// NewReader starts a scan.
func (r *Relation) NewReader() (*Reader, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.once && r.read {
		return nil, errors.New("hybridduck: a second scan of a relation that allows one")
	}
	r.read = true
	return &Reader{r: r}, nil
}

// Next waits for the next batch. After the last it returns io.EOF, or the producer's error.
func (rd *Reader) Next(ctx context.Context) (arrow.RecordBatch, error) {
	r := rd.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.await(ctx, rd.ready); err != nil {
		return nil, err
	}
	if rd.next == len(r.batches) {
		if r.err == nil {
			return nil, io.EOF
		}
		if errors.Is(r.err, io.EOF) { // It must not pass for the end.
			return nil, errors.New(r.err.Error())
		}
		return nil, r.err
	}
	batch := r.batches[rd.next]
	if r.once {
		r.batches[0], r.batches, rd.slab = sizedBatch{}, r.batches[1:], batch.slab
		if r.unread -= batch.size; r.unread < maxUnread/2 { // A producer that waits then has a run of work.
			r.notify()
		}
	} else {
		rd.next++
	}
	return batch.RecordBatch, nil
}

// Recycle promises that the last batch will not be used again.
func (rd *Reader) Recycle() {
	rd.slab.recycle()
	rd.slab = nil
}

func (rd *Reader) ready() bool { return rd.next < len(rd.r.batches) || rd.r.finished }

// Ready reports whether Next would return without waiting, now or within the given time.
func (rd *Reader) Ready(within time.Duration) bool {
	rd.r.mu.Lock()
	defer rd.r.mu.Unlock()
	if rd.ready() {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	return rd.r.await(ctx, rd.ready) == nil
}

// nextChunk returns the next rows that fit a DuckDB chunk. They last until the next call.
func (rd *Reader) nextChunk(ctx context.Context) (arrow.RecordBatch, span, error) {
	if rd.batch == nil || rd.done == int(rd.batch.NumRows()) {
		rd.Recycle()
		var err error
		if rd.batch, err = rd.Next(ctx); err != nil {
			return nil, span{}, err
		}
		rd.done = 0
	}
	rows := span{rd.done, min(vectorSize, int(rd.batch.NumRows())-rd.done)}
	rd.done += rows.count
	return rd.batch, rows, nil
}

// Close ends the scan. A Once relation then drops its rows, so that its producer never waits.
func (rd *Reader) Close() {
	if r := rd.r; r.once {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.discard, r.batches, r.unread = true, nil, 0
		r.notify()
	}
}
