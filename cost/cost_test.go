package cost

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

type tables struct {
	algebra.Query
	stats map[*algebra.Node]ScanStats
}

func dense(low, high float64) ColumnStats {
	return ColumnStats{Distinct: high - low + 1, Range: Range{low, high, true}}
}

func (t *tables) scan(name string, stats ScanStats) *algebra.Node {
	n := &algebra.Node{Op: algebra.OpScan, Source: &algebra.Source{SQL: name}}
	for i := range stats.Columns {
		n.Cols, n.Fields = append(n.Cols, t.NewColumn(algebra.Column{})), append(n.Fields, i)
	}
	if t.stats == nil {
		t.stats = map[*algebra.Node]ScanStats{}
	}
	t.stats[n] = stats
	if stats.Measured {
		return algebra.Filter(n, algebra.Call(algebra.KindCall, "opaque"))
	}
	return n
}

func joinOn(kind algebra.JoinKind, l, r *algebra.Node, i, k int) *algebra.Node {
	return algebra.Join(kind, l, r, []*algebra.Expr{algebra.Compare(algebra.Equal, algebra.Ref(l.Output().List()[i]), algebra.Ref(r.Output().List()[k]))})
}

func TestJoinsWithAFilteredCalendar(t *testing.T) {
	// Sales cover five of the calendar's two hundred years.
	for name, c := range map[string]struct {
		rows   float64
		ranges []Range
		share  float64
	}{
		"one year":              {365, []Range{{36_501, 36_865, true}}, 0.2},
		"every November":        {6000, []Range{{305, 72_969, true}}, 1.0 / 12},
		"too few to tell where": {10, nil, 10.0 / 1825},
	} {
		var q tables
		sales := q.scan("sales", ScanStats{TableRows: 1e6, Columns: []ColumnStats{dense(36_001, 37_825)}})
		days := q.scan("days", ScanStats{TableRows: 73_000, Columns: []ColumnStats{dense(1, 73_000)}, Measured: true, Rows: c.rows, Ranges: c.ranges})
		est := NewEstimator(q.stats, nil)
		require.InEpsilon(t, 1e6*c.share, est.Of(joinOn(algebra.Inner, sales, days, 0, 0)).Rows, 0.05, name)
		require.InEpsilon(t, 1e6*c.share, est.Of(joinOn(algebra.Semi, sales, days, 0, 0)).Rows, 0.05, name)
		require.InEpsilon(t, 1e6*(1-c.share), est.Of(joinOn(algebra.Anti, sales, days, 0, 0)).Rows, 0.05, name)
		require.InEpsilon(t, 1e6, est.Of(joinOn(algebra.Left, sales, days, 0, 0)).Rows, 0.05, name)
	}
}

func TestObservedRowsApplyToAnyJoinOrder(t *testing.T) {
	var q tables
	stats := ScanStats{TableRows: 1000, Columns: []ColumnStats{dense(1, 1000)}}
	a, b, c := q.scan("a", stats), q.scan("b", stats), q.scan("c", stats)
	seen := NewEstimator(q.stats, nil).Of(joinOn(algebra.Inner, joinOn(algebra.Inner, a, b, 0, 0), c, 0, 0)).Key
	est := NewEstimator(q.stats, func(key uint64) (float64, bool) { return 7, key == seen })
	require.InEpsilon(t, 7, est.Of(joinOn(algebra.Inner, joinOn(algebra.Inner, c, b, 0, 0), a, 0, 0)).Rows, 1e-9)
	require.InEpsilon(t, 1000, est.Of(joinOn(algebra.Inner, a, c, 0, 0)).Rows, 1e-9)
}

func TestSortedKeysAreSmall(t *testing.T) {
	var q tables
	n := q.scan("t", ScanStats{TableRows: 1e6, Columns: []ColumnStats{dense(1, 10), dense(1, 1e6)}})
	est := NewEstimator(q.stats, nil).Of(n)
	key, saved := est.SortKey(1e6, n.Cols)
	require.Equal(t, n.Cols[1], key)
	require.InEpsilon(t, est.Volume(1e6, n.Cols[1:]).Bytes, saved, 0.01)
}

func TestEachDirectionHasItsOwnPrice(t *testing.T) {
	model := Time{{}, {RoundTrip: 0.1, Up: 1e6, Down: 1e7}}
	require.InEpsilon(t, 10, model.Transfer(algebra.Client, 2, Volume{Bytes: 1e7}), 0.01)
	require.InEpsilon(t, 1, model.Transfer(2, algebra.Client, Volume{Bytes: 1e7}), 0.1)
	require.InEpsilon(t, 0.05, model.Latency(2), 1e-9)
}

func TestAWholeCalendarCountsAsTheDaysThatHaveSales(t *testing.T) {
	var q tables
	sales := q.scan("sales", ScanStats{TableRows: 1e6, Columns: []ColumnStats{dense(36_001, 37_825)}})
	for days, want := range map[ColumnStats]float64{dense(1, 73_000): 1825, dense(36_501, 36_865): 0} {
		calendar := q.scan("calendar", ScanStats{TableRows: days.Distinct, Columns: []ColumnStats{days}})
		n, e := joinOn(algebra.Inner, calendar, sales, 0, 0), NewEstimator(q.stats, nil)
		require.InDelta(t, want, Relevant(n.Conds, e.Of(calendar), e.Of(sales), e.Of(n).Rows), 1)
	}
}

func TestNotInKeepsTheRowsWithoutAMatch(t *testing.T) {
	var q tables
	orders := q.scan("orders", ScanStats{TableRows: 1e6, Columns: []ColumnStats{dense(1, 10_000)}})
	banned := q.scan("banned", ScanStats{TableRows: 10_000, Columns: []ColumnStats{dense(1, 10_000)}, Measured: true, Rows: 100})
	join := joinOn(algebra.Mark, orders, banned, 0, 0)
	join.Cols = []algebra.Col{q.NewColumn(algebra.Column{})}
	kept := algebra.Filter(join, algebra.List(algebra.KindNot, "", "NOT ", "", "", algebra.Ref(join.Cols[0])))
	require.InEpsilon(t, 990_000, NewEstimator(q.stats, nil).Of(kept).Rows, 0.001)
}
