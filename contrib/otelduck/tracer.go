// Package otelduck makes OpenTelemetry spans of hybridduck's work.
//
// Each statement is a span hybridduck.statement under the span of its context. Its children are hybridduck.plan,
// hybridduck.cache, hybridduck.upload and hybridduck.fragment.
package otelduck

import (
	"context"
	"errors"
	"strings"

	"github.com/duckdb/duckdb-go/v2"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/hybridduck/hybridduck"
)

// A Tracer is a value for hybridduck.Config.Tracer. Its zero value is ready for use.
type Tracer struct {
	// Provider makes the spans. Nil means the global one.
	Provider trace.TracerProvider
	// RecordSQL adds SQL text and whole error messages to the spans. Both can hold arguments and values from tables.
	RecordSQL bool
}

var _ hybridduck.Tracer = Tracer{}

// TraceStart starts a span.
func (t Tracer) TraceStart(ctx context.Context, start hybridduck.TraceStart) context.Context {
	if t.Provider == nil {
		t.Provider = otel.GetTracerProvider()
	}
	attributes := []attribute.KeyValue{attribute.String("db.system.name", "hybridduck"), attribute.String("hybridduck.site", start.Site)}
	if t.RecordSQL && start.SQL != "" {
		attributes = append(attributes, attribute.String("db.query.text", start.SQL))
	}
	kind := trace.SpanKindInternal
	if start.Progress != nil {
		kind = trace.SpanKindClient
	}
	ctx, _ = t.Provider.Tracer("github.com/hybridduck/hybridduck/contrib/otelduck").
		Start(ctx, "hybridduck."+string(start.Kind), trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
	return ctx
}

// TraceEnd ends the span that TraceStart put in ctx.
func (t Tracer) TraceEnd(ctx context.Context, end hybridduck.TraceEnd) {
	span := trace.SpanFromContext(ctx)
	defer span.End()
	bytes := []attribute.KeyValue{attribute.Int64("hybridduck.bytes_sent", end.BytesSent), attribute.Int64("hybridduck.bytes_received", end.BytesReceived)}
	switch end.Kind {
	case hybridduck.TraceStatement:
		span.SetAttributes(append(bytes, attribute.Stringer("hybridduck.route", end.Route))...)
	case hybridduck.TraceFragment, hybridduck.TraceUpload:
		span.SetAttributes(append(bytes, attribute.Int64("hybridduck.rows", end.Rows))...)
	case hybridduck.TraceCache:
		span.SetAttributes(attribute.Bool("hybridduck.cache_hit", end.Hit))
	}
	if end.Err == nil {
		return
	}
	description := errorClass(end.Err)
	span.SetAttributes(attribute.String("error.type", description))
	if t.RecordSQL {
		description = end.Err.Error()
	}
	span.SetStatus(codes.Error, description)
}

// errorClass describes an error without any of the user's data.
func errorClass(err error) string {
	for _, known := range []error{hybridduck.ErrOutcomeUnknown, hybridduck.ErrUnauthorized, hybridduck.ErrUnavailable, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	if cause, ok := errors.AsType[*duckdb.Error](err); ok && cause.Type != duckdb.ErrorTypeInvalid {
		if class, _, ok := strings.Cut(cause.Msg, ":"); ok {
			return class
		}
	}
	return "_OTHER"
}
