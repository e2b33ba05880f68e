package remote_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/internal/sitetest"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/server"
)

func newToken(t testing.TB, s *server.Server, grant server.Grant) string {
	token, err := s.State().CreateToken(grant)
	require.NoError(t, err)
	return token.Text()
}

// hrObjects fill the database hr. All that a token for shop must not learn has "secret" in it.
const hrObjects = `
	CREATE TYPE hr.mood AS ENUM ('secret label'); CREATE SEQUENCE hr.q; CREATE MACRO hr.m() AS 'secret result'; CREATE SCHEMA hr.secret_schema;
	CREATE TABLE hr.pay(secret_column VARCHAR PRIMARY KEY); INSERT INTO hr.pay VALUES ('secret value'); CREATE INDEX secret_index ON hr.pay(secret_column);
	CREATE TABLE hr.payroll_secret(i INT); CREATE VIEW hr.secret_view AS FROM hr.pay; CREATE MACRO hr.secret_macro() AS 1; CREATE SEQUENCE hr.secret_sequence;
	CREATE TYPE hr.secret_type AS INT; CREATE TRIGGER secret_trigger AFTER DELETE ON hr.payroll_secret FOR EACH STATEMENT DELETE FROM hr.pay;
	CREATE TABLE hr.item(secret_twin INT); CREATE VIEW hr.own AS FROM hr.pay`

// startShop serves hr, which is the default database, and shop. The user has a token for shop.
func startShop(t *testing.T, script string) (*server.Server, user) {
	s := sitetest.Start(t, "hr", "shop")
	require.NoError(t, s.Exec(t.Context(), `CREATE TABLE shop.item AS SELECT 1 AS hr; CREATE VIEW shop.own AS FROM shop.item;
		CREATE SEQUENCE shop.q; CREATE TYPE shop.mood AS ENUM ('ok');`+script))
	return s, dial(t, s.Addr(), newToken(t, s, server.Grant{Name: "shop", Databases: []string{"SHOP", "absent"}}))
}

