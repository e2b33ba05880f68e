package server

import (
	"bytes"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

const (
	maxWrongSecrets = 20 // a minute, from one address
	maxWatched      = 1 << 14
)

var errTooManyLogins = &protocol.Error{
	Code: protocol.CodeUnauthorized, Msg: fmt.Sprintf("this address is at the site's limit of %d wrong tokens a minute", maxWrongSecrets),
}

// A loginLimiter counts the different wrong secrets from each address, so that a client which repeats
// an old token shuts nobody out.
type loginLimiter struct {
	mu    sync.Mutex
	since time.Time
	wrong map[netip.Addr]map[string]bool // by hash
}

// origin returns the address by which a client is counted. One IPv6 host commonly has a whole /64.
func origin(hostPort string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(hostPort) // It comes from a socket.
	addr := parsed.Addr().Unmap()
	if addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().Addr()
	}
	return addr
}

func (l *loginLimiter) exhausted(addr netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) > time.Minute {
		l.since, l.wrong = time.Now(), map[netip.Addr]map[string]bool{}
	}
	return len(l.wrong[addr]) >= maxWrongSecrets
}

// fail counts a wrong secret, and reports whether it is a new one.
func (l *loginLimiter) fail(addr netip.Addr, hash []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wrong[addr] == nil && len(l.wrong) < maxWatched {
		l.wrong[addr] = map[string]bool{}
	}
	if l.wrong[addr] == nil || l.wrong[addr][string(hash)] {
		return false
	}
	l.wrong[addr][string(hash)] = true
	return true
}

// admit decides on a log-in. From an address that is over the limit it tries only the secrets that have lately
// logged in from there: guessing stops, and the clients behind the same address can still reconnect.
func (s *Server) admit(c *client) (grant Grant, err error) {
	if !s.logins.exhausted(c.origin) {
		_ = s.state.reload() // The other tokens still work, and listing them shows the error.
	} else if !s.hasMet(c) {
		s.metrics.failedLogins.Add(1)
		return grant, errTooManyLogins
	}
	if grant, err = s.state.authorize(c.hash); err != nil {
		s.metrics.failedLogins.Add(1)
		if s.logins.fail(c.origin, c.hash) {
			s.log.Warn("log-in refused", "client", c.origin.String(), "reason", err.Error())
		}
	}
	return grant, err
}

func (s *Server) hasMet(c *client) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.clients {
		if other.origin == c.origin && bytes.Equal(other.hash, c.hash) {
			return true
		}
	}
	return false
}
