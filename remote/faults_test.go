package remote_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/server"
	"github.com/hybridduck/hybridduck/remote/transport"
)

func TestACutReadIsWholeOrAnError(t *testing.T) {
	s := sitetest.Start(t)
	u, c := connectThroughCutter(t, s)
	failures := 0
	c.sweep(t, u, func() {
		rows, err := u.try(reading, "FROM range(7000)")
		if err != nil {
			require.NotErrorIs(t, err, io.EOF)
			failures++
		} else {
			require.Len(t, rows, 7000)
		}
	})
	require.Positive(t, failures)
}

func TestACutWriteHappensOnceOrNotAtAllAndTheClientKnowsWhich(t *testing.T) {
	s := sitetest.Start(t)
	direct, rows := connect(t, s), relationOf(t, local(t), "FROM range(5000)")
	direct.exec("CREATE TABLE t(i BIGINT)")
	u, c := connectThroughCutter(t, s)
	insert := func() error {
		st, err := u.Start(t.Context(), writing)
		if err != nil {
			return err
		}
		defer st.Close()
		st.Upload(1, rows)
		stats, err := st.Query(remote.Query{SQL: "INSERT INTO t FROM hybridduck_input(1)", Last: true}, nil).Wait(t.Context())
		if err == nil {
			require.EqualValues(t, 5000, stats.Changed)
		}
		return err
	}
	var want int64
	check := func(err error) {
		require.NotErrorIs(t, err, remote.ErrOutcomeUnknown)
		if err == nil {
			want += 5000
		}
		require.Equal(t, want, direct.value("SELECT count(*) FROM t"), err)
	}
	c.sweep(t, u, func() { check(insert()) })
	c.sweep(t, u, func() {
		u.Begin(false)
		if err := insert(); err != nil {
			_ = u.Commit(t.Context()) // A careless caller must not commit a write that was reported as failed.
			check(err)
			return
		}
		check(u.Commit(t.Context()))
	})
	require.NoError(t, u.client.Close())
}

func TestRestart(t *testing.T) {
	dir := t.TempDir()
	config := server.Config{StateDir: filepath.Join(dir, "state"), Databases: []server.Database{{Name: "cloud", Path: filepath.Join(dir, "cloud.duckdb")}}}
	s := sitetest.StartWith(t, config)
	config.Listen = s.Addr()
	u, l := connectOver(t, s, link.Profile{})
	// restart hides the server's farewell, as a crash would.
	restart := func() {
		l.Block(false, true)
		require.NoError(t, s.Close())
		time.Sleep(20 * time.Millisecond)
		s = sitetest.StartWith(t, config)
		l.Block(false, false)
	}
	u.exec("CREATE TABLE t AS SELECT 1 AS i")
	restart()
	require.Equal(t, int64(1), u.value("SELECT count(*) FROM t"))

	u.Begin(false)
	u.exec("INSERT INTO t VALUES (2)")
	restart()
	_, err := u.write("INSERT INTO t VALUES (3)")
	require.ErrorIs(t, err, remote.ErrUnavailable)
	require.Error(t, u.Commit(t.Context()))
	require.Equal(t, int64(1), u.value("SELECT count(*) FROM t"))

	restart()
	_, err = u.write("INSERT INTO t VALUES (4)")
	require.ErrorIs(t, err, remote.ErrOutcomeUnknown)

	require.NoError(t, s.Close())
	down := dialWith(t, remote.Config{Addr: s.Addr(), Token: s.Token(), ConnectTimeout: 100 * time.Millisecond})
	_, err = down.write("INSERT INTO t VALUES (5)")
	require.ErrorIs(t, err, remote.ErrUnavailable)
	require.True(t, remote.NothingSent(err))
}

func TestAClientThatLeavesEndsItsWork(t *testing.T) {
	s := sitetest.Start(t)
	u := connect(t, s)
	u.Begin(false)
	u.exec("CREATE TABLE t(i INT)")
	running := u.start(reading).Query(remote.Query{SQL: endless}, nil)
	require.NoError(t, u.client.Ping(t.Context()))
	require.NoError(t, u.client.Close())
	_, err := running.Wait(t.Context())
	require.Error(t, err)
	requireIdle(t, s)
	connect(t, s).exec("CREATE TABLE t(i INT)")
}

