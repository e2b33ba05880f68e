package hybridduck

import "github.com/hybridduck/hybridduck/conn"

type (
	// A Tracer, set in [Config], hears when each statement, plan, fragment, upload and cache lookup starts and ends.
	// The package contrib/otelduck has one that makes OpenTelemetry spans.
	Tracer = conn.Tracer
	// TraceStart describes work that is starting.
	TraceStart = conn.TraceStart
	// TraceEnd describes work that has ended.
	TraceEnd = conn.TraceEnd
	// A TraceKind is a kind of work.
	TraceKind = conn.TraceKind
	// Progress is the state of a transfer.
	Progress = conn.Progress
)

const (
	// TraceStatement is one attempt at one statement, until its rows are complete or closed. The rest are its parts.
	TraceStatement = conn.TraceStatement
	// TracePlan is the choice of sites for a query.
	TracePlan = conn.TracePlan
	// TraceFragment is SQL that runs on one site or on the client, with the download of its rows.
	TraceFragment = conn.TraceFragment
	// TraceUpload is the transfer of rows to a site.
	TraceUpload = conn.TraceUpload
	// TraceCache is a lookup in the result cache.
	TraceCache = conn.TraceCache
)
