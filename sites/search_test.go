package sites_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/cost"
	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/rowset"
	"github.com/hybridduck/hybridduck/sites"
)

// A randomTree is a tree of joins over tables of random sizes at three sites.
type randomTree struct {
	*rand.Rand
	q     *algebra.Query
	stats map[*algebra.Node]cost.ScanStats
	model cost.Time
}

func newRandomTree(seed uint64, tables int, kinds ...algebra.JoinKind) *randomTree {
	r := &randomTree{Rand: rand.New(rand.NewPCG(seed, 2)), q: &algebra.Query{}, stats: map[*algebra.Node]cost.ScanStats{}}
	for range 2 {
		r.model = append(r.model, cost.Link{RoundTrip: r.between(0.001, 0.3), Up: r.between(1e5, 1e8), Down: r.between(1e5, 1e8)})
	}
	r.q.Root = r.node(tables, kinds)
	r.q.Result = []algebra.Col{r.column(r.q.Root)}
	return r
}

func (r *randomTree) between(low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }

func (r *randomTree) column(n *algebra.Node) algebra.Col {
	cols := n.Output().List()
	return cols[r.IntN(len(cols))]
}

func (r *randomTree) node(tables int, kinds []algebra.JoinKind) *algebra.Node {
	if tables > 1 {
		left := 1 + r.IntN(tables-1)
		l, right := r.node(left, kinds), r.node(tables-left, kinds)
		on := algebra.Compare(algebra.Equal, algebra.Ref(r.column(l)), algebra.Ref(r.column(right)))
		return algebra.Join(kinds[r.IntN(len(kinds))], l, right, []*algebra.Expr{on})
	}
	n := &algebra.Node{Op: algebra.OpScan, Source: &algebra.Source{Site: algebra.Site(r.IntN(3)), SQL: fmt.Sprint("t", len(r.stats)), Table: true}}
	s := cost.ScanStats{TableRows: r.between(10, 1e7)}
	for i := range 3 {
		n.Cols, n.Fields = append(n.Cols, r.q.NewColumn(algebra.Column{Type: "BIGINT"})), append(n.Fields, i)
		s.Columns = append(s.Columns, key(r.between(s.TableRows/4, s.TableRows)))
	}
	r.stats[n] = s
	return n
}

func (r *randomTree) search(t testing.TB, fixedOrder bool) *sites.Tree {
	tree, err := sites.Search(r.q, sites.Options{Model: r.model, Estimator: cost.NewEstimator(r.stats, nil), FixedOrder: fixedOrder})
	require.NoError(t, err)
	return tree
}

type placed struct {
	site       algebra.Site
	work, wait float64
}

// everyPlacement prices each way to give the operators of n a site, and to get its rows to the site to.
func (r *randomTree) everyPlacement(n *algebra.Node, need algebra.Set, to algebra.Site, used []algebra.Site, est *cost.Estimator) (all []placed) {
	rows := est.Of(n).Rows
	if n.Op == algebra.OpScan {
		all = []placed{{site: n.Source.Site, work: r.model.Compute(n, nil, rows)}}
		if n.Source.Site != algebra.Client {
			all[0].wait = r.model.Latency(n.Source.Site)
		}
	} else {
		own := r.model.Compute(n, []float64{est.Of(n.In[0]).Rows, est.Of(n.In[1]).Rows}, rows)
		for _, site := range used {
			for _, a := range r.everyPlacement(n.In[0], n.Needs(0, need), site, used, est) {
				for _, b := range r.everyPlacement(n.In[1], n.Needs(1, need), site, used, est) {
					all = append(all, placed{site, a.work + b.work + own, max(a.wait, b.wait)})
				}
			}
		}
	}
	for i := range all {
		for p := &all[i]; p.site != to; {
			next := algebra.Client // sites have no link between them
			if p.site == algebra.Client {
				next = to
			}
			*p = placed{next, p.work + r.model.Transfer(p.site, next, est.Of(n).Volume(rows, need.List())), p.wait + r.model.Latency(max(p.site, next))}
		}
	}
	return all
}

func TestSearchFindsWhatBruteForceDoes(t *testing.T) {
	for seed := range uint64(300) {
		r := newRandomTree(seed, 2+int(seed%5), algebra.Inner, algebra.Left, algebra.Semi, algebra.Full)
		used := []algebra.Site{algebra.Client}
		for n := range r.stats {
			used = append(used, n.Source.Site)
		}
		best := math.Inf(1)
		for _, p := range r.everyPlacement(r.q.Root, algebra.SetOf(r.q.Result...), algebra.Client, unique(used), cost.NewEstimator(r.stats, nil)) {
			best = min(best, p.work+p.wait)
		}
		require.InEpsilon(t, best, r.search(t, true).Seconds, 1e-6, "seed %d", seed)
	}
}

func unique(list []algebra.Site) (out []algebra.Site) {
	seen := map[algebra.Site]bool{}
	for _, s := range list {
		if !seen[s] {
			seen[s], out = true, append(out, s)
		}
	}
	return out
}

func TestWideJoinsKeepEveryTable(t *testing.T) {
	for _, tables := range []int{12, 20, 64, 70} {
		r := newRandomTree(uint64(tables), tables, algebra.Inner, algebra.Inner, algebra.Left)
		scanned := map[*algebra.Source]bool{}
		r.search(t, false).Query.Walk(func(n *algebra.Node) {
			if n.Op == algebra.OpScan {
				scanned[n.Source] = true
			}
		})
		require.Len(t, scanned, tables)
	}
}

func BenchmarkSearchOf20Tables(b *testing.B) {
	for seed := uint64(0); b.Loop(); seed++ {
		newRandomTree(seed, 20, algebra.Inner).search(b, false)
	}
}

