package hybridduck_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strings"

	"github.com/hybridduck/hybridduck"
)

// An editor previews the common table expression that the cursor is in.
func ExampleQueryAt() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?preview_rows=5&remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	const text = `WITH large AS (SELECT id FROM cloud.orders WHERE total = 6) SELECT count(*) FROM large`
	query, err := hybridduck.QueryAt(text, strings.Index(text, "total"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(query)

	var stats hybridduck.Stats
	rows, err := db.QueryContext(hybridduck.WithStats(context.Background(), &stats), "PREVIEW "+query)
	if err != nil {
		log.Fatal(err)
	}
	count := 0
	for rows.Next() {
		count++
	}
	if err := rows.Err(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(count, "rows, exact:", stats.Exact)
	// Output:
	// WITH large AS (SELECT id FROM cloud.orders WHERE total = 6) FROM large
	// 5 rows, exact: true
}

// A repeat is answered from the cache, until a write changes what it read.
func Example_cache() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	count := func() {
		var stats hybridduck.Stats
		var orders int
		if err := db.QueryRowContext(hybridduck.WithStats(context.Background(), &stats), `SELECT count(*) FROM cloud.orders`).Scan(&orders); err != nil {
			log.Fatal(err)
		}
		fmt.Println(orders, "orders, cache hits:", stats.CacheHits)
	}
	count()
	count()
	if _, err := db.Exec(`DELETE FROM cloud.orders WHERE id < 10`); err != nil {
		log.Fatal(err)
	}
	count()
	// Output:
	// 100000 orders, cache hits: 0
	// 100000 orders, cache hits: 1
	// 99990 orders, cache hits: 0
}

// EXPLAIN shows where each operator runs. Here a placement forces the join onto the site.
func ExampleWithPlacement() {
	site := startShop()
	defer site.Close()
	db, err := sql.Open("hybridduck", "?remote="+site.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(`CREATE TABLE vip AS SELECT 7 AS customer`); err != nil {
		log.Fatal(err)
	}

	var key, plan string
	ctx := hybridduck.WithPlacement(context.Background(), hybridduck.PlacementRemote)
	if err := db.QueryRowContext(ctx, `EXPLAIN SELECT max(total) FROM vip JOIN cloud.orders USING (customer)`).Scan(&key, &plan); err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(plan) {
		if operator, _, ok := strings.Cut(line, "  ~"); ok {
			fmt.Println(operator)
		}
	}
	// Output:
	// TRANSFER cloud → client (max), fragment 2
	// └─ Aggregate max(total) @cloud
	//    └─ Join customer = customer @cloud
	//       ├─ TRANSFER client → cloud (customer), fragment 1
	//       │  └─ Scan vip @client
	//       └─ Scan cloud.orders @cloud
}
