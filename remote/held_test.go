package remote_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
)

func TestAStatementWhoseUploadWasEvictedRunsOnce(t *testing.T) {
	s := sitetest.Start(t)
	other, filler := connect(t, s), relationOf(t, local(t), "FROM range(1900000)")
	other.exec("CREATE TABLE t AS SELECT range AS k, 0 AS n FROM range(100000)")
	other.exec("CREATE TABLE copied(k BIGINT)")
	var digest duck.Digest
	evict := func() {
		for range 256<<20/filler.Size() + 1 {
			digest[0]++
			st := other.start(reading)
			st.UploadHeld(1, filler, digest)
			_, err := st.Query(remote.Query{SQL: "SELECT 1", Last: true}, nil).Wait(t.Context())
			require.NoError(t, err)
		}
	}

	c := oracle.Connect(t, oracle.Open(t, "hybridduck", "?placement=remote&remote="+s.URL()))
	run := func(query string) {
		_, err := c.ExecContext(t.Context(), query)
		require.NoError(t, err, query)
	}
	run("CREATE TABLE here AS SELECT (hash(range) % 100000)::BIGINT AS k FROM range(20000)")
	join := func() (sent int64) {
		other.exec("UPDATE t SET n = n + 1 WHERE k = 0") // The result is then not cached.
		var stats hybridduck.Stats
		var count sql.NullInt64
		require.NoError(t, c.QueryRowContext(hybridduck.WithStats(t.Context(), &stats), "SELECT count(*) FROM here JOIN cloud.t USING (k)").Scan(&count))
		require.EqualValues(t, 20000, count.Int64)
		return stats.BytesSent
	}
	const upload = 20000 // bytes, at the least
	require.Greater(t, join(), int64(upload))
	require.Less(t, join(), int64(upload))
	evict()
	require.Greater(t, join(), int64(upload))

	const insert = "INSERT INTO cloud.copied SELECT k FROM here JOIN cloud.t USING (k)"
	run(insert)
	evict()
	run(insert)
	join()
	run("BEGIN")
	run(insert)
	evict()
	run(insert)
	join()
	run("COMMIT")
	require.Equal(t, int64(80000), other.value("SELECT count(*) FROM copied"))
}
