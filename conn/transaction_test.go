package conn_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
)

func TestTransactionSeesOneSnapshotAndItsOwnWrites(t *testing.T) {
	p := crates(t, "")
	other, sibling := p.Other(), p.Sibling()
	p.Exec("BEGIN")
	p.Query("FROM cloud.crate")
	other.Exec("INSERT INTO cloud.crate(id) VALUES (9)")
	p.Script(`
		INSERT INTO cloud.crate(id) VALUES (20);
		CREATE TEMP TABLE wanted AS SELECT 20 AS id UNION SELECT 9;
		SET VARIABLE least = 2;
	`)
	p.Query("FROM cloud.crate JOIN wanted USING (id) WHERE id > getvariable('least')")
	require.Equal(t, hybridduck.RoutePlanned, p.Stats.Route, p.Stats.Reason)
	p.Query("SELECT count(DISTINCT t) FROM (SELECT now() AS t FROM cloud.crate UNION ALL SELECT now())")
	p.Exec("UPDATE cloud.crate SET seen = now() WHERE id = 20")
	p.Query("SELECT id FROM cloud.crate WHERE seen = now()")
	sibling.Query("SELECT id FROM cloud.crate")
	p.Exec("ROLLBACK")
	p.Query("FROM cloud.crate")
}

func TestTransactionalDDL(t *testing.T) {
	for _, end := range []string{"COMMIT", "ROLLBACK"} {
		p := crates(t, "")
		sibling := p.Sibling()
		p.Script(`
			BEGIN;
			CREATE TABLE cloud.draft AS FROM pick;
			ALTER TABLE cloud.crate RENAME TO box;
		`)
		sibling.Exec("CREATE TABLE cloud.beside AS FROM pick")
		check := func() {
			for _, table := range []string{"draft", "crate", "box", "beside"} {
				sibling.Same("FROM cloud." + table + ", pick")
			}
		}
		check()
		p.Query("FROM cloud.draft, cloud.box, pick")
		p.Query("SELECT table_name FROM duckdb_tables()")
		p.Exec(end)
		check()
	}
}

func TestSnapshotKeepsADroppedTable(t *testing.T) {
	p := crates(t, "")
	p.Exec("BEGIN")
	p.Query("FROM cloud.crate")
	sibling := p.Sibling()
	sibling.Exec("DROP TABLE cloud.crate")
	sibling.Fails("FROM cloud.crate, pick")
	p.Query("FROM cloud.crate, pick")
	p.Exec("INSERT INTO pick VALUES (1, '')")
	p.Exec("COMMIT")
}

func TestWhatAbortsATransaction(t *testing.T) {
	p := crates(t, "", "cloud", "lake")
	p.Exec("CREATE TABLE lake.t(i INT)")
	for _, begin := range []string{"BEGIN; INSERT INTO cloud.crate(id) VALUES (50)", "BEGIN; INSERT INTO pick VALUES (50, '')", "BEGIN READ ONLY"} {
		for _, statement := range []string{
			"SELECT FROM cloud.crate WHERE", "INSERT INTO cloud.crate SELECT FROM pick WHERE", "FROM cloud.crate WHERE id = ?", "BEGIN", "COMMIT COMMIT",
			"SELECT nope FROM cloud.crate", "SELECT nope FROM cloud.crate, pick", "SELECT error('x') FROM cloud.crate", "FROM nope",
			"INSERT INTO cloud.crate(id) VALUES (1)", "INSERT INTO pick VALUES (60, '')", "INSERT INTO lake.t VALUES (1)",
			"PIVOT (FROM cloud.crate, pick) ON qty", "SELECT row(c.id, p.id)::VARCHAR FROM cloud.crate c POSITIONAL JOIN pick p",
		} {
			p.Exec(begin)
			p.Same(statement)
			p.Same("SELECT count(*) FROM cloud.crate -- after " + statement)
			p.Same("SELECT count(*) FROM pick -- after " + statement)
			p.Exec("COMMIT")
			p.Query("FROM cloud.crate, pick")
			p.Exec("DELETE FROM cloud.crate WHERE id = 50")
			p.Exec("DELETE FROM pick WHERE id >= 50")
		}
	}
	p.Fails("COMMIT")
}

func TestConflicts(t *testing.T) {
	p := crates(t, "")
	other := p.Other()
	p.Exec("BEGIN; UPDATE cloud.crate SET qty = 1 FROM pick WHERE crate.id = pick.id")
	other.Fails("UPDATE cloud.crate SET qty = 2")
	p.Exec("INSERT INTO cloud.crate(id) VALUES (7)")
	other.Exec("INSERT INTO cloud.crate(id) VALUES (7)")
	p.Fails("COMMIT")
	p.Query("FROM cloud.crate")
}

func TestBeginTx(t *testing.T) {
	p, ctx := crates(t, ""), context.Background()
	db := p.HybridDB
	insert := func(opts *sql.TxOptions, ids ...int) (tx *sql.Tx, err error) {
		tx, err = db.BeginTx(ctx, opts)
		require.NoError(t, err)
		for _, id := range ids {
			_, err = tx.Exec("INSERT INTO cloud.crate(id) VALUES (?)", id)
		}
		return tx, err
	}
	tx, err := insert(nil, 10, 1)
	require.ErrorContains(t, err, "Constraint Error")
	require.ErrorContains(t, tx.Commit(), "aborted")

	tx, err = insert(&sql.TxOptions{ReadOnly: true}, 11)
	require.ErrorContains(t, err, "read-only")
	require.NoError(t, tx.Rollback())

	_, err = db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
	require.ErrorContains(t, err, "isolation")

	// A transaction that is left open does not follow its connection to the next user.
	_, err = db.Exec("BEGIN; INSERT INTO cloud.crate(id) VALUES (12)")
	require.NoError(t, err)
	_, err = db.Exec("COMMIT")
	require.ErrorContains(t, err, "no transaction is active")
	p.Query("FROM cloud.crate")

	tx, err = insert(nil, 13)
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	_, err = p.Plain.ExecContext(ctx, "INSERT INTO cloud.crate(id) VALUES (13)")
	require.NoError(t, err)
	p.Query("FROM cloud.crate")
}

func TestPoolUnderConcurrentDDL(t *testing.T) {
	db := crates(t, "").HybridDB
	var wg sync.WaitGroup
	for w := range 6 {
		wg.Go(func() {
			for i := range 5 {
				table := fmt.Sprintf("cloud.t%d_%d", w, i)
				tx, err := db.Begin()
				if !assert.NoError(t, err) {
					return
				}
				var n int
				_, err = tx.Exec("CREATE TABLE " + table + " AS FROM pick")
				assert.NoError(t, err)
				assert.NoError(t, tx.Commit())
				assert.NoError(t, db.QueryRow("SELECT count(*) FROM "+table+" JOIN pick USING (id)").Scan(&n))
				assert.Equal(t, 3, n)
				_, err = db.Exec("DROP TABLE " + table)
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
}
