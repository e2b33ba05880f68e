package remote_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/server"
	"github.com/hybridduck/hybridduck/remote/transport"
)

func newCertificate(t testing.TB) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// A cutter relays frames between a client and a site, and can break off before a chosen one.
type cutter struct {
	left atomic.Int64 // frames until the cut
	// gently ends only the stream, as if it were complete. Otherwise the client's connection dies,
	// while the site hears nothing of it.
	gently atomic.Bool
}

func connectThroughCutter(t *testing.T, s *server.Server) (user, *cutter) {
	c, certificate := new(cutter), newCertificate(t)
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	l, err := transport.Listen("127.0.0.1:0", config, [32]byte{}, 8, func(front transport.Conn) {
		back, err := transport.DialQUIC(t.Context(), s.Addr(), &tls.Config{InsecureSkipVerify: true}, 10*time.Second)
		if err != nil {
			return
		}
		defer back.Close("")
		var streams sync.WaitGroup
		defer streams.Wait()
		defer context.AfterFunc(t.Context(), func() { back.Close("") })()
		for {
			near, err := front.AcceptStream(t.Context())
			if err != nil {
				return
			}
			if far, err := back.OpenStream(t.Context()); err == nil {
				streams.Go(func() { c.relay(front, near, far) })
				streams.Go(func() { c.relay(front, far, near) })
			}
		}
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	token, err := protocol.ParseToken(s.Token())
	require.NoError(t, err)
	token.Pin = protocol.Pin(certificate.Leaf)
	return dial(t, l.Addr().String(), token.Text()), c
}

func (c *cutter) relay(front transport.Conn, from, to transport.Stream) {
	defer func() { _, _ = io.Copy(io.Discard, from) }()
	defer to.Close()
	in := protocol.NewReader(from)
	for {
		f, err := in.Next()
		if err != nil || f.Kind == protocol.KindProbe {
			return
		}
		if c.left.Add(-1) == 0 {
			if !c.gently.Load() {
				front.Close("cut")
			}
			return
		}
		header := binary.LittleEndian.AppendUint32([]byte{byte(f.Kind), byte(f.Step), byte(f.Step >> 8)}, uint32(len(f.Payload)))
		if _, err := to.Write(append(header, f.Payload...)); err != nil {
			return
		}
	}
}

// sweep runs try with a cut at each of its frames in turn, in both manners.
func (c *cutter) sweep(t *testing.T, u user, try func()) {
	for _, gently := range []bool{false, true} {
		c.gently.Store(gently)
		for frame := int64(1); ; frame++ {
			c.left.Store(0)
			require.NoError(t, u.client.Ping(t.Context()))
			c.left.Store(frame)
			if try(); c.left.Swap(0) > 0 {
				require.Greater(t, frame, int64(3))
				break
			}
		}
	}
}
