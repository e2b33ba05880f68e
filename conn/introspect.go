package conn

import (
	"context"
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// catalogFunction takes one of listings and a site's index, and gives that site's rows of the listing.
// With the listing mirrorsListing, it gives the names of the mirrors.
const (
	catalogFunction = "hybridduck_catalog"
	mirrorsListing  = "mirrors"
)

// listings are DuckDB's functions that list what a database holds. information_schema, pg_catalog, sqlite_master
// and SHOW are views over them.
var listings = []string{
	"duckdb_tables", "duckdb_views", "duckdb_columns", "duckdb_constraints", "duckdb_indexes",
	"duckdb_sequences", "duckdb_types", "duckdb_triggers", "duckdb_functions",
}

// shadowCatalog hides each listing behind a temporary macro that has the sites' rows in place of the mirror's.
func (p *Pool) shadowCatalog(ctx context.Context, c *duck.Conn) error {
	var script strings.Builder
	for _, listing := range listings {
		fmt.Fprintf(&script, "CREATE TEMP MACRO %s() AS TABLE FROM system.main.%[1]s() WHERE lower(database_name) NOT IN (FROM system.main.%s('%s', ''))",
			listing, catalogFunction, mirrorsListing)
		if listing == "duckdb_functions" {
			fmt.Fprintf(&script, " AND NOT starts_with(function_name, 'hybridduck_') AND NOT (database_name = 'temp' AND function_name IN ('%s'))",
				strings.Join(listings, "', '"))
		}
		for _, s := range p.sites {
			fmt.Fprintf(&script, " UNION ALL FROM system.main.%s('%s', '%d')", catalogFunction, listing, s.index)
		}
		script.WriteString(";")
	}
	_, err := c.ExecContext(ctx, script.String(), nil)
	return err
}

// listingColumns caches the columns of each listing, which depend only on DuckDB's version.
var listingColumns sync.Map

func (r *run) bindCatalog(args []string) (duck.Table, error) {
	listing := args[0]
	if listing == mirrorsListing && r.mirroring {
		return duck.Table{Columns: []duck.Column{{Name: "name", Type: "VARCHAR"}}}, nil
	} else if listing == mirrorsListing {
		rel, err := r.sideRows("SELECT unnest(?::VARCHAR[]) AS name", append(slices.Collect(maps.Keys(r.pool.instance.mirror.Names())), ""))
		if err != nil {
			return duck.Table{}, err
		}
		return duck.TableOf(r.ctx, rel)
	}
	index, err := strconv.Atoi(args[1])
	if err != nil || index < 0 || index >= len(r.pool.sites) || !slices.Contains(listings, listing) {
		return duck.Table{}, duck.NewError("Binder Error: " + catalogFunction + " is for the driver's own use")
	}
	cached, ok := listingColumns.Load(listing)
	if !ok {
		if cached, err = r.sideRows("FROM system.main." + listing + "() LIMIT 0"); err != nil {
			return duck.Table{}, err
		}
		listingColumns.Store(listing, cached)
	}
	empty, s := cached.(*duck.Relation), r.pool.sites[index]
	if r.mirroring || r.pathOnly && !slices.ContainsFunc(r.settings.path, func(p place) bool { on, _ := r.siteOf(p.database); return on == s }) {
		return duck.TableOf(r.ctx, empty)
	}
	if r.catalogs[index] == nil && !r.inTransaction() {
		if _, err := r.pool.reach(r.ctx, s); err != nil {
			return duck.Table{}, err
		}
		return duck.Table{}, errAgain
	} else if r.catalogs[index] == nil {
		if r.catalogs[index], err = r.pool.reach(r.ctx, s); err != nil {
			return duck.Table{}, err
		}
	}
	r.touch(s)
	columns, err := empty.Columns(r.ctx)
	return duck.Table{Columns: columns, Rows: -1, Scan: func(_ context.Context, projected []int) (*duck.Relation, func(), error) {
		r.route(RoutePlainScan, "it lists a site's catalog")
		query, err := r.listingQuery(s, listing, columns, projected)
		if err != nil {
			return nil, nil, err
		}
		rel, err := r.fetchOnce(s, query)
		return rel, nil, err
	}}, err
}

// oidStride keeps the object ids of each site apart from the client's and from each other's.
const oidStride = 100_000_000

// listingQuery asks a site for its rows of a listing, with the ids of databases and schemas as the mirror has them.
// The name is bare, since the site shadows it for a token that has only some of its databases.
func (r *run) listingQuery(s *site, listing string, columns []duck.Column, projected []int) (string, error) {
	rel, err := r.sideRows("SELECT database_name, schema_name, database_oid, oid FROM system.main.duckdb_schemas()")
	if err != nil {
		return "", err
	}
	schemas, err := rel.Values(r.ctx)
	if err != nil {
		return "", err
	}
	x := r.catalogs[s.index]
	mirrored := map[string]string{}
	for _, row := range schemas {
		if _, ok := x.Lookup(mirror.NewKey(sqltext.Schema, text(row[0]), text(row[1]), "")); ok {
			when := " WHEN database_name = " + duck.QuoteString(text(row[0]))
			mirrored["database_oid"] += fmt.Sprintf("%s THEN %d", when, row[2])
			mirrored["schema_oid"] += fmt.Sprintf("%s AND schema_name = %s THEN %d", when, duck.QuoteString(text(row[1])), row[3])
		}
	}
	var items, databases []string
	for _, i := range projected {
		c := columns[i]
		item := duck.QuoteName(c.Name)
		// The built-in types have the same ids everywhere.
		if strings.HasSuffix(c.Name, "_oid") {
			whens := mirrored[c.Name]
			if c.Name == "type_oid" {
				whens = " WHEN internal THEN type_oid"
			}
			item = fmt.Sprintf("CAST(CASE WHEN false THEN 0%s ELSE CAST(%s AS BIGINT) + %d END AS %s)", whens, item, (s.index+1)*oidStride, c.Type)
		}
		items = append(items, item)
	}
	for _, db := range x.Databases {
		databases = append(databases, duck.QuoteString(db.Name))
	}
	return "SELECT " + strings.Join(items, ", ") + " FROM " + listing + "() WHERE database_name IN (" + strings.Join(databases, ", ") + ")", nil
}

// sideRows runs a query on a side connection, as a table function must.
func (r *run) sideRows(sql string, args ...driver.Value) (*duck.Relation, error) {
	rel := duck.NewRelation(duck.Options{})
	return rel, r.pool.side(func(c *duck.Conn) error {
		_, err := c.Run(r.ctx, sql, positional(args), rel)
		return err
	})
}
