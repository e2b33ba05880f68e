package protocol

import (
	"errors"
	"io"
	"math"
	"time"
)

// Bounds of a probe. Uplinks are usually the narrower.
const (
	ProbeDownBytes = 2 << 20
	ProbeUpBytes   = 512 << 10
	fillerBytes    = 8 << 10
	emptyQueue     = 3 * time.Millisecond
)

// SendProbe writes filler until limit bytes have left, or slow start has had a few round trips.
// It ends with an End frame, whose Starved it also returns. latest gives the newest round-trip time, or zero.
func SendProbe(w io.Writer, limit int, rtt time.Duration, latest func() time.Duration) (starved bool, err error) {
	filler := append(beginFrame(nil, KindFiller, 0), make([]byte, fillerBytes)...)
	endFrame(filler)
	deadline := time.Now().Add(max(7*rtt, 50*time.Millisecond))
	sent, least := 0, time.Duration(math.MaxInt64)
	for ; sent < limit && time.Now().Before(deadline); sent += fillerBytes {
		if _, err := w.Write(filler); err != nil {
			return false, err
		}
		if time.Until(deadline) < 2*rtt {
			least = min(least, latest())
		}
	}
	// A link that is full has a queue, which no packet escapes.
	starved = sent < limit && least > 0 && least < rtt+emptyQueue
	end, _ := Append(nil, KindEnd, 0, &End{Starved: starved}, false)
	_, err = w.Write(end)
	return starved, err
}

// ReceiveProbe reads what SendProbe wrote, and takes the rate of its fastest third. The start is slow while the
// congestion window opens, and the end if a packet has to be sent again.
func (m *Meter) ReceiveProbe(r *Reader) (starved bool, err error) {
	type mark struct {
		at    time.Time
		bytes uint64
	}
	var marks []mark
	var end End
	for {
		f, err := r.Next()
		if err != nil {
			return false, err
		}
		if f.Kind == KindEnd {
			if err := f.Decode(&end); err != nil {
				return false, err
			}
			break
		}
		if f.Kind != KindFiller || len(marks) > ProbeDownBytes/fillerBytes {
			return false, errors.Join(ErrMalformed, errors.New("bad probe"))
		}
		marks = append(marks, mark{time.Now(), m.Received()})
	}
	best, to := 0.0, 0
	for _, from := range marks {
		third := (marks[len(marks)-1].bytes - marks[0].bytes) / 3
		for to < len(marks) && marks[to].bytes <= from.bytes+third {
			to++
		}
		if to < len(marks) && marks[to].at.After(from.at) {
			best = max(best, float64(marks[to].bytes-from.bytes)/marks[to].at.Sub(from.at).Seconds())
		}
	}
	if best > 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.rate = best
	}
	return end.Starved, nil
}