func TestNothingLocalLeavesUnderKeepLocal(t *testing.T) {
	w := newWorld(t, "", randomSchema())
	for seed := range uint64(100) {
		query := (&generator{Rand: rand.New(rand.NewPCG(seed, 3))}).query()
		plan := w.plan(query, sites.Options{Model: cost.Time{crawl, crawl}, KeepLocal: true, Placement: sites.Placement(seed % 4)})
		plan.Query.Walk(func(n *algebra.Node) {
			if n.Site != algebra.Client {
				(&algebra.Query{Root: n}).Walk(func(n *algebra.Node) {
					require.False(t, n.Op == algebra.OpScan && n.Source.Site == algebra.Client, query)
				})
			}
		})
	}
}

func TestOnlyASpeculativePlanFailsOnRowsThatAJoinDrops(t *testing.T) {
	w := newWorld(t, "", `CREATE TABLE good AS SELECT range::INT k, md5(range::VARCHAR) AS name FROM range(50);
		CREATE TABLE r_text AS SELECT (range % 60)::INT k, if(range % 60 < 50, range::VARCHAR, 'bad') v FROM range(6000)`)
	o := sites.Options{Model: cost.Time{{RoundTrip: 0.01, Up: 1, Down: 1e4}}}
	for _, query := range []string{
		"SELECT name, sum(v::INT) FROM good JOIN r_text USING (k) GROUP BY name",
		"SELECT v FROM (SELECT v FROM r_text JOIN good USING (k)) WHERE v::INT > 3000",
		"WITH c AS (SELECT v::INT n FROM r_text SEMI JOIN good USING (k)) FROM c WHERE n > 3000",
	} {
		w.careful = false
		bold := w.plan(query, o)
		require.True(t, bold.Query.Speculative, query)
		_, err := w.run(bold)
		require.ErrorContains(t, err, "bad")

		w.careful = true
		careful := w.plan(query, o)
		require.False(t, careful.Query.Speculative, query)
		got, err := w.run(careful)
		require.NoError(t, err, query)
		// Plain DuckDB may itself cast before it joins.
		require.Equal(t, rowset.Sorted(w.values(strings.ReplaceAll(query, "v::INT", "TRY_CAST(v AS INT)"))), rowset.Sorted(got), query)
	}
}

func TestShapesOfQuery(t *testing.T) {
	w := newWorld(t, "", randomSchema())
	for _, query := range []string{
		"WITH RECURSIVE n(i) AS (SELECT min(k) FROM b UNION SELECT r_a.k + 1 FROM n JOIN r_a ON r_a.k = i) FROM n",
		"WITH c AS MATERIALIZED (SELECT uuid() u) SELECT count(DISTINCT u) FROM (SELECT u FROM c, r_b UNION ALL SELECT u FROM c, b)",
		"SELECT count(DISTINCT u) FROM (SELECT uuid() u FROM r_b), b",
		"SELECT count(DISTINCT t) FROM (SELECT now() t FROM r_b UNION ALL SELECT now() FROM b)",
		"SELECT b.k, x.k FROM b ASOF LEFT JOIN (SELECT DISTINCT k FROM r_a) x ON b.k >= x.k",
		"SELECT b.k, r_b.k FROM b POSITIONAL JOIN r_b",
		"SELECT b.k, u FROM b JOIN r_b USING (k), unnest([b.j, r_b.j]) t(u)",
		"SELECT count(*) FROM (SELECT unnest([b.j, r_b.j, 3]) FROM b, r_b)",
		"SELECT list_transform([1, 2], lambda x, i: x + i + b.k + r_b.k), [1, 2, 3][b.j:], 'abc'[:r_b.j] FROM b JOIN r_b USING (j)",
		"SELECT {'a b': b.k, 'c': [r_b.t]}, 'x'::ENUM('x', 'o''y'), map([1], [r_b.v]) FROM b JOIN r_b USING (j)",
		"SELECT b.j, r_b.t, grouping(b.j, r_b.t), count(*) FROM b JOIN r_b USING (k) GROUP BY CUBE (1, 2)",
		"WITH c AS (SELECT b.j x, b.j y FROM b JOIN r_b USING (k)) SELECT x, y, grouping(x, y), count(*) FROM c GROUP BY ROLLUP (x, y)",
		"SELECT sum(b.v) OVER (ORDER BY r_b.k GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP) FROM b JOIN r_b USING (j)",
		"SELECT string_agg(r_b.t, '-' ORDER BY r_b.t DESC), quantile_cont(b.v, 0.3) FROM b JOIN r_b USING (j)",
		"SELECT DISTINCT ON (b.j) b.j, r_b.v FROM b JOIN r_b USING (j) ORDER BY r_b.v",
		"SELECT lower(w) FROM (SELECT w FROM r_b EXCEPT SELECT 'P' FROM b)",
		"SELECT count(*) FROM (FROM r_a USING SAMPLE 5 ROWS), b",
		"SELECT count(*) FROM (FROM r_a LIMIT 10%), range(3), (VALUES (1), (2))",
		"SELECT 1 FROM (SELECT count(*) FROM r_a), (SELECT max(k) FROM a)",
		"SELECT b.rowid, r_b.rowid FROM b JOIN r_b USING (k)",
		"SELECT b.k, (SELECT x.v FROM r_a x WHERE x.k = b.k ORDER BY 1 LIMIT 1) FROM b",
	} {
		t.Run(strings.Fields(query)[1], func(t *testing.T) {
			w.t = t
			for placement := range sites.Placement(4) {
				w.check(query, sites.Options{Model: cost.Time{crawl}, Placement: placement})
			}
		})
	}
}
