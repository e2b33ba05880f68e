package main

import (
	"io"
	"os"
	"sync"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/term"

	"github.com/hybridduck/hybridduck/internal/console"
)

// A progressBar keeps one line of a terminal up to date while a statement runs.
type progressBar struct {
	terminal *os.File // nil if there is none
	hide     func()
}

func newProgressBar(stderr io.Writer) *progressBar {
	if !isTerminal(stderr) || os.Getenv("TERM") == "dumb" {
		return &progressBar{hide: func() {}}
	}
	return &progressBar{terminal: stderr.(*os.File)}
}

// show draws the meter until hide is called, which leaves the line empty.
func (b *progressBar) show(meter *console.Meter) (hide func()) {
	if b.terminal == nil {
		return b.hide
	}
	stop := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		drawn := false
		for ticks := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-ticks:
				if line := meter.Line(); line != "" {
					if width, _, err := term.GetSize(b.terminal.Fd()); err == nil && width > 0 {
						line = ansi.Truncate(line, width-1, "")
					}
					drawn = true
					_, _ = lipgloss.Fprint(b.terminal, "\r", line, ansi.EraseLineRight)
				}
			case <-stop:
				if drawn {
					_, _ = io.WriteString(b.terminal, "\r"+ansi.EraseLineRight)
				}
				return
			}
		}
	})
	b.hide = sync.OnceFunc(func() {
		close(stop)
		drawing.Wait()
	})
	return b.hide
}

// makeWayFor wraps the output of results so that, if it is a terminal too, the bar goes when they start.
func (b *progressBar) makeWayFor(stdout io.Writer) io.Writer {
	if !isTerminal(stdout) {
		return stdout
	}
	return hidingWriter{b, stdout}
}

type hidingWriter struct {
	bar *progressBar
	w   io.Writer
}

func (h hidingWriter) Write(p []byte) (int, error) {
	h.bar.hide()
	return h.w.Write(p)
}
