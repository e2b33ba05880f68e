package contrib_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/oracle"
)

// eachEngine runs a test on a site's database, which is the default, and then on plain DuckDB, to show that what
// the test expects is DuckDB's behaviour. Both have a local database named memory. The adapters' tests share this
// package because each test binary links DuckDB.
func eachEngine(t *testing.T, test func(*testing.T, *sql.DB)) {
	t.Run("site", func(t *testing.T) { test(t, oracle.New(t, "database=cloud").HybridDB) })
	t.Run("plain", func(t *testing.T) {
		db := oracle.Open(t, "duckdb", "")
		db.SetMaxOpenConns(1)
		_, err := db.Exec("ATTACH ':memory:' AS cloud; USE cloud")
		require.NoError(t, err)
		test(t, db)
	})
}

func TestSqlx(t *testing.T) {
	type order struct {
		ID       int64
		Customer int `db:"customer_id"`
		Total    float64
		Note     *string
		Placed   time.Time
	}
	eachEngine(t, func(t *testing.T, pool *sql.DB) {
		db := sqlx.NewDb(pool, "hybridduck")
		db.MustExec(`CREATE TABLE orders (id BIGINT PRIMARY KEY, customer_id INTEGER, total DOUBLE, note VARCHAR, placed TIMESTAMP);
			CREATE TABLE memory.vip AS SELECT 7 AS id, 'Ada' AS name`)
		day := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
		orders := []order{{1, 7, 10, new("it's ?"), day}, {2, 7, 2.5, nil, day}, {3, 8, 99, nil, day}}
		const insert = `INSERT INTO orders (id, customer_id, total, note, placed) VALUES (:id, :customer_id, :total, :note, :placed)`
		result, err := db.NamedExec(insert, orders)
		require.NoError(t, err)
		changed, err := result.RowsAffected()
		require.NoError(t, err)
		require.EqualValues(t, 3, changed)

		var got []order
		query, args, err := sqlx.In(`FROM orders WHERE id IN (?) AND placed = ? ORDER BY id`, []int{1, 2, 4}, day)
		require.NoError(t, err)
		require.NoError(t, db.Select(&got, db.Rebind(query), args...))
		require.Equal(t, orders[:2], got)
		require.ErrorIs(t, db.Get(&order{}, `FROM orders WHERE id = ?`, 4), sql.ErrNoRows)

		mixed, err := db.PrepareNamed(`SELECT v.name, sum(o.total) AS total FROM memory.vip v JOIN orders o ON o.customer_id = v.id
			WHERE o.total > :least GROUP BY ALL`)
		require.NoError(t, err)
		defer mixed.Close()
		for least, want := range map[int]float64{0: 12.5, 5: 10} {
			row := map[string]any{}
			require.NoError(t, mixed.QueryRowx(map[string]any{"least": least}).MapScan(row))
			require.Equal(t, map[string]any{"name": "Ada", "total": want}, row)
		}

		var count int
		for _, end := range []struct {
			finish func(*sqlx.Tx) error
			want   int
		}{{(*sqlx.Tx).Rollback, 3}, {(*sqlx.Tx).Commit, 4}} {
			tx := db.MustBegin()
			_, err = tx.NamedExec(insert, order{ID: 4, Placed: day})
			require.NoError(t, err)
			require.NoError(t, tx.Get(&count, `SELECT count(*) FROM orders`))
			require.Equal(t, 4, count)
			require.NoError(t, end.finish(tx))
			require.NoError(t, db.Get(&count, `SELECT count(*) FROM orders`))
			require.Equal(t, end.want, count)
		}
	})
}