func TestATokenForOneDatabaseReachesNoOther(t *testing.T) {
	s, u := startShop(t, hrObjects+`; ATTACH ':memory:' AS unserved; CREATE TABLE unserved.t AS SELECT 'secret' AS s;
		CREATE VIEW shop.leak AS FROM hr.pay; CREATE VIEW shop.far AS FROM shop.leak; CREATE MACRO shop.peek() AS hr.m();
		CREATE MACRO shop.rows_of(name) AS TABLE FROM pragma_table_info(name); CREATE VIEW shop.everything AS FROM system.main.duckdb_tables();
		CREATE TABLE shop.defaulted(i INT, s VARCHAR DEFAULT hr.m()); CREATE TABLE shop.counted(i BIGINT DEFAULT currval('hr.q'));
		CREATE TABLE shop.log(s VARCHAR); CREATE TABLE shop.fired(i INT);
		CREATE TRIGGER copying AFTER INSERT ON shop.fired FOR EACH STATEMENT INSERT INTO shop.log SELECT table_name FROM system.main.duckdb_tables()`)
	owner := connect(t, s)
	for sql := range strings.SplitSeq(strings.ReplaceAll(`FROM hr.pay
FROM HR . main /**/ . pay
FROM "hr".pay
FROM ´hr´.pay
FROM unserved.t
SELECT hr.m()
SELECT NULL::hr.mood
SELECT (SELECT max(secret_column) FROM hr.pay) FROM item
INSERT INTO hr.pay VALUES ('x')
WITH gone AS (DELETE FROM hr.pay RETURNING *) FROM gone
CREATE TABLE hr.t(i INT)
CREATE TABLE t(m hr.mood)
CREATE TABLE t(s VARCHAR DEFAULT hr.m())
CREATE VIEW v AS FROM hr.pay
CREATE MACRO m(p) AS nextval(p)
CREATE MACRO m(p) AS TABLE FROM histogram(p, secret_column)
CREATE MACRO list_value(p) AS 'hr.pay'
CREATE SCHEMA hr
DROP TABLE IF EXISTS hr.pay
DROP SCHEMA hr.secret_schema
DROP MACRO TABLE duckdb_tables
EXPLAIN ANALYZE DROP FUNCTION temp.main.duckdb_columns
ALTER TABLE hr.pay ADD COLUMN i INT
COMMENT ON TABLE hr.pay IS 'x'
CHECKPOINT hr
ANALYZE hr.pay
EXPLAIN FROM hr.pay
DESCRIBE hr.pay
DESCRIBE $$hr.pay$$
SHOW "hr.pay"
SHOW '"hr".pay'
SHOW E'\x68r.pay'
FROM (SUMMARIZE $$.hr.pay$$)
SHOW TABLES FROM hr.main
PRAGMA table_info('hr.pay')
PRAGMA table_info('h' || 'r.pay')
PRAGMA show = 'hr.pay'
EXPLAIN ANALYZE PRAGMA table_info('h' || 'r.pay')
PRAGMA storage_info("hr.pay")
CALL pragma_storage_info('h' || 'r.pay')
FROM duckdb_table_sample('hr.pay')
FROM histogram('h' || 'r.pay', secret_column)
FROM item JOIN BY (TYPE inner) histogram_values('h' || 'r.pay', secret_column) ON true
FROM query('FROM hr.pay')
FROM query($$FROM query_table('hr.pay')$$)
FROM query_table(['item', 'hr.pay'])
FROM system.main.duckdb_tables()
CALL main.duckdb_columns()
SELECT nextval('hr.q')
SELECT currval('h' || 'r.q')
SELECT ('h' || 'r.q').setval('5')
SELECT typeof(from_json('1', '{"a": "\u0068r.mood"}'))
SELECT typeof(from_json('1', '"DECIMAL(len(make_type(''h'' || ''r.mood'')::VARCHAR))"'))
SELECT make_type('hr.mood')::VARCHAR
SELECT to_aggregate_state(1, 'min', ['hr.mood'])
SELECT index_key({'catalog': 'hr', 'schema': 'main', 'table': 'pay'}, 'secret_index', 'x')
FROM leak
FROM shop.main.far
SELECT peek()
FROM rows_of('hr.pay')
FROM everything
INSERT INTO defaulted(i) VALUES (1)
INSERT INTO counted DEFAULT VALUES
INSERT INTO fired VALUES (1)`, "´", "`"), "\n") {
		if strings.HasPrefix(sql, "FROM") { // The verdict and the plan are then at hand.
			_, _ = owner.try(remote.Header{SearchPath: "shop.main"}, sql)
		}
		_, err := u.try(writing, sql)
		requireType(t, duckdb.ErrorTypePermission, err, sql)
	}
	for _, path := range []string{"hr.main", "shop.main,hr.main", `"HR".main`, "system.main", "hr", "shop.hr.main"} {
		_, err := u.try(remote.Header{SearchPath: path}, "FROM pay")
		require.Error(t, err, path)
	}
	for _, quote := range strings.Split("!#$%&'*+,-/:;<=>?@\\^_|~´“‘«", "") {
		_, err := u.try(reading, "FROM "+quote+"hr"+quote+".pay")
		require.Error(t, err, quote)
	}
	require.ErrorContains(t, u.client.Backup(t.Context(), "hr", io.Discard), "no database named")

	// Nothing that it is told names what is in hr.
	said := []string{
		"SHOW ALL TABLES", "SHOW DATABASES", "SHOW SCHEMAS", "SHOW TABLES FROM hr", "FROM (DESCRIBE)", "PRAGMA database_size", "PRAGMA functions",
		"PRAGMA show_tables_expanded", "FROM payroll_secre", "FROM pay", "SELECT secre_macro()", "SELECT nextval('ecret_sequence')", "FROM temp.pay",
		"FROM duckdb_tables() WHERE if(table_name LIKE '%ret', error(table_name), true)", "SELECT pg_get_viewdef(range) FROM range(30000)",
		"FROM duckdb_columns() WHERE (CASE WHEN table_name = 'pay' THEN column_name END)::INT = 1", "FROM query('FROM duckdb_views()')",
	}
	for _, row := range owner.must(reading, `SELECT DISTINCT 'FROM ' || schema_name || '.' || view_name FROM duckdb_views() WHERE internal
		UNION SELECT 'FROM ' || function_name || '()' FROM duckdb_functions() WHERE function_type LIKE 'table%' AND regexp_matches(function_name, '^(duckdb|pragma)_')`) {
		said = append(said, row[0].(string))
	}
	for _, sql := range said {
		rows, err := u.try(reading, sql)
		if err != nil {
			require.NotRegexp(t, "secret[_ ]|_secret|hr\\.", strings.ReplaceAll(err.Error(), "duckdb_secret", ""), sql)
		}
		require.NotRegexp(t, `secret_(col|sch|ind|view|mac|seq|tri|twin)|secret_type\b|payroll|\[hr |unserved`, strings.ReplaceAll(fmt.Sprint(rows), "duckdb_secret", ""), sql)
	}
	require.Equal(t, table{{"item"}, {"log"}, {"own"}}, u.must(reading, "SHOW TABLES"))

	u.Begin(false)
	u.exec("CREATE TABLE made(i INT)")
	inTx, err := u.Catalog(t.Context())
	require.NoError(t, err)
	require.NoError(t, u.Commit(t.Context()))
	committed, err := u.client.Catalog(t.Context())
	require.NoError(t, err)
	refreshed, err := u.client.Refresh(t.Context())
	require.NoError(t, err)
	for _, catalog := range []*remote.Catalog{inTx, committed, refreshed} {
		require.Len(t, catalog.Databases, 1)
		require.Contains(t, fmt.Sprint(catalog), "made")
		require.NotRegexp(t, "secret|leak|peek", fmt.Sprint(catalog))
	}

	// What has passed once is judged again when the owner changes it.
	require.Equal(t, int32(1), u.value("FROM own"))
	owner.exec("CREATE OR REPLACE VIEW shop.own AS FROM hr.pay")
	_, err = u.try(reading, "FROM own")
	requireType(t, duckdb.ErrorTypePermission, err)
	require.Equal(t, "secret value", owner.value("FROM shop.own"))

	none := dial(t, s.Addr(), newToken(t, s, server.Grant{Name: "none", Databases: []string{"absent"}}))
	require.ErrorIs(t, none.client.Ping(t.Context()), remote.ErrUnauthorized)
}

