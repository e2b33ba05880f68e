package trino

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	trinogo "github.com/trinodb/trino-go-client/trino"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// A client runs queries on a coordinator.
type client struct {
	config
	db        *sql.DB
	transport *http.Transport
}

func newClient(config config) (*client, error) {
	c := &client{config: config, transport: &http.Transport{
		TLSClientConfig: config.tls, TLSHandshakeTimeout: config.timeout, DialContext: (&net.Dialer{Timeout: config.timeout}).DialContext,
		// The coordinator holds a request for about a second while it has no rows.
		ResponseHeaderTimeout: config.timeout + 2*time.Second, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}}
	server := url.URL{Scheme: "https", User: url.User(c.user), Host: c.addr}
	if c.tls == nil {
		server.Scheme = "http"
	}
	connector, err := trinogo.NewConnector(&trinogo.Config{
		ServerURI: server.String(), Source: "hybridduck", TimeZone: "UTC", RequestRetryTimeout: &c.timeout, HTTPClient: &http.Client{Transport: c},
	})
	if err != nil {
		return nil, err
	}
	c.db = sql.OpenDB(connector)
	return c, nil
}

func (c *client) close() error {
	defer c.transport.CloseIdleConnections()
	return c.db.Close()
}

// lastPage is the context key of the address from which a query last asked for rows.
type lastPage struct{}

// RoundTrip signs a request in, with the secret as it is now. Other hosts, such as stores of spooled results, get none.
func (c *client) RoundTrip(req *http.Request) (*http.Response, error) {
	if last, ok := req.Context().Value(lastPage{}).(*atomic.Pointer[url.URL]); ok && req.Method == http.MethodGet && strings.Contains(req.URL.Path, "/v1/statement/") {
		last.Store(req.URL)
	}
	if c.tls != nil && req.URL.Scheme != "https" {
		return nil, errors.New("the coordinator named an address without TLS")
	}
	if file := cmp.Or(c.passwordFile, c.jwtFile); file != "" && strings.EqualFold(strings.TrimSuffix(req.URL.Host, ":443"), strings.TrimSuffix(c.addr, ":443")) {
		content, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		secret := strings.TrimRight(string(content), "\r\n")
		if req = req.Clone(req.Context()); c.jwtFile != "" {
			req.Header.Set("Authorization", "Bearer "+secret)
		} else {
			req.SetBasicAuth(c.user, secret)
		}
	}
	return c.transport.RoundTrip(req)
}

// query calls each with every row, whose values it must not keep. Unless the query runs to its end, it is cancelled.
func (c *client) query(ctx context.Context, text string, each func([]sql.NullString) error) (err error) {
	var last atomic.Pointer[url.URL]
	running, stop := context.WithCancel(context.WithValue(ctx, lastPage{}, &last))
	rows, err := c.db.QueryContext(running, text)
	if err == nil {
		err = scan(rows, each)
	}
	stop()
	if rows != nil {
		_ = rows.Close() // Its error is one that scan has seen, or comes of stop.
	}
	if err = cmp.Or(ctx.Err(), err); err != nil {
		c.cancel(last.Load())
	}
	return err
}

func scan(rows *sql.Rows, each func([]sql.NullString) error) error {
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if err := each(values); err != nil {
			return err
		}
	}
	return rows.Err()
}

// cancel ends a query. The client library does so only if it is waiting for rows when its context ends.
// If this fails too, Trino abandons the query after its query.client.timeout.
func (c *client) cancel(page *url.URL) {
	if page == nil { // Trino starts a query at the first request for a page.
		return
	}
	ctx, stop := context.WithTimeout(context.Background(), c.timeout)
	defer stop()
	req, err := http.NewRequestWithContext(ctx, http.MethodDelete, page.String(), nil)
	if err != nil {
		return
	}
	req.Header.Set("X-Trino-User", c.user)
	if resp, err := c.RoundTrip(req); err == nil {
		_ = resp.Body.Close()
	}
}

// transient lists the failures after which the same query may well succeed.
var transient = []string{"QUERY_QUEUE_FULL", "SERVER_STARTING_UP", "SERVER_SHUTTING_DOWN", "NO_NODES_AVAILABLE", "GENERIC_INSUFFICIENT_RESOURCES",
	"CLUSTER_OUT_OF_MEMORY", "REMOTE_HOST_GONE", "TOO_MANY_REQUESTS_FAILED", "PAGE_TRANSPORT_TIMEOUT"}

// explain turns the client library's errors into those that a site's clients know.
func (c *client) explain(err error) error {
	unavailable := func(reason any) error {
		return &protocol.Error{Code: protocol.CodeUnavailable, Msg: fmt.Sprintf("Trino at %s: %v", c.addr, reason)}
	}
	if e, ok := errors.AsType[*trinogo.ErrTrino](err); ok {
		switch {
		case slices.Contains(transient, e.ErrorName):
			return unavailable(e.ErrorName + ": " + e.Message)
		case e.ErrorName == "NUMERIC_VALUE_OUT_OF_RANGE", e.ErrorName == "INVALID_CAST_ARGUMENT": // Only arithmetic is cast to a narrower type.
			return duck.NewError("Out of Range Error: Trino: " + e.Message)
		}
		return duck.NewError("IO Error: Trino: " + e.ErrorName + ": " + e.Message)
	}
	failed, ok := errors.AsType[*trinogo.ErrQueryFailed](err)
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, trinogo.ErrQueryCancelled):
		return duck.NewError("INTERRUPT Error: the query was cancelled in Trino")
	case !ok:
		return unavailable(err)
	case failed.StatusCode == http.StatusUnauthorized:
		return unavailable("it refused the server's sign-in")
	case failed.StatusCode != 0:
		return unavailable(fmt.Sprintf("HTTP %d: %.200v", failed.StatusCode, failed.Reason))
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		return unavailable(e.Err) // The address of a page is a key to the query's rows.
	}
	return unavailable(failed.Reason)
}