func TestUnreadResultsBlockNothing(t *testing.T) {
	s := sitetest.Start(t)
	u := connect(t, s)
	for range 4 {
		result := duck.NewRelation(duck.Options{Once: true})
		u.start(reading).Query(remote.Query{SQL: "FROM range(1000000000000)", Last: true}, result)
		require.Eventually(t, func() bool { return result.Held() >= 8<<20 }, 30*time.Second, time.Millisecond)
		defer func() { require.Less(t, result.Held(), int64(16<<20)) }()
	}
	u.exec("CREATE TABLE t(i INT)")
	var writers sync.WaitGroup
	for w := range 32 {
		writers.Go(func() {
			u := user{t, u.client, u.client.NewSession()}
			for i := range int64(3) {
				_, err := u.try(writing, "INSERT INTO t VALUES (?)", w)
				rows, readErr := u.try(reading, "SELECT count(*) FROM t WHERE i = ?", w)
				if err != nil || readErr != nil || rows[0][0] != i+1 {
					t.Error(err, readErr, rows)
				}
			}
		})
	}
	writers.Wait()
}

func TestTokensAndCertificates(t *testing.T) {
	s, other := sitetest.Start(t), sitetest.Start(t)
	secret, pin, _ := strings.Cut(s.Token(), ".")
	otherSecret, _, _ := strings.Cut(other.Token(), ".")
	expired, err := s.State().CreateToken(server.Grant{Name: "old", Expires: time.Now().Add(-time.Second)})
	require.NoError(t, err)
	for _, token := range []string{other.Token(), otherSecret + "." + pin, secret, expired.Text(), "", "not a token"} {
		err := dial(t, s.Addr(), token).client.Ping(t.Context())
		require.ErrorIs(t, err, remote.ErrUnauthorized, token)
		require.NotContains(t, err.Error(), secret)
		require.NotContains(t, err.Error(), otherSecret)
	}

	certificate, roots := newCertificate(t), x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	signed := sitetest.StartWith(t, server.Config{Certificate: &certificate})
	u := dialWith(t, remote.Config{
		Addr: signed.Addr(), TLS: &tls.Config{RootCAs: roots},
		TokenFunc: func(context.Context) (string, error) { return signed.Token(), nil },
	})
	require.NoError(t, u.client.Ping(t.Context()))

	for _, url := range []string{"http://" + secret + "@h:1", "quic://" + secret, "quic://" + secret + "@h", "quic://a@" + secret + "@h:1", "quic://" + secret + "@h:0"} {
		_, err := remote.ParseURL(url)
		require.Error(t, err, url)
		require.NotContains(t, err.Error(), secret)
	}
}

func TestAnotherProtocolVersionIsToldSo(t *testing.T) {
	s := sitetest.Start(t)
	conn, err := transport.DialDirect(t.Context(), s.Addr(), &tls.Config{InsecureSkipVerify: true}, 10*time.Second)
	require.NoError(t, err)
	defer conn.Close("")
	stream, err := conn.OpenStream(t.Context())
	require.NoError(t, err)
	hello, err := protocol.Append(nil, protocol.KindHello, 0, &protocol.Hello{Version: 99}, false)
	require.NoError(t, err)
	require.NoError(t, stream.Queue(hello))
	reply, err := io.ReadAll(stream)
	require.NoError(t, err)
	require.Contains(t, string(reply), "the client version 99")
}

func TestDamagedRequestsLeaveTheSiteServing(t *testing.T) {
	s := sitetest.Start(t)
	conn, err := transport.DialDirect(t.Context(), s.Addr(), &tls.Config{InsecureSkipVerify: true}, 10*time.Second)
	require.NoError(t, err)
	defer conn.Close("")
	ask := func(request []byte) string {
		stream, err := conn.OpenStream(t.Context())
		require.NoError(t, err)
		_, _ = stream.Queue(request), stream.Close() // The site may refuse at the first frame.
		require.NoError(t, stream.SetReadDeadline(time.Now().Add(30*time.Second)))
		reply, err := io.ReadAll(stream)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "%x", request)
		return string(reply)
	}
	var request []byte
	add := func(kind protocol.Kind, step int, m protocol.Message) {
		request, err = protocol.Append(request, kind, step, m, false)
		require.NoError(t, err)
	}
	secret, _, _ := strings.Cut(s.Token(), ".")
	add(protocol.KindHello, 0, &protocol.Hello{Version: protocol.Version, Secret: secret})
	ask(request)

	request = nil
	add(protocol.KindStatement, 0, &protocol.Statement{Settings: []string{"=UTC"}})
	add(protocol.KindUpload, 0, &protocol.Upload{Input: 1, Columns: protocol.Columns{{Type: "VARCHAR[]"}}, Rows: 1, Exact: true, Digest: []byte{1}})
	add(protocol.KindQuery, 1, &protocol.Query{SQL: "SELECT c0[1] || ? FROM hybridduck_input(1)", Args: named([]any{"!"}), Last: true})
	reader, err := relationOf(t, local(t), "SELECT ['uploaded']").NewReader()
	require.NoError(t, err)
	_, err = protocol.SendBatches(t.Context(), reader, 0, true, func(frame []byte, _ int64) error {
		request = append(request, frame...)
		return nil
	})
	require.NoError(t, err)
	add(protocol.KindEnd, 0, &protocol.End{Rows: 1})
	for at := range request {
		ask(request[:at])
		for _, b := range []byte{0, 1, 0xff} {
			damaged := slices.Clone(request)
			damaged[at] = b
			require.NotContains(t, ask(damaged), "panic", "%x", damaged)
		}
	}
	require.Contains(t, ask(request), "uploaded!")
	conn.Close("")
	requireIdle(t, s)
}

