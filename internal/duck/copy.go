package duck

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"

	"github.com/apache/arrow-go/v18/arrow"
)

// A Recorder keeps the batches that pass into a relation, which may itself drop them. It is for one goroutine.
type Recorder struct {
	rows  *Relation
	admit func(size int64) bool
}

// NewRecorder records for as long as admit allows each batch's size.
func NewRecorder(columns []Column, admit func(size int64) bool) *Recorder {
	return &Recorder{NewRelation(Options{Columns: columns}), admit}
}

// Add records a batch that Relation.Append has accepted.
func (r *Recorder) Add(batch arrow.RecordBatch) {
	if r.rows != nil && r.admit(BatchSize(batch)) {
		_, _ = r.rows.push(context.Background(), batch, nil) // It never waits.
	} else {
		r.rows = nil
	}
}

// Recording reports whether Add may keep a batch. A nil Recorder keeps none.
func (r *Recorder) Recording() bool { return r != nil && r.rows != nil }

// Finish returns the complete relation, or nil if a batch was refused.
func (r *Recorder) Finish() *Relation {
	if r.rows != nil {
		r.rows.Finish(nil)
	}
	return r.rows
}

// whole returns the batches of a relation that is complete and allows many scans.
func (r *Relation) whole() ([]sizedBatch, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.batches, r.finished && r.err == nil && !r.once
}

// CopyTo appends all of r, which must be complete, to another relation. The two share the memory, so it never waits.
func (r *Relation) CopyTo(into *Relation) error {
	batches, ok := r.whole()
	if !ok {
		return errors.New("hybridduck: a copy of an incomplete relation")
	}
	if err := into.adopt(r.shape); err != nil {
		return err
	}
	into.mu.Lock()
	defer into.mu.Unlock()
	for _, b := range batches {
		into.store(b)
	}
	return nil
}

// A Digest identifies the types and rows of a relation. The zero value is none.
type Digest [16]byte

// Digest hashes a complete relation. Equal rows that came in other batches have another digest.
func (r *Relation) Digest() Digest {
	batches, ok := r.whole()
	if !ok {
		return Digest{}
	}
	h := sha256.New()
	for _, t := range r.shape.types {
		hashPart(h, 0, []byte(t.name))
	}
	for _, b := range batches {
		for _, column := range b.Columns() {
			hashData(h, column.Data())
		}
	}
	return Digest(h.Sum(nil))
}

func hashPart(h hash.Hash, rows int, b []byte) {
	h.Write(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(rows)), uint64(len(b))))
	h.Write(b)
}

func hashData(h hash.Hash, d arrow.ArrayData) {
	hashPart(h, d.Len(), validity(d))
	for i := 1; i < len(d.Buffers()); i++ {
		hashPart(h, d.Len(), buffer(d, i))
	}
	for _, child := range d.Children() {
		hashData(h, child)
	}
}
