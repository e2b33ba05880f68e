package server

import (
	"errors"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

// A request is one stream. Small frames are held back until flush, so that a small reply is one packet.
type request struct {
	*peer
	grant  Grant
	stream transport.Stream
	in     *protocol.Reader
	out    []byte
	outErr error
}

const flushBytes = 4 << 10

func unavailable(msg string) error { return &protocol.Error{Code: protocol.CodeUnavailable, Msg: msg} }

var errShuttingDown = unavailable("the site is shutting down")

func (r *request) add(kind protocol.Kind, step int, m protocol.Message) {
	if r.outErr == nil {
		r.out, r.outErr = protocol.Append(r.out, kind, step, m, true)
	}
}

func (r *request) addCatalog(p *published) { r.add(protocol.KindCatalog, 0, &p.message) }

// addFrame sends a large frame without copying it first.
func (r *request) addFrame(frame []byte, packed bool) error {
	if len(r.out)+len(frame) < flushBytes {
		r.out = append(r.out, frame...)
	} else if r.flush() == nil {
		r.write(frame, packed)
	}
	return r.outErr
}

func (r *request) flush() error {
	if r.outErr == nil && len(r.out) > 0 {
		r.write(r.out, true)
		r.out = r.out[:0]
	}
	return r.outErr
}

func (r *request) write(p []byte, ahead bool) {
	r.server.metrics.bytesSent.Add(int64(len(p)))
	r.outErr = transport.Send(r.stream, p, ahead)
}

// end finishes the stream, with an Error frame if err is not nil.
func (r *request) end(err error) {
	defer r.in.Release()
	known := true
	if err != nil {
		reply := &protocol.Error{Msg: err.Error()}
		if e, ok := errors.AsType[*duckdb.Error](err); ok {
			reply.Code, reply.Type, reply.Msg = protocol.CodeSQL, e.Type, e.Msg
			r.server.troubled.Store(true)
		}
		if e, ok := errors.AsType[*protocol.Error](err); ok {
			reply = e
		}
		r.add(protocol.KindError, 0, reply)
		_, unsure := errors.AsType[unsureError](err)
		known = !unsure
	}
	if known && r.flush() == nil {
		r.stream.End()
	} else {
		r.stream.Reset(transport.Cancelled)
	}
}

// An unsureError came during or after a commit. An Error frame would say that nothing was written,
// so the stream is reset instead, and the client asks for the outcome.
type unsureError struct{ error }

func (e unsureError) Unwrap() error { return e.error }
