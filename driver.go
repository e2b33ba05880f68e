// Package hybridduck is a database/sql driver that joins an embedded DuckDB with DuckDB databases on other machines.
//
//	import _ "github.com/hybridduck/hybridduck"
//
//	db, err := sql.Open("hybridduck", "app.duckdb?remote=quic://TOKEN@db.example.com:7447")
//	rows, err := db.Query(`SELECT c.name, sum(o.total) FROM 'vip.csv' c JOIN cloud.orders o USING (id) GROUP BY ALL`)
//
// A connection behaves like a duckdb-go connection that has each site's databases attached: the same rows, column
// names and types, Go values, counts and error classes. A planner decides which parts of a statement run where.
//
// # DSN
//
// A DSN is a duckdb-go DSN, PATH?OPTION=VALUE&..., with these options besides DuckDB's own:
//
//   - remote: quic://TOKEN@HOST:PORT, once for each site. Without TOKEN@, the token comes from HYBRIDDUCK_TOKEN.
//   - database: the default database of every connection, as after USE. The default is the local one.
//   - connect_timeout: how long to try a site. The default is 10s.
//   - placement: cost (the default), greedy, local or remote. See [Placement].
//   - share_local: on (the default) or off. When it is off, no local row or key leaves this machine, except what
//     a statement writes to a site.
//   - cache: the size of the result cache, or off. The default is 256MB.
//   - max_staleness: how old a cached result may be and still be served without asking the site. The default is 0.
//   - preview_rows: the fewest rows that a preview returns, when the query has that many. The default is 100.
//
// [ParseDSN] and [NewConnector] take a token callback, a TLS configuration and a function to set up connections.
//
// # SQL
//
// EXPLAIN and EXPLAIN ANALYZE of a statement that touches a site show the hybrid plan.
// FROM site_query('cloud', 'SELECT ...') runs a query, as it is, on the site that holds that database.
//
// # Bulk data
//
// [QueryArrow] gives a result as Arrow record batches, and [NewAppender] loads rows into a local or a remote table.
//
// # Errors
//
// An SQL error is a *duckdb.Error under errors.As, wherever it arose. Trouble with a site is [ErrUnavailable],
// [ErrUnauthorized] or [ErrOutcomeUnknown] under errors.Is. No error holds a token.
package hybridduck

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

var (
	// ErrUnavailable means that a site could not be reached, or was lost during a statement.
	ErrUnavailable = remote.ErrUnavailable
	// ErrUnauthorized means that a site refused the token, or is not the server that the token names.
	ErrUnauthorized = remote.ErrUnauthorized
	// ErrOutcomeUnknown means that a site was lost after a write or a commit was sent. It is never sent again.
	ErrOutcomeUnknown = remote.ErrOutcomeUnknown
)

func init() { sql.Register("hybridduck", Driver{}) }

// Driver is registered as "hybridduck".
type Driver struct{}

// OpenConnector parses a DSN and opens its local database.
func (Driver) OpenConnector(dsn string) (driver.Connector, error) {
	config, err := ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	return NewConnector(config)
}

// Open returns a connection with a connector of its own. database/sql uses OpenConnector instead.
func (d Driver) Open(dsn string) (driver.Conn, error) {
	opened, err := d.OpenConnector(dsn)
	if err != nil {
		return nil, err
	}
	connector := opened.(*Connector)
	c, err := connector.Connect(context.Background())
	if err != nil {
		return nil, errors.Join(err, connector.Close())
	}
	return soleConn{c.(*conn.Conn), connector}, nil
}

type soleConn struct {
	*conn.Conn
	connector *Connector
}

func (c soleConn) Close() error { return errors.Join(c.Conn.Close(), c.connector.Close()) }

// A Connector owns one embedded DuckDB and one connection to each site, which all its connections share.
// Pass it to sql.OpenDB; closing the DB closes it.
type Connector struct{ pool *conn.Pool }

// NewConnector opens the local database. The sites are dialled by the first connection.
func NewConnector(config Config) (*Connector, error) {
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	pool, err := conn.Open(options)
	if err != nil {
		return nil, err
	}
	return &Connector{pool}, nil
}

// Connect returns a new connection. A site that is down is no error until a statement needs it.
func (c *Connector) Connect(ctx context.Context) (driver.Conn, error) { return c.pool.Connect(ctx) }

// Driver returns the hybridduck driver.
func (*Connector) Driver() driver.Driver { return Driver{} }

// Close frees the local database and the connections to the sites.
func (c *Connector) Close() error { return c.pool.Close() }

// Placement is a rule for deciding where each part of a query runs.
type Placement = sites.Placement

const (
	// PlacementCost picks the plan with the least estimated time.
	PlacementCost = sites.Cost
	// PlacementGreedy moves the smaller side of each join to the larger.
	PlacementGreedy = sites.Greedy
	// PlacementLocal fetches filtered, pruned scans and does the rest here.
	PlacementLocal = sites.Local
	// PlacementRemote uploads filtered, pruned scans and does the rest on a site.
	PlacementRemote = sites.Remote
)

// WithPlacement overrides the DSN's placement for the statements that run under the returned context.
func WithPlacement(ctx context.Context, p Placement) context.Context {
	return conn.WithPlacement(ctx, p)
}

// WithMaxStaleness overrides the DSN's max_staleness for the statements that run under the returned context.
func WithMaxStaleness(ctx context.Context, age time.Duration) context.Context {
	return conn.WithMaxStaleness(ctx, age)
}

// Stats describe what one statement did.
type Stats = conn.Stats

// A Route is the way that a statement took.
type Route = conn.Route

const (
	// RouteLocal touched no site.
	RouteLocal = conn.RouteLocal
	// RouteOneSite sent the statement to one site as it was written.
	RouteOneSite = conn.RouteOneSite
	// RoutePlanned cut the statement into parts that ran in several places.
	RoutePlanned = conn.RoutePlanned
	// RoutePlainScan fetched the needed columns of whole remote tables, and did the rest locally.
	RoutePlainScan = conn.RoutePlainScan
)

// WithStats makes a statement that runs under the returned context overwrite stats. They are complete once it
// has returned and its rows are closed. Use the context for one statement at a time.
func WithStats(ctx context.Context, stats *Stats) context.Context { return conn.WithStats(ctx, stats) }
