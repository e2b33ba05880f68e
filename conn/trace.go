package conn

import "context"

// A Tracer hears when each piece of a statement's work starts and ends. Its methods are called from several
// goroutines, on the statement's critical path: they must be quick, and must not use the connection.
type Tracer interface {
	// TraceStart returns the context that is passed to the matching TraceEnd and, for a statement, to the
	// TraceStart of its parts. It has no say in cancellation.
	TraceStart(ctx context.Context, start TraceStart) context.Context
	// TraceEnd is called once for each TraceStart. A statement ends after its parts.
	TraceEnd(ctx context.Context, end TraceEnd)
}

// A TraceKind is a kind of work.
type TraceKind string

const (
	// TraceStatement is one attempt at one statement, until its rows are complete or closed. The rest are its parts.
	TraceStatement TraceKind = "statement"
	// TracePlan is the choice of sites for a query.
	TracePlan TraceKind = "plan"
	// TraceFragment is SQL that runs on one site or on the client, with the download of its rows.
	TraceFragment TraceKind = "fragment"
	// TraceUpload is the transfer of rows to a site.
	TraceUpload TraceKind = "upload"
	// TraceCache is a lookup in the result cache.
	TraceCache TraceKind = "cache"
)

// TraceStart describes work that is starting.
type TraceStart struct {
	Kind TraceKind
	// Site is the name of the site's first database, or "local".
	Site string
	// SQL is empty for an upload. That of a plan or a fragment holds the statement's arguments as constants.
	SQL string
	// Progress tells how far a transfer has come, and may be called at any time. It is nil for work on the client.
	Progress func() Progress
}

// Progress is the state of a transfer.
type Progress struct {
	// Rows have crossed, of about Expected, which is zero when it is not known.
	Rows, Expected int64
	// Bytes have crossed.
	Bytes int64
}

// TraceEnd describes work that has ended.
type TraceEnd struct {
	Kind TraceKind
	Err  error
	// Rows is what a fragment made, or an upload sent.
	Rows                     int64
	BytesSent, BytesReceived int64
	// Hit says that a cache lookup found a result.
	Hit bool
	// Route is the way that a statement took.
	Route Route
}

// A traceSpan is work that a tracer has heard of. A nil one, which stands for no tracer, does nothing.
type traceSpan struct {
	tracer Tracer
	kind   TraceKind
	ctx    context.Context
}

// traceStatement starts the span of a run.
func traceStatement(ctx context.Context, tracer Tracer, sql string) *traceSpan {
	if tracer == nil {
		return nil
	}
	return (&traceSpan{tracer: tracer, ctx: ctx}).start(TraceStatement, nil, sql)
}

// start starts a part of s on a site, or on the client if on is nil.
func (s *traceSpan) start(kind TraceKind, on *site, sql string) *traceSpan {
	return s.startWith(TraceStart{Kind: kind, SQL: sql}, on)
}

func (s *traceSpan) startWith(start TraceStart, on *site) *traceSpan {
	if s == nil {
		return nil
	}
	start.Site = on.String()
	return &traceSpan{s.tracer, start.Kind, s.tracer.TraceStart(s.ctx, start)}
}

func (s *traceSpan) end(end TraceEnd) {
	if s != nil {
		end.Kind = s.kind
		s.tracer.TraceEnd(s.ctx, end)
	}
}

// endStatement ends the span of a run, whose steps must be over.
func (s *traceSpan) endStatement(r *run, err error) {
	if s != nil {
		r.countBytes()
		s.end(TraceEnd{Err: err, Route: r.stats.Route, BytesSent: r.stats.BytesSent, BytesReceived: r.stats.BytesReceived})
	}
}

// follow traces a step that has just been issued, until it ends.
func (s *traceSpan) follow(r *run, st *step) {
	if s == nil || st.Step == nil {
		return
	}
	start := TraceStart{Kind: TraceFragment, SQL: st.SQL, Progress: func() (p Progress) {
		p.Rows, p.Expected, p.Bytes = st.Progress()
		return p
	}}
	if st.SQL == "" {
		start.Kind = TraceUpload
	}
	part := s.startWith(start, st.site)
	r.spawn(func() {
		stats, err := st.Wait(context.Background()) // The run's end ends its steps.
		part.end(TraceEnd{Err: err, Rows: stats.Rows, BytesSent: stats.Sent, BytesReceived: stats.Received})
	})
}
