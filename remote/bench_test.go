package remote_test

import (
	"database/sql/driver"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
)

func BenchmarkSmallRead(b *testing.B) {
	const setup, read = "CREATE TABLE t AS FROM range(25)", "SELECT count(*) FROM t WHERE range = ?"
	b.Run("site", func(b *testing.B) {
		u := connect(b, sitetest.Start(b))
		u.exec(setup)
		for b.Loop() {
			if _, err := u.try(reading, read, int64(3)); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("duckdb-go", func(b *testing.B) {
		c := local(b)
		relationOf(b, c, setup)
		for b.Loop() {
			rows, err := c.QueryContext(b.Context(), read, named([]any{int64(3)}))
			require.NoError(b, err)
			require.NoError(b, rows.Next(make([]driver.Value, 1)))
			require.NoError(b, rows.Close())
		}
	})
}

func BenchmarkDownload(b *testing.B) {
	s := sitetest.Start(b)
	require.NoError(b, s.Exec(b.Context(), "CREATE TABLE t AS SELECT i, i % 1000 AS n, 'shop ' || i % 50 AS shop, md5(i::VARCHAR) AS note FROM range(2000000) r(i)"))
	u, here := connect(b, s), local(b)
	for b.Loop() {
		st, result := u.start(reading), duck.NewRelation(duck.Options{Once: true})
		st.Query(remote.Query{SQL: "FROM t", Last: true}, result)
		here.SetInput(1, result)
		relationOf(b, here, "SELECT count(COLUMNS(*)) FROM hybridduck_input(1)")
		b.SetBytes(result.Size())
	}
}
