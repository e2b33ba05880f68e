package protocol

import (
	"sync"
	"time"
)

const (
	// minMetered is the smallest frame that says anything about the link.
	minMetered = 32 << 10
	// meterWindow is how much waiting makes one sample.
	meterWindow = 200 * time.Millisecond
)

// A Meter estimates how fast a connection receives. It counts only the time spent waiting in the
// middle of a frame, when neither a slow sender nor a slow reader can be the cause.
type Meter struct {
	// Received returns the bytes that the connection has taken in, on all its streams.
	Received func() uint64

	mu    sync.Mutex
	rate  float64
	bytes uint64
	spent time.Duration
}

// Rate returns bytes a second, or zero before the first sample.
func (m *Meter) Rate() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.rate
}

func (m *Meter) observe() (done func()) {
	start, before := time.Now(), m.Received()
	return func() {
		spent, bytes := time.Since(start), m.Received()-before
		m.mu.Lock()
		defer m.mu.Unlock()
		if bytes == 0 {
			return
		}
		m.bytes, m.spent = m.bytes+bytes, m.spent+spent
		if m.spent >= meterWindow {
			sample := float64(m.bytes) / m.spent.Seconds()
			if m.bytes, m.spent = 0, 0; m.rate == 0 {
				m.rate = sample
			}
			m.rate += (sample - m.rate) / 4
		}
	}
}
