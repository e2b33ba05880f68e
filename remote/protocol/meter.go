package protocol

import (
	"errors"
	"io"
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

// Bounds of a probe. Uplinks are usually the narrower.
const (
	ProbeDownBytes = 2 << 20
	ProbeUpBytes   = 512 << 10
	fillerBytes    = 8 << 10
)

// SendProbe writes filler until limit bytes have left, or slow start has had a few round trips.
// It ends with an End frame.
func SendProbe(w io.Writer, limit int, rtt time.Duration) error {
	filler := append(beginFrame(nil, KindFiller, 0), make([]byte, fillerBytes)...)
	endFrame(filler)
	deadline := time.Now().Add(max(7*rtt, 50*time.Millisecond))
	for sent := 0; sent < limit && time.Now().Before(deadline); sent += fillerBytes {
		if _, err := w.Write(filler); err != nil {
			return err
		}
	}
	end, _ := Append(nil, KindEnd, 0, &End{}, false)
	_, err := w.Write(end)
	return err
}

// ReceiveProbe reads what SendProbe wrote, and takes the rate of its last third, when the congestion
// window is widest.
func (m *Meter) ReceiveProbe(r *Reader) error {
	type mark struct {
		at    time.Time
		bytes uint64
	}
	var marks []mark
	for {
		f, err := r.Next()
		if err != nil {
			return err
		}
		if f.Kind == KindEnd {
			break
		}
		if f.Kind != KindFiller || len(marks) > ProbeDownBytes/fillerBytes {
			return errors.Join(ErrMalformed, errors.New("bad probe"))
		}
		marks = append(marks, mark{time.Now(), m.Received()})
	}
	if len(marks) < 4 {
		return nil
	}
	from, to := marks[len(marks)*2/3], marks[len(marks)-1]
	if to.bytes > from.bytes && to.at.After(from.at) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.rate = float64(to.bytes-from.bytes) / to.at.Sub(from.at).Seconds()
	}
	return nil
}
