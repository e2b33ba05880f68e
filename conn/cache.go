package conn

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

const (
	cacheFunction = "hybrid_cache"
	// maxHashedUpload bounds the time spent on an upload that may never be repeated.
	maxHashedUpload = 64 << 20
	maxLabel        = 2000
	// worthSharing is the cost above a round trip at which a request waits for an identical one.
	worthSharing = 20 * time.Millisecond
)

type stalenessKey struct{}

// WithMaxStaleness overrides the pool's max_staleness for the statements that run under the returned context.
func WithMaxStaleness(ctx context.Context, age time.Duration) context.Context {
	return context.WithValue(ctx, stalenessKey{}, age)
}

// runCache is the cache's state for one run.
type runCache struct {
	mu      sync.Mutex
	inputs  map[siteInput]lineagecache.Key // those whose contents are known
	queried bool                           // some rows have been asked of a site
	pieces  int                            // the cached results that a preview was built from
}

type siteInput struct {
	site *site
	n    int
}

// caching reports whether the run's steps on s may reuse, and be reused by, other statements'.
func (r *run) caching(s *site) bool {
	return r.pool.cache != nil && !r.dry && !r.inTransaction() && (r.writes == nil || r.writes.site != s)
}

// identify records what an input holds. The zero key means that it is not known.
func (r *run) identify(s *site, n int, key lineagecache.Key) {
	c := &r.cached
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inputs == nil {
		c.inputs = map[siteInput]lineagecache.Key{}
	}
	c.inputs[siteInput{s, n}] = key
}

// cacheUpload returns the digest under which the site may hold rel, or none.
func (r *run) cacheUpload(s *site, n int, rel *duck.Relation) (digest duck.Digest) {
	if r.caching(s) && rel.Size() <= maxHashedUpload {
		digest = rel.Digest()
	}
	r.identify(s, n, lineagecache.Key(digest))
	return digest
}

// cacheKeep lets the site put q off if it once led to a result that is still cached.
func (r *run) cacheKeep(s *site, n int, q remote.Query) remote.Query {
	key, _, ok := r.cacheKey(s, q)
	r.identify(s, n, key)
	q.Lazy = ok && r.pool.cache.IsParent(key)
	return q
}

// cacheKey covers all that decides a query's rows but the site's tables: the site, the settings, the search
// path, the text, the arguments, and the contents of the inputs, which are its parents.
func (r *run) cacheKey(s *site, q remote.Query) (key lineagecache.Key, parents []lineagecache.Key, ok bool) {
	if !r.caching(s) {
		return key, nil, false
	}
	sql, parents, ok := r.nameInputs(s, q.SQL)
	request, err := protocol.Append(nil, protocol.KindQuery, 0, &protocol.Query{Args: q.Args, Fragment: q.Fragment}, false)
	if !ok || err != nil {
		return key, nil, false
	}
	h := r.header(s)
	parts := []string{s.client.Addr(), h.SearchPath, sql, string(request)}
	for _, name := range slices.Sorted(maps.Keys(h.Settings)) {
		parts = append(parts, name, h.Settings[name])
	}
	return lineagecache.NewKey(parts...), parents, true
}

// nameInputs puts each input's key in place of its number, which differs between statements.
func (r *run) nameInputs(s *site, sql string) (_ string, parents []lineagecache.Key, ok bool) {
	mentions := strings.Count(sqltext.Fold(sql), duck.InputFunction)
	if mentions == 0 {
		return sql, nil, true
	}
	r.cached.mu.Lock()
	defer r.cached.mu.Unlock()
	var out strings.Builder
	st, copied := sqltext.Lex(sql), 0
	for i, t := range st.Tokens {
		if t.Kind == sqltext.String || t.Value != duck.InputFunction || !st.At(i+1).Is("(") || !st.At(i+3).Is(")") {
			continue
		}
		number := st.At(i + 2)
		n, err := strconv.Atoi(sql[number.Start:number.End])
		key := r.cached.inputs[siteInput{s, n}]
		if err != nil || key == (lineagecache.Key{}) {
			return "", nil, false
		}
		out.WriteString(sql[copied:number.Start] + "\x00" + key.String())
		if mentions, copied = mentions-1, number.End; !slices.Contains(parents, key) {
			parents = append(parents, key)
		}
	}
	return out.String() + sql[copied:], parents, mentions == 0
}

// noteQuery records that the run asks a site for rows, and reports whether that is the first time.
func (r *run) noteQuery() (first bool) {
	r.cached.mu.Lock()
	defer r.cached.mu.Unlock()
	first, r.cached.queried = !r.cached.queried, true
	return first
}