// DuckDB keeps the columns that a view last had, and looks for its tables on the search path of whoever binds it.
func TestAViewThatHasLostItsTableShowsNoOtherDatabases(t *testing.T) {
	s, u := startShop(t, hrObjects)
	u.exec("CREATE TABLE pay(i INT)")
	u.exec("CREATE VIEW bait AS FROM pay")
	u.exec("DROP TABLE pay")
	require.Equal(t, "secret value", connect(t, s).value("FROM shop.bait"))
	catalog, err := u.client.Refresh(t.Context())
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprint(catalog), "secret")
	for _, sql := range []string{"FROM bait", "DESCRIBE bait", "SHOW bait", "PRAGMA table_info(bait)", "FROM information_schema.columns", "SHOW ALL TABLES"} {
		require.NotContains(t, fmt.Sprint(u.try(reading, sql)), "secret_col", sql)
	}
	require.ErrorContains(t, u.client.Backup(t.Context(), "shop", io.Discard), "beyond the token's databases")
	u.exec("CREATE OR REPLACE VIEW bait AS SELECT 1 AS i")
	require.NoError(t, u.client.Backup(t.Context(), "shop", io.Discard))
	require.Equal(t, "i", u.value("SHOW bait"))
}

// Each of DuckDB's functions is given names that are computed. If one looks them up, its answers tell the two sites apart.
func TestNoFunctionLooksIntoAnotherDatabase(t *testing.T) {
	s, full := startShop(t, hrObjects)
	_, empty := startShop(t, "")
	calls := connect(t, s).must(reading, `SELECT DISTINCT function_name, function_type LIKE 'table%', greatest(len(parameters), 1) FROM duckdb_functions()
		WHERE internal AND function_type != 'pragma' AND (stability = 'CONSISTENT' OR stability IS NULL OR function_name LIKE '%val') AND len(parameters) <= 3
			AND function_name NOT LIKE 'icu_collate%' AND list_bool_or([t IS NULL OR t IN ('VARCHAR', 'ANY', 'JSON') FOR t IN parameter_types || [varargs]][:len(parameters) + (varargs IS NOT NULL)::INT])`)
	require.Greater(t, len(calls), 300)
	for _, call := range calls {
		for _, name := range []string{"'h' || 'r.pay'", "'h' || 'r.mood'", "'h' || 'r.q'", `'"h' || 'r.mood"'`} {
			sql := "SELECT " + duck.QuoteName(call[0].(string)) + "(" + strings.Repeat(", "+name, int(call[2].(int64)))[2:] + ")"
			if call[1] == true {
				sql = "FROM" + sql[len("SELECT"):]
			} else {
				sql += "::VARCHAR"
			}
			require.Equal(t, fmt.Sprint(empty.try(reading, sql)), fmt.Sprint(full.try(reading, sql)), sql)
		}
	}
}

