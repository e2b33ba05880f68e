package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A subject is what an analyst might type about one TPC-H table.
type subject struct {
	table   string
	columns []string
	filters []string // each %d takes a digit from 1 to 9
}

var (
	subjects = []subject{
		{"lineitem", []string{"l_orderkey", "l_quantity", "l_returnflag", "l_shipdate"},
			[]string{"l_tax < 0.0%d", "l_linenumber = 1 + %d %% 7", "day(l_commitdate) <= %d", "l_extendedprice * (1 - l_discount) > %d * 9000"}},
		{"orders", []string{"o_orderkey", "o_orderdate", "o_orderstatus", "o_totalprice"},
			[]string{"year(o_orderdate) = 1992 + %d %% 7", "o_totalprice < %d0000", "o_orderpriority LIKE (1 + %d %% 5) || '%%'"}},
		{"customer", []string{"c_custkey", "c_name", "c_acctbal", "c_mktsegment"},
			[]string{"c_nationkey <= %d", "c_acctbal BETWEEN %d000 AND 9500", "c_nationkey = 2 * %d"}},
		{"part", []string{"p_partkey", "p_type", "p_container", "p_size"},
			[]string{"p_size <= 2 * %d", "p_mfgr LIKE '%%' || (1 + %d %% 5)", "p_retailprice < 1%d00"}},
		{"supplier", []string{"s_suppkey", "s_name", "s_phone"}, []string{"s_nationkey >= 2 * %d", "s_acctbal < %d000"}},
	}
	// foreignKeys holds two tables and the condition that joins them.
	foreignKeys = [][3]string{
		{"lineitem", "orders", "l_orderkey = o_orderkey"}, {"lineitem", "part", "l_partkey = p_partkey"},
		{"lineitem", "supplier", "l_suppkey = s_suppkey"}, {"orders", "customer", "o_custkey = c_custkey"},
	}
)

// firstLook is a preview after which the table's sample has all of the subject's columns.
func (s subject) firstLook() string {
	return "PREVIEW SELECT " + strings.Join(s.columns, ", ") + " FROM " + s.table
}

// A draft is a query that someone is writing.
type draft struct {
	*rand.Rand
	joined  []subject
	from    string
	columns []string
	filters []filter // in the order in which they were typed
}

type filter struct {
	template string
	digit    int
}

func pick[T any](r *rand.Rand, items []T) T { return items[r.IntN(len(items))] }

// editingSession returns the texts of one query, which starts as a join of two tables, as someone works on it.
func editingSession(r *rand.Rand, length int) (texts []string) {
	first := pick(r, subjects)
	d := &draft{Rand: r, joined: []subject{first}, from: first.table, columns: []string{first.columns[0]}}
	for len(d.joined) < 2 {
		d.addJoin()
	}
	edits := []func(){d.addColumn, d.addColumn, d.addJoin, d.addJoin, d.addFilter, d.addFilter, d.addFilter, d.changeFilter, d.changeFilter, d.removeFilter}
	for ; len(texts) < length; pick(r, edits)() {
		if text := d.String(); !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}

func (d *draft) String() string {
	text, word := "SELECT "+strings.Join(d.columns, ", ")+" FROM "+d.from, " WHERE "
	for _, f := range d.filters {
		text, word = text+word+fmt.Sprintf(f.template, f.digit), " AND "
	}
	return text
}

func (d *draft) addColumn() {
	if c := pick(d.Rand, pick(d.Rand, d.joined).columns); !slices.Contains(d.columns, c) {
		d.columns = append(d.columns, c)
	}
}

func (d *draft) addJoin() {
	key := pick(d.Rand, foreignKeys)
	for i, table := range key[:2] {
		this, other := func(s subject) bool { return s.table == table }, func(s subject) bool { return s.table == key[1-i] }
		if slices.ContainsFunc(d.joined, other) && !slices.ContainsFunc(d.joined, this) {
			d.joined, d.from = append(d.joined, subjects[slices.IndexFunc(subjects, this)]), d.from+" JOIN "+table+" ON "+key[2]
		}
	}
}

func (d *draft) addFilter() {
	template := pick(d.Rand, pick(d.Rand, d.joined).filters)
	if !slices.ContainsFunc(d.filters, func(f filter) bool { return f.template == template }) {
		d.filters = append(d.filters, filter{template, 1 + d.IntN(9)})
	}
}

func (d *draft) changeFilter() {
	if len(d.filters) > 0 {
		d.filters[d.IntN(len(d.filters))].digit = 1 + d.IntN(9)
	}
}

func (d *draft) removeFilter() {
	if len(d.filters) > 0 {
		i := d.IntN(len(d.filters))
		d.filters = slices.Delete(d.filters, i, i+1)
	}
}