// cachedQuery issues q. The site runs it only if the cache has no result that it can call unchanged.
func (r *run) cachedQuery(s *site, q remote.Query, into *duck.Relation) (*step, error) {
	send := func(st *remote.Statement) *remote.Step { return st.Query(q, into) }
	// A result that is older than the run's others would tear its snapshot.
	alone := r.noteQuery() && q.Last
	key, parents, ok := r.cacheKey(s, q)
	if !ok || into == nil {
		return r.issue(s, q.SQL, into, send)
	}
	cache, lookup := r.pool.cache, r.span.start(TraceCache, s, q.SQL)
	entry, found := cache.Get(key)
	if age := time.Since(entry.Checked); found && alone && age < r.maxStaleness() && entry.Sources[0].Plausible() {
		lookup.end(TraceEnd{Hit: true})
		return r.serveStale(s, q, entry, into, age), nil
	}
	cheap := found && (entry.Current() || entry.Cost < s.client.Link().RTT+worthSharing)
	fill := cache.Start(r.ctx, key, !cheap)
	q.Reuse = &remote.Reuse{Admit: fill.Admit}
	if entry, found = cache.Get(key); found {
		q.Reuse.Rows, q.Reuse.Lineage = entry.Rows, entry.Sources[0]
	}
	lookup.end(TraceEnd{Hit: found})
	q.Reuse.Done = func(stats remote.StepStats, rows *duck.Relation) {
		switch {
		case stats.Unchanged:
			fill.Confirm(entry.Rows)
		case rows != nil && stats.Lineage != nil:
			label := strings.ToValidUTF8(q.SQL[:min(len(q.SQL), maxLabel)], "")
			fill.Store(lineagecache.Result{Label: strings.Clone(label), Rows: rows, Sources: []*remote.Lineage{stats.Lineage}, Parents: parents})
		default:
			fill.Cancel()
		}
	}
	st, err := r.issue(s, q.SQL, into, send)
	if err != nil {
		fill.Cancel()
	}
	return st, err
}

func (r *run) maxStaleness() time.Duration {
	if age, ok := r.ctx.Value(stalenessKey{}).(time.Duration); ok {
		return age
	}
	return r.pool.options.MaxStaleness
}

// serveStale answers with no round trip.
func (r *run) serveStale(s *site, q remote.Query, entry lineagecache.Entry, into *duck.Relation, age time.Duration) *step {
	r.pool.cache.Touch(entry.Key)
	st := &step{site: s, SQL: q.SQL, Step: remote.Replay(entry.Rows, entry.Sources[0], into)}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Any earlier steps only led up to this one, and nothing waits for them.
	r.steps, r.stats.Age, r.stats.RoundTrips = append(r.steps, st), age, 0
	return st
}

// bindCache lists the cache.
func (r *run) bindCache([]string) (duck.Table, error) {
	type source struct {
		Site    string   `json:"site"`
		Version uint64   `json:"version"`
		Tables  []string `json:"tables"`
	}
	type row struct {
		ID       string   `json:"id"`
		Query    string   `json:"query"`
		Rows     int64    `json:"rows"`
		Bytes    int64    `json:"bytes"`
		Complete bool     `json:"complete"`
		Current  bool     `json:"current"`
		Hits     int64    `json:"hits"`
		Age      float64  `json:"age_seconds"`
		Cost     float64  `json:"cost_seconds"`
		Lineage  []source `json:"lineage"`
		Parents  []string `json:"parents"`
	}
	const structure = `[{"id": "VARCHAR", "query": "VARCHAR", "rows": "BIGINT", "bytes": "BIGINT", "complete": "BOOLEAN",
		"current": "BOOLEAN", "hits": "BIGINT", "age_seconds": "DOUBLE", "cost_seconds": "DOUBLE",
		"lineage": [{"site": "VARCHAR", "version": "UBIGINT", "tables": ["VARCHAR"]}], "parents": ["VARCHAR"]}]`
	rows := []row{}
	for _, e := range r.pool.cache.List() {
		count, _ := e.Rows.Len()
		listed := row{e.Key.String(), e.Label, count, e.Size, !e.Sample, e.Current(), e.Hits, time.Since(e.Checked).Seconds(), e.Cost.Seconds(), []source{}, []string{}}
		for _, l := range e.Sources {
			if l != nil {
				listed.Lineage = append(listed.Lineage, source{l.Site(), l.Clock, append([]string{}, l.Tables...)})
			}
		}
		for _, parent := range e.Parents {
			listed.Parents = append(listed.Parents, parent.String())
		}
		rows = append(rows, listed)
	}
	text, err := json.Marshal(rows)
	if err != nil {
		return duck.Table{}, err
	}
	rel, err := r.sideRows("SELECT e.* FROM (SELECT unnest(system.main.from_json(?::VARCHAR, '"+structure+"')) AS e) ORDER BY e.bytes DESC", string(text))
	if err != nil {
		return duck.Table{}, err
	}
	return duck.TableOf(r.ctx, rel)
}
