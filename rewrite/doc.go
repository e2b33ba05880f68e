// Package rewrite turns SQL into an operator tree and parts of that tree back into SQL. It does no I/O.
//
// DuckDB binds the statement. With its optimizer off, EXPLAIN (SQL) prints canonical SQL, in which names are
// qualified, views and macros expanded, casts and collations explicit, and subqueries decorrelated. Take
//
//	SELECT name, sum(total) FROM shop JOIN cloud.sale USING (shop) WHERE city = 'Lima' GROUP BY name
//
// [Parse] reads DuckDB's parse tree of the canonical form and declines whatever it does not know.
// [Normalize] moves each condition down to its table and drops the columns that nothing reads:
//
//	Aggregate sum(total) by name
//	└─ Join shop = shop
//	   ├─ Filter city = 'Lima'
//	   │  └─ Scan shop
//	   └─ Scan cloud.sale
//
// Package sites then places each operator, and may add reducers such as the first step of a [Split].
// [SQL] prints each piece between two transfers as a statement of its own:
//
//	client: SELECT r1."shop", r1."name" FROM "memory"."main"."shop" r1 WHERE (r1."city" = ...)
//	cloud:  SELECT r2.c1, sum(r1."total") FROM "cloud"."main"."sale" r1 CROSS JOIN hybridduck_input(1) r2 WHERE ...
//
// Each DuckDB optimizes its own piece, so only rewrites that change what crosses a cut belong here. Doing them
// on the tree, and not with a second pass through DuckDB's optimizer, saves binding and parsing the query again.
package rewrite
