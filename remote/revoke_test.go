package remote_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/server"
)

// unread starts an endless result, and returns once its rows are arriving.
func (u user) unread() {
	result := duck.NewRelation(duck.Options{Once: true})
	u.start(reading).Query(remote.Query{SQL: "FROM range(1000000000000)", Last: true}, result)
	_, _ = result.Columns(u.t.Context()) // A limit may have ended it already.
}

func TestATokensEndEndsAllThatUsesIt(t *testing.T) {
	t.Run("revoked", func(t *testing.T) { t.Parallel(); endToken(t, false) })
	t.Run("expired", func(t *testing.T) { t.Parallel(); endToken(t, true) })
}

func endToken(t *testing.T, expires bool) {
	dir := t.TempDir()
	s := sitetest.StartWith(t, server.Config{StateDir: dir})
	require.NoError(t, s.Exec(t.Context(), "CREATE TABLE t AS SELECT 1 AS i"))
	state, err := server.OpenState(dir) // as another process would
	require.NoError(t, err)
	grant := server.Grant{Name: "app"}
	if expires {
		grant.Expires = time.Now().Add(5 * time.Second)
	}
	token, err := state.CreateToken(grant)
	require.NoError(t, err)

	db := oracle.Open(t, "hybridduck", "?max_staleness=1h&remote=quic://"+token.Text()+"@"+s.Addr())
	cached := func() error { return db.QueryRow("FROM cloud.t").Scan(new(int)) }
	require.NoError(t, cached())
	u := dial(t, s.Addr(), token.Text())
	u.client.Watch()
	lineage, unchanged := u.cached("FROM t")
	require.Eventually(t, lineage.Current, 30*time.Second, time.Millisecond)
	u.unread()
	between := u.start(reading)
	_, err = between.Query(remote.Query{SQL: "SELECT 1"}, nil).Wait(t.Context())
	require.NoError(t, err)
	writer := dial(t, s.Addr(), token.Text())
	writer.Begin(false)
	writer.exec("DELETE FROM t")

	if !expires {
		require.NoError(t, state.RevokeToken("app"))
	}
	requireIdle(t, s)
	require.Eventually(t, func() bool { return !lineage.Current() && cached() != nil }, 30*time.Second, time.Millisecond)
	require.ErrorIs(t, cached(), remote.ErrUnauthorized)
	_, err = unchanged()
	require.ErrorIs(t, err, remote.ErrUnauthorized)
	_, err = between.Query(remote.Query{SQL: "FROM t", Last: true}, nil).Wait(t.Context())
	require.Error(t, err)
	require.Error(t, writer.Commit(t.Context()))
	require.Equal(t, int32(1), connect(t, s).value("FROM t"))
}

func TestAClientWithATokenCallbackOutlivesItsTokens(t *testing.T) {
	s := sitetest.Start(t)
	var made atomic.Int64
	u := dialWith(t, remote.Config{Addr: s.Addr(), TokenFunc: func(context.Context) (string, error) {
		token, err := s.State().CreateToken(server.Grant{Name: fmt.Sprint("t", made.Add(1))})
		return token.Text(), err
	}})
	u.exec("CREATE TABLE t(i INT)")
	require.NoError(t, s.State().RevokeToken("t1"))
	requireMetric(t, s, "connections 0")
	require.Equal(t, int64(0), u.value("SELECT count(*) FROM t"))
	require.EqualValues(t, 2, made.Load())
}
