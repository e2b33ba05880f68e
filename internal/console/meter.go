package console

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"charm.land/bubbles/v2/progress"
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hybridduck/hybridduck"
)

// A Meter is a tracer that adds up the transfers of a statement. It is safe for concurrent use.
type Meter struct {
	mu        sync.Mutex
	began     time.Time
	transfers []*transfer
}

type transfer struct {
	progress func() hybridduck.Progress
	ended    bool
}

type transferKey struct{}

func (m *Meter) reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.began, m.transfers = time.Now(), nil
}

// TraceStart implements hybridduck.Tracer.
func (m *Meter) TraceStart(ctx context.Context, start hybridduck.TraceStart) context.Context {
	if start.Progress == nil {
		return ctx
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	t := &transfer{progress: start.Progress}
	m.transfers = append(m.transfers, t)
	return context.WithValue(ctx, transferKey{}, t)
}

// TraceEnd implements hybridduck.Tracer.
func (m *Meter) TraceEnd(ctx context.Context, _ hybridduck.TraceEnd) {
	if t, ok := ctx.Value(transferKey{}).(*transfer); ok {
		m.mu.Lock()
		defer m.mu.Unlock()
		t.ended = true
	}
}

// patience is how long a statement may take without a word.
const patience = 500 * time.Millisecond

// Line describes the statement's progress, with a bar if the rows to come can be estimated.
// It is empty while the statement is young.
func (m *Meter) Line() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	elapsed := time.Since(m.began)
	if elapsed < patience {
		return ""
	}
	var sum hybridduck.Progress
	known := true
	for _, t := range m.transfers {
		p := t.progress()
		if t.ended {
			p.Expected = p.Rows
		}
		known = known && (t.ended || p.Expected > p.Rows)
		sum.Rows, sum.Expected, sum.Bytes = sum.Rows+p.Rows, sum.Expected+p.Expected, sum.Bytes+p.Bytes
	}
	line := fmt.Sprintf("%.1f s", elapsed.Seconds())
	if sum.Rows == 0 {
		return line
	}
	line += fmt.Sprintf(" · %s · %s · %s/s", countRows(sum.Rows), humanize.Bytes(uint64(sum.Bytes)), humanize.Bytes(uint64(float64(sum.Bytes)/elapsed.Seconds())))
	if known && sum.Rows < sum.Expected {
		line = progress.New(progress.WithWidth(25)).ViewAs(float64(sum.Rows)/float64(sum.Expected)) + " · " + line
	}
	return line
}

func countRows(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), "row", "")
}

// Summary tells on one line what a statement did, in the given time.
func (o Outcome) Summary(took time.Duration) string {
	parts := []string{countRows(o.Rows), fmt.Sprintf("%d ms", took.Milliseconds())}
	if o.Changed {
		parts[0] += " affected"
	} else if o.Quiet {
		parts[0] = "done"
	}
	parts = append(parts, english.Plural(o.RoundTrips, "round trip", ""))
	if o.RoundTrips > 0 {
		parts = append(parts, fmt.Sprintf("%s up, %s down", humanize.Bytes(uint64(o.BytesSent)), humanize.Bytes(uint64(o.BytesReceived))))
	}
	return strings.Join(parts, " · ")
}
