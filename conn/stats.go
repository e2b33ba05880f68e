package conn

import (
	"context"
	"time"

	"github.com/hybridduck/hybridduck/sites"
)

// A Route is the way that a statement took.
type Route uint8

const (
	// RouteLocal touched no site.
	RouteLocal Route = iota
	// RouteOneSite sent the statement to one site as it was written.
	RouteOneSite
	// RoutePlanned cut the statement into parts that ran in several places.
	RoutePlanned
	// RoutePlainScan fetched the needed columns of whole remote tables, and did the rest locally.
	RoutePlainScan
)

func (r Route) String() string { return [...]string{"local", "one site", "planned", "plain scan"}[r&3] }

// Stats describe one statement, or the sum of a script's statements with the route of its last.
type Stats struct {
	Route Route
	// Reason says why the planner declined the statement, for RoutePlainScan.
	Reason string
	// RoundTrips counts the times that the statement waited for a site before it could go on.
	RoundTrips int
	// BytesSent and BytesReceived count the statement's own frames, without the transport's overhead.
	BytesSent, BytesReceived int64
	// Exact is false only for a preview whose values or order come from a sample.
	Exact bool
	// CacheHits counts the results, fragments and uploads that did not have to be made or sent again.
	CacheHits int
	// Age is how long ago the site last vouched for the rows. It is zero unless max_staleness let the cache answer alone.
	Age time.Duration
	// PlanTime is how long the client took to bind and plan.
	PlanTime time.Duration
}

func (s *Stats) add(o Stats) {
	s.Route, s.Reason, s.Exact = o.Route, o.Reason, o.Exact
	s.RoundTrips += o.RoundTrips
	s.CacheHits += o.CacheHits
	s.Age = max(s.Age, o.Age)
	s.PlanTime += o.PlanTime
	s.BytesSent += o.BytesSent
	s.BytesReceived += o.BytesReceived
}

type (
	statsKey     struct{}
	placementKey struct{}
)

// WithStats makes the statements that run under the returned context report to stats.
func WithStats(ctx context.Context, stats *Stats) context.Context {
	return context.WithValue(ctx, statsKey{}, stats)
}

func statsFrom(ctx context.Context) *Stats {
	stats, _ := ctx.Value(statsKey{}).(*Stats)
	return stats
}

// WithPlacement overrides the pool's placement for the statements that run under the returned context.
func WithPlacement(ctx context.Context, p sites.Placement) context.Context {
	return context.WithValue(ctx, placementKey{}, p)
}
