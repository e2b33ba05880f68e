package transport

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	mathrand "math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hybridduck/hybridduck/internal/link"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var trusting = &tls.Config{InsecureSkipVerify: true}

// listen hands over the streams of every connection.
func listen(t *testing.T) (string, <-chan Stream) {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
	require.NoError(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	streams := make(chan Stream, 4*MaxStreams)
	l, err := Listen("127.0.0.1:0", config, [32]byte{}, 8, func(c Conn) {
		for {
			s, err := c.AcceptStream(c.Context())
			if err != nil {
				return
			}
			streams <- s
		}
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l.Addr().String(), streams
}

// overEach runs a test on each transport. open returns the two ends of a new stream.
func overEach(t *testing.T, test func(t *testing.T, c Conn, open func() (near, far Stream))) {
	for name, dial := range map[string]func(context.Context, string, *tls.Config) (Conn, error){
		"tcp": DialTCP,
		"bond": func(ctx context.Context, addr string, config *tls.Config) (Conn, error) {
			return DialBond(ctx, addr, config, handshakeTimeout)
		},
		"quic": func(ctx context.Context, addr string, config *tls.Config) (Conn, error) {
			return DialQUIC(ctx, addr, config, handshakeTimeout)
		},
	} {
		t.Run(name, func(t *testing.T) {
			addr, streams := listen(t)
			c, err := dial(t.Context(), addr, trusting)
			require.NoError(t, err)
			defer c.Close("")
			test(t, c, func() (near, far Stream) {
				near, err := c.OpenStream(t.Context())
				require.NoError(t, err)
				require.NoError(t, near.Queue([]byte{1}))
				far = <-streams
				_, err = io.ReadFull(far, make([]byte, 1))
				require.NoError(t, err)
				return near, far
			})
		})
	}
}

func TestStreamsCarryTheirOwnBytesPastAnUnreadOne(t *testing.T) {
	overEach(t, func(t *testing.T, _ Conn, open func() (Stream, Stream)) {
		_, stalled := open()
		require.NoError(t, stalled.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		n, err := stalled.Write(make([]byte, 2*quicWindow))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.LessOrEqual(t, n, quicWindow)

		var group sync.WaitGroup
		for i := range 6 {
			near, far := open()
			source := mathrand.NewChaCha8([32]byte{byte(i)})
			random, want := mathrand.New(source), make([]byte, 1+i*i*muxWindow/16)
			_, _ = source.Read(want)
			group.Go(func() {
				for rest := want; len(rest) > 0; {
					size := min(len(rest), 1<<random.IntN(19))
					assert.NoError(t, Send(near, rest[:size], size%4 == 0))
					rest = rest[size:]
				}
				assert.NoError(t, near.Close())
			})
			group.Go(func() {
				_, err := io.Copy(far, far)
				assert.NoError(t, err)
				far.End()
			})
			group.Go(func() {
				got, err := io.ReadAll(near)
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(want, got))
			})
		}
		group.Wait()
	})
}

func TestAResetReachesAPeerThatIsNotReading(t *testing.T) {
	overEach(t, func(t *testing.T, _ Conn, open func() (Stream, Stream)) {
		for _, reason := range []Reason{Abandoned, Cancelled} {
			near, far := open()
			near.Reset(reason)
			<-far.Context().Done()
			require.Equal(t, reason == Abandoned, far.Abandoned())
			_, err := io.ReadAll(far)
			require.Error(t, err)
		}
	})
}

func TestAnAnswerArrivesThoughTheRequestWasNotRead(t *testing.T) {
	overEach(t, func(t *testing.T, _ Conn, open func() (Stream, Stream)) {
		near, far := open()
		require.NoError(t, far.Queue([]byte("no")))
		far.End()
		_, err := near.Write(make([]byte, 2*quicWindow))
		require.Error(t, err)
		got, err := io.ReadAll(near)
		require.NoError(t, err)
		require.Equal(t, "no", string(got))
	})
}

func TestALostConnectionIsNotTheEndOfAStream(t *testing.T) {
	overEach(t, func(t *testing.T, c Conn, open func() (Stream, Stream)) {
		near, far := open()
		c.Close("enough")
		_, err := io.ReadAll(far)
		require.Error(t, err)
		_, err = io.ReadAll(near)
		require.Error(t, err)
	})
}

func TestStreamsPastTheLimitWait(t *testing.T) {
	overEach(t, func(t *testing.T, c Conn, open func() (Stream, Stream)) {
		near, far := open()
		for range MaxStreams - 1 {
			open()
		}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := c.OpenStream(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		near.End()
		far.Reset(Cancelled)
		open()
	})
}

func TestAnySegmentsLeaveTheListenerServing(t *testing.T) {
	addr, streams := listen(t)
	random := mathrand.New(mathrand.NewPCG(1, 2))
	for range 100 {
		c, err := tls.Dial("tcp", addr, withALPN(trusting, alpn))
		require.NoError(t, err)
		out := appendSegment(nil, segmentOpen, 0, 0)
		for range 8 {
			kind, value := byte(random.IntN(segmentGoodbye+2)), []int{0, 1, 9, maxSegment, 1<<32 - 1}[random.IntN(5)]
			if out = appendSegment(out, kind, random.Uint32N(3), value); kind == segmentData {
				out = append(out, make([]byte, min(value, maxSegment))...)
			}
		}
		_, _ = c.Write(out) // The listener may have had enough.
		_ = c.CloseWrite()
		_, _ = io.Copy(io.Discard, c)
		_ = c.Close()
		<-(<-streams).Context().Done()
	}
}

func TestADistantSiteStaysOnQUIC(t *testing.T) {
	addr, _ := listen(t)
	l, err := link.Start(addr, link.Profile{RTT: 2 * nearHandshake})
	require.NoError(t, err)
	defer l.Close()
	c, fellBack, err := Dial(t.Context(), l.Addr(), trusting, time.Minute)
	require.NoError(t, err)
	defer c.Close("")
	require.False(t, fellBack)
	require.IsType(t, &quicConn{}, c)
}
