package server

import (
	"net/netip"
	"sync"
	"time"
)

const (
	maxFailedLogins = 20 // a minute, from one address
	maxWatched      = 1 << 16
)

// A loginLimiter bounds the disk reads and log lines that failed log-ins cause. Secrets are too long to
// guess, so a right one always passes, and nobody can lock out a neighbour.
type loginLimiter struct {
	mu       sync.Mutex
	since    time.Time
	failures map[netip.Addr]int
}

func (l *loginLimiter) exhausted(addr netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.over(addr)
}

// fail counts a failure, and reports whether it was within the limit.
func (l *loginLimiter) fail(addr netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over(addr) {
		return false
	}
	l.failures[addr]++
	return true
}

func (l *loginLimiter) over(addr netip.Addr) bool {
	if time.Since(l.since) > time.Minute {
		l.since, l.failures = time.Now(), map[netip.Addr]int{}
	}
	return l.failures[addr] >= maxFailedLogins || len(l.failures) >= maxWatched
}
