//go:build duckdb_arrow

package main

import (
	"net"
	"time"

	"github.com/hybridduck/hybridduck/internal/link"
)

// startRelay gives TCP a link's delay and rates. It has no slow start and counts no headers, which favours its users.
func startRelay(target string, p link.Profile) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			go shape(near, far, p.Up, p.RTT/2)
			go shape(far, near, p.Down, p.RTT/2)
		}
	}()
	return listener, nil
}

func shape(from, to net.Conn, bitsPerSecond float64, delay time.Duration) {
	type piece struct {
		data    []byte
		arrives time.Time
	}
	pieces := make(chan piece, 1024)
	defer close(pieces)
	go func() {
		defer to.Close()
		for p := range pieces {
			time.Sleep(time.Until(p.arrives))
			_, _ = to.Write(p.data) // The other direction notices a dead peer.
		}
	}()
	for sent := time.Now(); ; {
		data := make([]byte, 16<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if now := time.Now(); sent.Before(now) {
			sent = now
		}
		sent = sent.Add(time.Duration(float64(8*n) / bitsPerSecond * float64(time.Second)))
		pieces <- piece{data[:n], sent.Add(delay)}
	}
}
