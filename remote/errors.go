package remote

import (
	"errors"
	"fmt"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

var (
	// ErrUnavailable means that a site could not be reached, or was lost. A write did not happen,
	// unless the error is ErrOutcomeUnknown too.
	ErrUnavailable = errors.New("hybridduck: site unavailable")
	// ErrUnauthorized means that the site refused the token, or is not the site that the token names.
	ErrUnauthorized = errors.New("hybridduck: unauthorized")
	// ErrOutcomeUnknown means that a write may or may not have been committed.
	ErrOutcomeUnknown = errors.New("hybridduck: the outcome of the write is unknown")

	errClientClosed    = errors.New("hybridduck: the client is closed")
	errStatementClosed = errors.New("hybridduck: the statement was closed before its end")
	errNotCommitted    = errors.New("the write was not committed")
)

// A StaleError says that a statement was planned against another catalog than the site's, or left out an
// upload that the site has since dropped. Nothing has been written, and it can be made again.
type StaleError struct{ Catalog *Catalog }

func (*StaleError) Error() string { return "hybridduck: the site's catalog has changed" }

type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// NothingSent reports whether err came before the site could have seen the request.
func NothingSent(err error) bool {
	_, ok := errors.AsType[unsentError](err)
	return ok
}

// A lostError is a stream that broke off with no word from the site. It hides its cause from
// errors.Is, where an io.EOF could pass for the end of a result.
type lostError struct {
	addr  string
	cause error
}

func (e *lostError) Error() string { return fmt.Sprintf("%v: %s: %v", ErrUnavailable, e.addr, e.cause) }
func (*lostError) Unwrap() error   { return ErrUnavailable }

func isLost(err error) bool {
	_, ok := errors.AsType[*lostError](err)
	return ok
}

// siteError turns an Error frame into the error that callers see. catalog is the last that came before it.
func siteError(addr string, f protocol.Frame, catalog *Catalog) error {
	var e protocol.Error
	if err := f.Decode(&e); err != nil {
		return &lostError{addr, err}
	}
	switch {
	case e.Code == protocol.CodeSQL:
		return &duckdb.Error{Type: e.Type, Msg: e.Msg}
	case e.Code == protocol.CodeStale && catalog != nil:
		return &StaleError{catalog}
	case e.Code == protocol.CodeUnauthorized:
		return fmt.Errorf("%w: %s: %s", ErrUnauthorized, addr, e.Msg)
	case e.Code == protocol.CodeUnavailable:
		return fmt.Errorf("%w: %s: %s", ErrUnavailable, addr, e.Msg)
	case e.Code == protocol.CodeNotCommitted:
		return fmt.Errorf("%w: %s: %w", ErrUnavailable, addr, errNotCommitted)
	}
	return fmt.Errorf("hybridduck: site %s: %s", addr, e.Msg)
}
