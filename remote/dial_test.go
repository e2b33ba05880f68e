package remote_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/internal/sitetest"
)

func TestABondTakesOverALossyLinkAndATransactionKeepsItsConnection(t *testing.T) {
	s := sitetest.Start(t)
	u, l := connectOver(t, s, link.Profile{RTT: 10 * time.Millisecond, Loss: 0.03})
	u.Begin(false)
	u.exec("CREATE TABLE t AS SELECT hash(range) AS h FROM range(100000)")
	requireMetric(t, s, "connections 2")
	u.exec("INSERT INTO t VALUES (1)")
	require.NoError(t, u.Commit(t.Context()))
	requireMetric(t, s, "connections 1")
	l.Rebind()
	rows := u.must(reading, "FROM t")
	require.Len(t, rows, 100001)
	require.Equal(t, u.value("SELECT hash(99999::BIGINT)"), rows[99999][0])
}
