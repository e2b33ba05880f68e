//go:build duckdb_arrow

package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"net"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	"github.com/duckdb/duckdb-go/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/hybridduck/hybridduck/internal/link"
)

// flightServer is Flight SQL over duckdb-go's Arrow interface. The ticket is the query, so that
// GetFlightInfo does no work.
type flightServer struct {
	flightsql.BaseServer
	db *sql.DB
}

// withArrow lends f a connection's Arrow interface.
func withArrow(ctx context.Context, db *sql.DB, f func(*duckdb.Conn, *duckdb.Arrow) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		a, err := duckdb.NewArrowFromConn(raw.(*duckdb.Conn))
		if err != nil {
			return err
		}
		return f(raw.(*duckdb.Conn), a)
	})
}

func (*flightServer) GetFlightInfoStatement(_ context.Context, q flightsql.StatementQuery, d *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	ticket, err := flightsql.CreateStatementQueryTicket([]byte(q.GetQuery()))
	return &flight.FlightInfo{Endpoint: []*flight.FlightEndpoint{{Ticket: &flight.Ticket{Ticket: ticket}}}, FlightDescriptor: d, TotalRecords: -1, TotalBytes: -1}, err
}

func (s *flightServer) DoGetStatement(ctx context.Context, t flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	var reader array.RecordReader // It holds the whole result, and needs its connection no longer.
	err := withArrow(ctx, s.db, func(_ *duckdb.Conn, a *duckdb.Arrow) (err error) {
		reader, err = a.QueryContext(ctx, string(t.GetStatementHandle()))
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	schema, chunks := reader.Schema(), make(chan flight.StreamChunk, 16)
	go flight.StreamChunksFromReader(ctx, reader, chunks)
	return schema, chunks, nil
}

func (s *flightServer) DoPutCommandStatementUpdate(ctx context.Context, q flightsql.StatementUpdate) (int64, error) {
	result, err := s.db.ExecContext(ctx, q.GetQuery())
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *flightServer) DoPutCommandStatementIngest(ctx context.Context, _ flightsql.StatementIngest, in flight.MessageReader) (rows int64, err error) {
	err = withArrow(ctx, s.db, func(c *duckdb.Conn, a *duckdb.Arrow) error {
		// A view of a stream cannot be stored in a file.
		if _, err := c.ExecContext(ctx, "ATTACH IF NOT EXISTS ':memory:' AS scratch; USE scratch", nil); err != nil {
			return err
		}
		release, err := a.RegisterView(in, "incoming")
		if err != nil {
			return err
		}
		defer release()
		result, err := c.ExecContext(ctx, "INSERT INTO cloud.copy FROM incoming", nil)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return err
	})
	return rows, err
}

type flightPeer struct {
	closers
	client *flightsql.Client
	local  *sql.DB
}

func selfSigned() (tls.Certificate, *x509.CertPool, error) {
	public, key, _ := ed25519.GenerateKey(rand.Reader) // It cannot fail.
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, roots, nil
}

func startFlight(ctx context.Context, path, setup string, profile link.Profile) (peer, error) {
	certificate, roots, err := selfSigned()
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("duckdb", path)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(connections)
	// The windows are as wide as hybridduck's from the start.
	const window = 8 << 20
	s := flight.NewServerWithMiddleware(nil, grpc.Creds(credentials.NewServerTLSFromCert(&certificate)), grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window))
	s.RegisterFlightService(flightsql.NewFlightServer(&flightServer{db: db}))
	if err := s.Init("127.0.0.1:0"); err != nil {
		return nil, err
	}
	go func() { _ = s.Serve() }() // Its failure shows in the client.
	p, addr := &flightPeer{closers: closers{db.Close, func() error { s.Shutdown(); return nil }}}, s.Addr().String()
	if profile.RTT > 0 {
		relay, err := startRelay(addr, profile)
		if err != nil {
			return nil, err
		}
		p.closers, addr = append(p.closers, relay.Close), relay.Addr().String()
	}
	p.client, err = flightsql.NewClient(addr, nil, nil, grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window))
	if err != nil {
		return nil, err
	}
	if p.local, err = sql.Open("duckdb", ""); err != nil {
		return nil, err
	}
	p.closers = append(p.closers, p.client.Close, p.local.Close)
	if _, err := p.local.ExecContext(ctx, setup); err != nil {
		return nil, err
	}
	_, err = p.query(ctx, 0, "SELECT 1") // It connects.
	return p, err
}

func (p *flightPeer) query(ctx context.Context, _ int, sql string) (int64, error) {
	info, err := p.client.Execute(ctx, sql)
	if err != nil {
		return 0, err
	}
	return countRows(p.client.DoGet(ctx, info.Endpoint[0].Ticket))
}

func (p *flightPeer) exec(ctx context.Context, _ int, sql string) error {
	_, err := p.client.ExecuteUpdate(ctx, sql)
	return err
}

func (p *flightPeer) upload(ctx context.Context) error {
	return withArrow(ctx, p.local, func(_ *duckdb.Conn, a *duckdb.Arrow) error {
		reader, err := a.QueryContext(ctx, "FROM mine")
		if err != nil {
			return err
		}
		defer reader.Release()
		_, err = p.client.ExecuteIngest(ctx, reader, &flightsql.ExecuteIngestOpts{Table: "copy", TableDefinitionOptions: &flightsql.TableDefinitionOptions{
			IfNotExist: flightsql.TableDefinitionOptionsTableNotExistOptionFail, IfExists: flightsql.TableDefinitionOptionsTableExistsOptionAppend,
		}})
		return err
	})
}