func TestTCPServesWhileUDPIsBlocked(t *testing.T) {
	s := sitetest.Start(t)
	var u user
	var udp *link.Link
	var front net.Listener
	for front == nil { // Another program may have the link's port for TCP.
		u, udp = connectOver(t, s, link.Profile{RTT: 10 * time.Millisecond})
		front, _ = net.Listen("tcp", udp.Addr())
	}
	defer front.Close()
	tcpEnded := make(chan struct{})
	go func() {
		defer close(tcpEnded)
		near, err := front.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		if far, err := net.Dial("tcp", s.Addr()); err == nil {
			go func() { _, _ = io.Copy(far, near); far.Close() }()
			_, _ = io.Copy(near, far)
		}
	}()
	udp.Block(true, true)
	require.Len(t, u.must(reading, "FROM range(100000)"), 100000)
	u.Begin(false)
	u.exec("CREATE TABLE t AS SELECT 1 AS i")

	// The transaction stays on TCP, which closes after it.
	udp.Block(false, false)
	requireMetric(t, s, "connections 2")
	require.NoError(t, u.Commit(t.Context()))
	select {
	case <-tcpEnded:
	case <-time.After(time.Minute):
		require.Fail(t, "the client keeps its TCP connection")
	}
	require.Equal(t, int32(1), u.value("FROM t"))
	requireMetric(t, s, "connections 1")
}

func TestAResultSurvivesLossAndAChangeOfAddress(t *testing.T) {
	u, l := connectOver(t, sitetest.Start(t), link.Profile{RTT: 4 * time.Millisecond, Loss: 0.005})
	result := duck.NewRelation(duck.Options{})
	step := u.start(reading).Query(remote.Query{SQL: "SELECT hash(range) FROM range(500000)", Last: true}, result)
	_, err := result.Columns(t.Context())
	require.NoError(t, err)
	l.Rebind()
	stats, err := step.Wait(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 500000, stats.Rows)
}

func TestIPv6(t *testing.T) {
	probe, err := net.ListenPacket("udp", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 loopback")
	}
	require.NoError(t, probe.Close())
	config, err := remote.ParseURL(sitetest.StartWith(t, server.Config{Listen: "[::1]:0"}).URL())
	require.NoError(t, err)
	require.Equal(t, int32(1), dialWith(t, config).value("SELECT 1"))
}

func TestShutdownLetsATransactionEnd(t *testing.T) {
	s := sitetest.Start(t)
	u := connect(t, s)
	u.Begin(false)
	u.exec("CREATE TABLE t(i INT)")
	require.Equal(t, http.StatusOK, get(s, "/healthz").Code)
	stopped := make(chan error, 1)
	go func() { stopped <- s.Shutdown(t.Context()) }()
	require.Eventually(t, func() bool { return get(s, "/healthz").Code != http.StatusOK }, 30*time.Second, time.Millisecond)
	_, err := user{t, u.client, u.client.NewSession()}.try(reading, "SELECT 1")
	require.ErrorIs(t, err, remote.ErrUnavailable)
	u.exec("INSERT INTO t VALUES (1)")
	require.NoError(t, errors.Join(u.Commit(t.Context()), <-stopped))
}

func TestASlowLinkIsProbedAndPacked(t *testing.T) {
	s := sitetest.Start(t)
	u, l := connectOver(t, s, link.Profile{RTT: 20 * time.Millisecond, Up: 8e6, Down: 16e6})
	require.NoError(t, u.client.Ping(t.Context()))
	require.Eventually(t, func() bool { return u.client.Link().Up < 3e6 }, 30*time.Second, 5*time.Millisecond)
	require.GreaterOrEqual(t, u.client.Link().RTT, 19*time.Millisecond)
	up, down := l.Bytes()
	require.Less(t, up+down, int64(3<<20))
	_, stats, err := u.fetch(t.Context(), reading, "FROM range(1000000)")
	require.NoError(t, err)
	require.Less(t, stats.Received, int64(50_000))
}
