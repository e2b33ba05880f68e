package preview

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/rewrite"
)

const (
	// mostKeys bounds an upload.
	mostKeys = 20_000
	// leastKeys is the fewest rows of a sample from which to tell a range of keys.
	leastKeys = 8
)

// A recreation is one fetch of a group.
type recreation struct {
	*Group
	extent
	composer *Composer
	region   *region
	site     algebra.Site

	uploads map[*algebra.Node]string // what the site calls each
	parents []lineagecache.Key       // the samples that they came from
	narrow  bool                     // it leaves out rows that its conditions keep
	piece   *piece
}

// recreate fetches the group again in one round trip, and returns the preview if that was enough for it.
func (g *Group) recreate(keep bool) (*Preview, error) {
	f, start := g.failure, time.Now()
	c := f.composer
	if err := f.count(); err != nil {
		return nil, err
	}
	extent, useful := g.extent()
	if !useful {
		return nil, nil
	}
	m := &recreation{Group: g, extent: extent, composer: c, region: f.region, site: g.scans[0].Source.Site,
		uploads: map[*algebra.Node]string{}, piece: &piece{fetched: start}}
	sql, err := m.query()
	if err != nil {
		return nil, err
	}
	rows, lineage, err := c.Runner.Fetch(m.site, sql)
	if err != nil {
		return nil, err
	}
	took, whole := time.Since(start), !m.narrow && length(rows) < m.limit
	if !whole && !g.thins() {
		return nil, nil
	}
	// The lineage does not cover what was uploaded, so another statement cannot tell whether rows are missing.
	m.piece.rows, m.piece.complete = rows, whole && len(m.uploads) == 0
	preview, _, err := c.attempt(c.with(m.piece, g.scans, whole))
	if keep && preview != nil && lineage != nil {
		c.keep(g.scans[0].Source, m.piece, lineagecache.Result{Label: sql, Rows: rows, Sample: !whole,
			Sources: []*remote.Lineage{lineage}, Parents: m.parents, Cost: took})
	}
	return preview, err
}

// query returns the SQL for the site, once the keys that it reads are on their way.
//
// It finds enough rows of the scarcest samples first, and only then their partners, so that the site
// hashes no more than the keys of any large table.
func (m *recreation) query() (string, error) {
	c, r := m.composer, m.region
	tests, err := m.tests()
	if err != nil {
		return "", err
	}
	keyRange, err := m.keyRange()
	if err != nil {
		return "", err
	}
	conds := within(m.conds, m.scans)
	m.piece.chosenBy = append(m.piece.chosenBy, r.describe(conds, nil)...)

	first := m.lead().scans
	firstTests, placed := testsOf(tests, first), testsOf(tests, first)
	for _, partners := range connected(without(m.scans, first), conds) {
		own := testsOf(tests, partners)
		firstTests, placed = append(firstTests, semiJoin(first, partners, conds, own)), append(placed, own...)
	}
	if len(without(tests, placed)) > 0 { // A test that spans the two steps could leave the second too few rows.
		first, firstTests = m.scans, tests
	}

	var cols []algebra.Col
	var early, late []*algebra.Node
	for _, scan := range m.scans {
		t := pieceTable{r.tableName(scan), c.worthFetching(scan)}
		wide := widen(c.Query, scan, t.fields)
		if cols, m.piece.tables = append(cols, wide.Cols...), append(m.piece.tables, t); slices.Contains(first, scan) {
			early = append(early, wide)
		} else {
			late = append(late, wide)
		}
	}
	root := algebra.Limit(join(early, slices.Concat(within(conds, first), keyRange), firstTests), m.limit)
	if len(late) > 0 {
		root = algebra.Limit(join(append(late, root), without(conds, within(conds, first)), without(tests, firstTests)), m.limit)
	}
	sql := rewrite.SQL(c.Query, rewrite.Fragment{Root: root, Cols: cols, Input: func(n *algebra.Node) string { return m.uploads[n] }})
	if len(m.scans) > 1 {
		sql = "SELECT *, row_number() OVER () FROM (" + sql + ")"
	}
	return sql, nil
}

// widen returns a copy of a scan that gives the fields, which include its own.
func widen(q *algebra.Query, scan *algebra.Node, fields []int) *algebra.Node {
	wide := &algebra.Node{Op: algebra.OpScan, Source: scan.Source, Fields: fields}
	for _, f := range fields {
		if i := slices.Index(scan.Fields, f); i >= 0 {
			wide.Cols = append(wide.Cols, scan.Cols[i])
		} else {
			wide.Cols = append(wide.Cols, q.NewColumn(scan.Source.Columns[f]))
		}
	}
	return wide
}

