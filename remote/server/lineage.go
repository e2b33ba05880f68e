package server

import (
	"maps"
	"slices"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/protocol"
)

// heldUploadBytes bounds the uploads that the server keeps for all its clients together.
const heldUploadBytes = 256 << 20

// A heldKey names an upload for the connection that sent it, so no client can plant rows for another.
type heldKey struct {
	conn   uint64
	digest duck.Digest
}

// reach is remembered with the prepared statement, if there is one.
func (t *transaction) reach(sql string) *reach {
	p := t.worker.prepared[sql]
	if p == nil || t.worker.version != t.catalog.version {
		return t.catalog.names.reach(sql)
	}
	if p.reach == nil {
		p.reach = t.catalog.names.reach(sql)
	}
	return p.reach
}

// track notes what a query may write, or returns the lineage that its result will have.
func (st *statement) track(t *transaction, q *protocol.Query) protocol.Lineage {
	if t.readOnly && st.user != nil || len(q.SQL) > maxStatementBytes {
		return protocol.Lineage{}
	}
	r := t.reach(q.SQL)
	if !t.readOnly {
		t.noteWrites(r, st.scope, st.header.SearchPath)
	}
	if st.user != nil || st.header.Write {
		return protocol.Lineage{}
	}
	// It may read any of the results that have been kept.
	all := reach{reads: maps.Clone(r.reads), volatile: r.volatile || st.kept.volatile, unversioned: r.unversioned || st.kept.unversioned}
	if maps.Copy(all.reads, st.kept.reads); q.To == protocol.ToInput {
		st.kept = all
	}
	if all.volatile {
		return protocol.Lineage{}
	}
	return protocol.Lineage{Boot: st.scope.boot, Clock: t.clock, Tables: slices.Sorted(maps.Keys(all.reads)), Unversioned: all.unversioned}
}

// noteWrites places each written table in those databases that have its name and that the statement names or searches.
func (t *transaction) noteWrites(r *reach, s *scope, searchPath string) {
	for table := range r.writes {
		if table == protocol.Everything {
			t.written[table] = s.databases
			continue
		}
		places, homes := t.written[table], t.catalog.names.tables[table]
		for _, database := range homes {
			if !slices.Contains(places, database) && (len(homes) == 1 || hasName(r.databases, database) || hasName(s.searched(searchPath), database)) {
				places = append(places, database)
			}
		}
		t.written[table] = places
	}
}

// unchanged reports whether the client's copy of a result is what this statement's snapshot would give.
func (st *statement) unchanged(known *protocol.Lineage) bool {
	return st.own != nil && !st.header.Write && known.Boot == st.scope.boot && !known.Unversioned &&
		st.scope.versions.same(known, st.own.clock)
}

// runDeferred runs the kept queries that were put off, now that a query may need them.
func (st *statement) runDeferred(t *transaction) error {
	for _, s := range st.deferred {
		held, err := st.execute(t, s.index, &s.query, new(protocol.End))
		if err != nil {
			return err
		}
		st.inputs[s.query.Input] = held
		if err := st.inbox.hold(held); err != nil {
			return err
		}
	}
	st.deferred = nil
	return nil
}
