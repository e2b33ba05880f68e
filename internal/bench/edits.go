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
		{"lineitem", []string{"l_orderkey", "l_quantity", "l_returnflag"}, []string{"l_tax < 0.0%d", "l_linenumber = 1 + %d %% 7", "day(l_commitdate) <= %d"}},
		{"orders", []string{"o_orderkey", "o_orderdate", "o_orderstatus"}, []string{"year(o_orderdate) = 1992 + %d %% 7", "o_totalprice < %d0000"}},
		{"customer", []string{"c_custkey", "c_name", "c_acctbal"}, []string{"c_nationkey <= %d", "c_acctbal BETWEEN %d000 AND 9500"}},
		{"part", []string{"p_partkey", "p_type", "p_container"}, []string{"p_size <= 2 * %d", "p_mfgr LIKE '%%' || (1 + %d %% 5)"}},
		{"supplier", []string{"s_suppkey", "s_name", "s_phone"}, []string{"s_nationkey >= 2 * %d"}},
	}
	// foreignKeys holds two tables and the condition that joins them.
	foreignKeys = [][3]string{
		{"lineitem", "orders", "l_orderkey = o_orderkey"}, {"lineitem", "part", "l_partkey = p_partkey"},
		{"lineitem", "supplier", "l_suppkey = s_suppkey"}, {"orders", "customer", "o_custkey = c_custkey"},
	}
)

// editingSession returns the texts of one query as someone adds joins, columns and filters to it, and changes the filters.
func editingSession(r *rand.Rand, length int) (texts []string) {
	joined := []subject{subjects[r.IntN(len(subjects))]}
	from, columns, filters := joined[0].table, []string{joined[0].columns[0]}, map[string]int{}
	for len(texts) < length {
		where := []string{"true"}
		for _, s := range joined {
			for _, f := range s.filters {
				if digit := filters[f]; digit > 0 {
					where = append(where, fmt.Sprintf(f, digit))
				}
			}
		}
		if text := "SELECT " + strings.Join(columns, ", ") + " FROM " + from + " WHERE " + strings.Join(where, " AND "); !slices.Contains(texts, text) {
			texts = append(texts, text)
		}

		s := joined[r.IntN(len(joined))]
		switch r.IntN(4) {
		case 0:
			if c := s.columns[r.IntN(len(s.columns))]; !slices.Contains(columns, c) {
				columns = append(columns, c)
			}
		case 1:
			key := foreignKeys[r.IntN(len(foreignKeys))]
			if i := slices.Index(key[:2], s.table); i >= 0 {
				other := func(s subject) bool { return s.table == key[1-i] }
				if !slices.ContainsFunc(joined, other) {
					joined, from = append(joined, subjects[slices.IndexFunc(subjects, other)]), from+" JOIN "+key[1-i]+" ON "+key[2]
				}
			}
		default:
			filters[s.filters[r.IntN(len(s.filters))]] = 1 + r.IntN(9)
		}
	}
	return texts
}