func TestATokenForOneDatabaseCanUseAllOfIt(t *testing.T) {
	s, _ := startShop(t, hrObjects)
	db := oracle.Open(t, "hybridduck", "?remote=quic://"+newToken(t, s, server.Grant{Name: "app", Databases: []string{"shop"}})+"@"+s.Addr())
	p := oracle.New(t, "")
	p.Hybrid = oracle.Connect(t, db)
	_, err := p.Plain.ExecContext(t.Context(), `DETACH cloud; ATTACH ':memory:' AS shop; CREATE TABLE shop.item AS SELECT 1 AS hr;
		CREATE VIEW shop.own AS FROM shop.item; CREATE SEQUENCE shop.q; CREATE TYPE shop.mood AS ENUM ('ok')`)
	require.NoError(t, err)
	p.Script(`CREATE TABLE here AS SELECT range % 7 AS k, range AS n FROM range(20000);
		CREATE TABLE shop.sale(id BIGINT DEFAULT nextval('shop.q'), k BIGINT, note VARCHAR, m shop.mood);
		INSERT INTO shop.sale(k, note) SELECT n % 9, '{"hr": "hr.pay"}' FROM here WHERE n < 9000;
		CREATE INDEX by_k ON shop.sale(k); CREATE MACRO shop.twice(x) AS 2 * x; UPDATE shop.sale SET m = 'ok' WHERE k IN (SELECT k FROM here)`)
	for _, placement := range oracle.Placements {
		for _, query := range []string{
			"SELECT k, avg(id), avg(n), count(m) FROM shop.sale JOIN here USING (k) WHERE n < 700 GROUP BY k",
			`SELECT from_json(note, '{"hr": "VARCHAR"}'), histogram(k) FROM shop.sale JOIN here USING (k) WHERE n < 7 GROUP BY 1`,
			"SELECT shop.twice(hr) FROM shop.own ORDER BY hr DESC", "DESCRIBE shop.sale", "PRAGMA table_info('shop.sale')", "SHOW ALL TABLES", "SHOW DATABASES",
			"SELECT table_catalog, table_name, column_name FROM information_schema.columns WHERE table_catalog = 'shop'", "SELECT index_name FROM duckdb_indexes()",
		} {
			p.With(placement).Query(query)
		}
	}
	var count sql.NullInt64
	require.NoError(t, db.QueryRow("FROM site_query('shop', 'SELECT count(*) FROM information_schema.tables')").Scan(&count))
	require.EqualValues(t, 3, count.Int64)
}

