package hybridduck_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/jmoiron/sqlx"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/remote/server"
)

// startShop serves a database named cloud on loopback, as `hybridduck serve` would on another machine.
func startShop() *server.Server {
	site, err := server.Start(server.Config{Listen: "127.0.0.1:0", Databases: []server.Database{{Name: "cloud", Path: ":memory:"}}})
	if err != nil {
		log.Fatal(err)
	}
	err = site.Exec(context.Background(), `
		CREATE TABLE cloud.orders(id BIGINT PRIMARY KEY, customer INTEGER, total INTEGER);
		INSERT INTO cloud.orders SELECT range, range % 1000, range % 7 FROM range(100000)`)
	if err != nil {
		log.Fatal(err)
	}
	return site
}

// A local table is joined with a remote one. The planner decides what runs where.
func Example() {
	site := startShop()
	defer site.Close()

	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(`CREATE TABLE vip AS FROM (VALUES (7, 'Ada'), (42, 'Grace')) t(customer, name)`); err != nil {
		log.Fatal(err)
	}

	rows, err := db.Query(`SELECT name, count(*) FROM vip JOIN cloud.orders USING (customer) WHERE total > ? GROUP BY name ORDER BY name`, 4)
	if err != nil {
		log.Fatal(err)
	}
	defer rows.Close()
	for rows.Next() {
		var name string
		var orders int
		if err := rows.Scan(&name, &orders); err != nil {
			log.Fatal(err)
		}
		fmt.Println(name, orders)
	}
	if err := rows.Err(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// Ada 29
	// Grace 29
}

// A transaction on a site is one of database/sql's, and the site's errors are duckdb-go's.
func Example_transaction() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?database=cloud&remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	tx, err := db.Begin()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tx.Exec(`DELETE FROM orders WHERE id > 0`); err != nil {
		log.Fatal(err)
	}
	_, err = tx.Exec(`INSERT INTO orders VALUES (0, 1, 1)`)
	if e, ok := errors.AsType[*duckdb.Error](err); ok {
		fmt.Println("constraint violated:", e.Type == duckdb.ErrorTypeConstraint)
	}
	fmt.Println("committed:", tx.Commit() == nil)

	var orders int
	if err := db.QueryRow(`SELECT count(*) FROM orders`).Scan(&orders); err != nil {
		log.Fatal(err)
	}
	fmt.Println("orders:", orders)
	// Output:
	// constraint violated: true
	// committed: false
	// orders: 100000
}

// Libraries that build on database/sql need nothing special.
func Example_sqlx() {
	site := startShop()
	defer site.Close()
	db, err := sqlx.Connect("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	type order struct{ ID, Customer, Total int }
	_, err = db.NamedExec(`INSERT INTO cloud.orders VALUES (:id, :customer, :total)`, order{ID: -1, Customer: 5000, Total: 99})
	if err != nil {
		log.Fatal(err)
	}
	db.MustExec(`CREATE TABLE watched AS SELECT 5000 AS customer`)

	var orders []order
	if err := db.Select(&orders, `SELECT o.* FROM cloud.orders o JOIN watched USING (customer)`); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", orders)
	// Output: [{ID:-1 Customer:5000 Total:99}]
}

func ExampleWithStats() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	var stats hybridduck.Stats
	ctx := hybridduck.WithStats(context.Background(), &stats)
	for _, query := range []string{`SELECT 6`, `SELECT max(total) FROM cloud.orders`} {
		var n int
		if err := db.QueryRowContext(ctx, query).Scan(&n); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d: %v, round trips: %d\n", n, stats.Route, stats.RoundTrips)
	}
	// Output:
	// 6: local, round trips: 0
	// 6: one site, round trips: 1
}

func ExampleNewConnector() {
	site := startShop()
	defer site.Close()

	connector, err := hybridduck.NewConnector(hybridduck.Config{
		Remotes: []hybridduck.Remote{{
			Addr:      site.Addr(),
			TokenFunc: func(context.Context) (string, error) { return site.Token(), nil },
		}},
		Init: func(ctx context.Context, c driver.ExecerContext) error {
			_, err := c.ExecContext(ctx, `SET TimeZone = 'Asia/Tokyo'`, nil)
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	db := sql.OpenDB(connector)
	defer db.Close()

	// The site computes in the connection's time zone.
	var hour int
	if err := db.QueryRow(`SELECT hour(to_timestamp(min(id))) FROM cloud.orders`).Scan(&hour); err != nil {
		log.Fatal(err)
	}
	fmt.Println(hour)
	// Output: 9
}

// An appender loads rows in bulk. In a transaction, the whole load is atomic.
func ExampleNewAppender() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	ctx := context.Background()
	c, err := db.Conn(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	tx, err := c.BeginTx(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	orders, err := hybridduck.NewAppender(ctx, c, "cloud.orders", "id", "total")
	if err != nil {
		log.Fatal(err)
	}
	for i := range 50000 {
		if err := orders.AppendRow(100000+i, 10); err != nil {
			log.Fatal(err)
		}
	}
	if err := orders.Close(); err != nil {
		log.Fatal(err)
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}

	var n int
	if err := db.QueryRow(`SELECT count(*) FROM cloud.orders`).Scan(&n); err != nil {
		log.Fatal(err)
	}
	fmt.Println(n)
	// Output: 150000
}

func ExampleQueryArrow() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	ctx := context.Background()
	c, err := db.Conn(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	batches, err := hybridduck.QueryArrow(ctx, c, `SELECT id FROM cloud.orders WHERE id < ?`, 10000)
	if err != nil {
		log.Fatal(err)
	}
	defer batches.Release()
	var sum int64
	for batches.Next() {
		for _, id := range batches.RecordBatch().Column(0).(*array.Int64).Int64Values() {
			sum += id
		}
	}
	if err := batches.Err(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(batches.Schema().Field(0).Type, sum)
	// Output: int64 49995000
}

// receipt is a duckdb-go scalar function.
type receipt struct{ bigint, varchar duckdb.TypeInfo }

func (r receipt) Config() duckdb.ScalarFuncConfig {
	return duckdb.ScalarFuncConfig{InputTypeInfos: []duckdb.TypeInfo{r.bigint}, ResultTypeInfo: r.varchar}
}

func (receipt) Executor() duckdb.ScalarFuncExecutor {
	return duckdb.ScalarFuncExecutor{RowExecutor: func(args []driver.Value) (any, error) { return fmt.Sprintf("R-%06d", args[0]), nil }}
}

// A Go function runs on the client, on the rows that the site has filtered.
func ExampleRegisterScalarUDF() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	c, err := db.Conn(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	bigint, _ := duckdb.NewTypeInfo(duckdb.TYPE_BIGINT)
	varchar, _ := duckdb.NewTypeInfo(duckdb.TYPE_VARCHAR)
	if err := hybridduck.RegisterScalarUDF(c, "receipt", receipt{bigint, varchar}); err != nil {
		log.Fatal(err)
	}
	var text string
	if err := db.QueryRow(`SELECT receipt(id) FROM cloud.orders WHERE id = 42`).Scan(&text); err != nil {
		log.Fatal(err)
	}
	fmt.Println(text)
	// Output: R-000042
}
