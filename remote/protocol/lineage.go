package protocol

// Everything stands in a Lineage or in Changes for all tables: DDL changes it, and every result depends on it.
const Everything = ""

// A Lineage is what a result was read from. The result stands until one of the tables changes after Clock.
type Lineage struct {
	// Boot is the server's, or zero if the result cannot be reused.
	Boot uint64
	// Clock counts the commits that the result's snapshot is sure to hold.
	Clock uint64
	// Tables are folded names without a schema, so tables of one name share a version.
	Tables []string
	// Unversioned says that it also read something whose changes the site does not see.
	Unversioned bool
}

func (m *Lineage) code(c *coder) {
	if number(c, &m.Boot); m.Boot != 0 {
		number(c, &m.Clock)
		list(c, &m.Tables, func(s *string) { text(c, s) })
		c.flag(&m.Unversioned)
	}
}

// A Change is the clock of a table's latest commit.
type Change struct {
	Table string
	Clock uint64
}

// Changes tell a client of commits: its own, in their replies, and everyone's, on a Watch stream.
type Changes []Change

func (m *Changes) code(c *coder) {
	list(c, (*[]Change)(m), func(change *Change) { text(c, &change.Table); number(c, &change.Clock) })
}
