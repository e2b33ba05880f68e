package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	// fallbackDelay is how long UDP is tried alone.
	fallbackDelay = time.Second
	// nearHandshake allows for the site's cryptography, which the first measure of a round trip includes.
	nearHandshake = NearRTT + 3*time.Millisecond
	// nearTimeout is how long a near site has to answer on TCP, which a firewall may drop.
	nearTimeout = 100 * time.Millisecond
)

// Dial is DialDirect, but if UDP is slow to answer it tries TCP as well, and the first wins. It reports
// whether it fell back on TCP.
func Dial(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (conn Conn, fellBack bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var fallback Conn
	var fallbackErr error
	udpFailed, tcpDone := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(tcpDone)
		select {
		case <-ctx.Done():
			return
		case <-udpFailed:
		case <-time.After(min(fallbackDelay, timeout/2)):
		}
		if fallback, fallbackErr = DialTCP(ctx, addr, tlsConfig); fallbackErr == nil {
			cancel()
		}
	}()
	conn, err = DialDirect(ctx, addr, tlsConfig, timeout)
	if _, answered := errors.AsType[*quic.TransportError](err); err == nil || answered {
		cancel()
	}
	close(udpFailed)
	<-tcpDone
	switch {
	case conn == nil && fallback == nil:
		return nil, false, errors.Join(err, fallbackErr)
	case conn == nil:
		return fallback, true, nil
	case fallback != nil:
		fallback.Close("")
	}
	return conn, false, nil
}

// DialDirect connects over QUIC, and changes to TCP if the site turns out to be near.
func DialDirect(ctx context.Context, addr string, tlsConfig *tls.Config, timeout time.Duration) (Conn, error) {
	conn, err := DialQUIC(ctx, addr, tlsConfig, timeout)
	if err != nil || conn.Stats().MinRTT >= nearHandshake {
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, nearTimeout)
	defer cancel()
	if near, err := DialTCP(ctx, addr, tlsConfig); err == nil {
		conn.Close("")
		return near, nil
	}
	return conn, nil
}