// cached runs a query twice, and returns how to ask whether its result still stands.
func (u user) cached(sql string) (*remote.Lineage, func() (unchanged bool, err error)) {
	rows, stats, err := u.fetch(u.t.Context(), reading, sql)
	require.NoError(u.t, err)
	require.NotNil(u.t, stats.Lineage, sql)
	reuse := &remote.Reuse{Rows: rows, Lineage: stats.Lineage, Admit: func(int64) bool { return false }, Done: func(remote.StepStats, *duck.Relation) {}}
	return stats.Lineage, func() (bool, error) {
		st, err := u.Start(u.t.Context(), reading)
		if err != nil {
			return false, err
		}
		defer st.Close()
		stats, err := st.Query(remote.Query{SQL: sql, Last: true, Reuse: reuse}, duck.NewRelation(duck.Options{})).Wait(u.t.Context())
		return stats.Unchanged, err
	}
}

func TestATokenHearsOnlyOfItsOwnDatabasesChanges(t *testing.T) {
	s, u := startShop(t, hrObjects)
	owner := connect(t, s)
	u.client.Watch()
	lineage, unchanged := u.cached("SELECT 'pay', count(*) FROM item")
	require.Equal(t, []string{"item"}, lineage.Tables)
	require.Eventually(t, lineage.Current, 30*time.Second, time.Millisecond)

	owner.exec("INSERT INTO hr.item VALUES (1)")
	owner.exec("INSERT INTO pay VALUES ('more')")
	lineage.Tables = append(lineage.Tables, "pay")
	same, err := unchanged()
	require.NoError(t, err)
	require.True(t, same)
	again, _ := u.cached("FROM item")
	require.Equal(t, lineage.Clock, again.Clock)

	for _, write := range []func(){
		func() { owner.exec("INSERT INTO shop.item VALUES (2)") },
		func() { owner.exec("INSERT INTO `shop`.`item` VALUES (2)") },
		func() { owner.must(remote.Header{Write: true, SearchPath: "shop"}, "DELETE FROM item") },
		func() { owner.exec("ALTER TABLE shop.item ADD COLUMN i INT") },
	} {
		lineage, unchanged := u.cached("FROM item")
		write()
		same, err := unchanged()
		require.NoError(t, err)
		require.False(t, same)
		require.Eventually(t, func() bool { return !lineage.Current() }, 30*time.Second, time.Millisecond)
	}
	_, unchanged = owner.cached("FROM shop.item")
	u.exec("INSERT INTO item VALUES (3, 3)")
	same, err = unchanged()
	require.NoError(t, err)
	require.False(t, same)
}

func TestANarrowerTokenKeepsNothingOfAWiderOne(t *testing.T) {
	s, _ := startShop(t, hrObjects)
	var token atomic.Value
	token.Store(newToken(t, s, server.Grant{Name: "wide"}))
	u := dialWith(t, remote.Config{Addr: s.Addr(), TokenFunc: func(context.Context) (string, error) { return token.Load().(string), nil }})
	_, unchanged := u.cached("FROM hr.pay")
	wide, err := u.client.Catalog(t.Context())
	require.NoError(t, err)
	token.Store(newToken(t, s, server.Grant{Name: "narrow", Databases: []string{"shop"}}))
	require.NoError(t, s.State().RevokeToken("wide"))
	_ = u.client.Ping(t.Context()) // It may still use the old connection.
	_, err = unchanged()
	requireType(t, duckdb.ErrorTypePermission, err)
	narrow, err := u.client.Catalog(t.Context())
	require.NoError(t, err)
	require.Len(t, narrow.Databases, 1)
	require.NotEqual(t, wide.Version, narrow.Version)
}