// semiJoin is the test that rows of leaves have a match among those of others. It has no condition if nothing links them.
func semiJoin(leaves, others []*algebra.Node, conds []*algebra.Expr, tests []*algebra.Node) *algebra.Node {
	links := without(within(conds, slices.Concat(leaves, others)), slices.Concat(within(conds, leaves), within(conds, others)))
	return algebra.Join(algebra.Semi, join(leaves, nil, nil), join(others, within(conds, others), tests), guarded(links))
}

// tests returns what the rest of the region asks of the group's rows, as tests that the site can make.
func (m *recreation) tests() (tests []*algebra.Node, err error) {
	r := m.region
	for _, others := range connected(without(r.leaves, m.scans), r.conds) {
		own := testsOf(r.tests, others)
		test := semiJoin(m.scans, others, m.conds, own)
		if len(test.Conds) == 0 {
			continue
		}
		if slices.ContainsFunc(others, isDerived) || !runsAt(test.In[1], m.site) || m.readsSample(test.In[1]) {
			if err := m.upload(test); err != nil {
				return nil, err
			}
		}
		conds := without(within(m.conds, slices.Concat(m.scans, others)), within(m.conds, m.scans))
		tests, m.piece.chosenBy = append(tests, test), append(m.piece.chosenBy, r.describe(conds, own)...)
	}
	for _, test := range testsOf(r.tests, m.scans) {
		text := r.describe(nil, []*algebra.Node{test})
		test = test.With(slices.Clone(test.In)...)
		if runsAt(test.In[1], m.site) {
			m.piece.passed = append(m.piece.passed, text...)
		} else if err := m.upload(test); err != nil {
			return nil, err
		}
		tests, m.piece.chosenBy = append(tests, test), append(m.piece.chosenBy, text...)
	}
	return tests, nil
}

func isDerived(leaf *algebra.Node) bool { return !isRemote(leaf) }

// runsAt reports whether a site can make n's rows by itself.
func runsAt(n *algebra.Node, site algebra.Site) bool {
	ok := true
	(&algebra.Query{Root: n}).Walk(func(n *algebra.Node) {
		ok = ok && !n.Is(algebra.Pinned) && (n.Op != algebra.OpScan || n.Source.Site == site)
	})
	return ok
}

func (m *recreation) readsSample(n *algebra.Node) bool {
	return slices.ContainsFunc(m.composer.scansBelow(n, view{}), m.composer.isSample)
}

// upload sends the keys of a test's right input, as the samples give them, and makes the test read those.
func (m *recreation) upload(test *algebra.Node) error {
	c, right := m.composer, test.In[1]
	cols, keys := test.Needs(1, algebra.Set{}).List(), algebra.Limit(right, 1)
	if len(cols) > 0 {
		keys = algebra.Limit(rewrite.GroupBy(right, cols), mostKeys)
	}
	rows, err := c.local(c.samples, rewrite.Fragment{Root: keys, Cols: cols})
	if err != nil {
		return err
	}
	m.narrow = m.narrow || m.readsSample(right) || length(rows) == mostKeys
	for _, scan := range c.scansBelow(right, view{}) {
		m.parents = append(m.parents, c.samples.inputs[scan].key)
	}
	test.In[1] = &algebra.Node{Op: algebra.OpTransfer, Cols: cols}
	m.uploads[test.In[1]], err = c.Runner.Bind(m.site, rows)
	return err
}

// keyRange returns conditions that confine a join of two large tables to the part of their keys that is needed.
// Without them the site would hash all of one before it gave the first row.
func (m *recreation) keyRange() (conds []*algebra.Expr, err error) {
	c, g := m.composer, m.lead()
	if len(g.scans) == 1 || m.part > 0.5 {
		return nil, nil
	}
	key, _ := c.hashedColumn(g.scans[0])
	if !algebra.IsInteger(c.Query.Column(key).Type) {
		return nil, nil
	}
	// The samples' own join shows where the keys of matching rows lie.
	sorted := &algebra.Node{Op: algebra.OpSort, In: []*algebra.Node{join(g.scans, within(m.region.conds, g.scans), nil)},
		Order: []algebra.SortKey{{Expr: algebra.Ref(key), Direction: "ASC"}}}
	rows, err := c.local(c.samples, rewrite.Fragment{Root: sorted, Cols: []algebra.Col{key}})
	if err != nil {
		return nil, err
	}
	keys, err := rows.Values(context.Background()) // The rows are complete.
	last := max(leastKeys, int(m.part*float64(len(keys))))
	if err != nil || last >= len(keys) {
		return nil, err
	}
	for _, scan := range g.scans {
		col, _ := c.hashedColumn(scan)
		conds = append(conds, algebra.Compare("<=", algebra.Ref(col), algebra.Literal(fmt.Sprint(keys[last][0]))))
	}
	m.narrow = true
	return conds, nil
}
