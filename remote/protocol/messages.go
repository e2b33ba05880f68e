package protocol

import (
	"database/sql/driver"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// Settings are the DuckDB settings that change answers, and so travel with each statement.
var Settings = []string{
	"TimeZone", "Calendar", "default_collation", "default_null_order", "default_order", "integer_division",
	"ieee_floating_point_ops", "error_on_division_by_zero", "disable_timestamptz_casts",
	"scalar_subquery_error_on_multiple_rows", "order_by_non_integer_literal", "preserve_identifier_case",
	"preserve_insertion_order", "regex_match_operator_semantics", "legacy_disable_null_type", "pivot_limit",
	"pivot_filter_threshold", "max_expression_depth",
}

// Hello opens a connection. Its layout is the same in every version.
type Hello struct {
	Version int
	Secret  string
}

func (m *Hello) code(c *coder) { number(c, &m.Version); text(c, &m.Secret) }

// Welcome accepts a Hello.
type Welcome struct {
	Boot uint64 // differs for each start of the server
	Conn uint64 // names this connection in a WriteID
}

func (m *Welcome) code(c *coder) { number(c, &m.Boot); number(c, &m.Conn) }

// Catalog carries a site's catalog.
type Catalog struct {
	// Sequence orders the committed catalogs of one boot. It is zero for a transaction's own.
	Sequence uint64
	JSON     []byte
}

func (m *Catalog) code(c *coder) { number(c, &m.Sequence); text(c, &m.JSON) }

// Statement opens a sequence of steps that share a snapshot.
type Statement struct {
	CatalogVersion uint64
	Write          bool
	// WriteNumber is set for a write outside a transaction. See WriteID.
	WriteNumber uint64
	Tx          Tx
	SearchPath  string
	Settings    []string // by position in Settings; see SetSettings
	// Packed asks for the packed encoding.
	Packed bool
}

// Tx names the user's transaction that a statement belongs to. ID zero means none.
type Tx struct {
	ID uint64
	// Begin says that the site has not answered for it yet, and starts it if need be.
	Begin    bool
	ReadOnly bool
}

// A WriteID names a commit by its connection and its number there, which starts at 1.
type WriteID struct{ Conn, Number uint64 }

func (m *WriteID) code(c *coder) { number(c, &m.Conn); number(c, &m.Number) }

func (m *Statement) code(c *coder) {
	number(c, &m.CatalogVersion)
	c.flag(&m.Write)
	number(c, &m.WriteNumber)
	number(c, &m.Tx.ID)
	c.flag(&m.Tx.Begin)
	c.flag(&m.Tx.ReadOnly)
	text(c, &m.SearchPath)
	list(c, &m.Settings, func(s *string) { text(c, s) })
	c.flag(&m.Packed)
}

// Upload declares an input. Batch frames of the same step follow, and then an End.
type Upload struct {
	Input int
	Columns
	Rows  int64
	Exact bool // Rows is no estimate
	Once  bool
	// Relevant is duck.Options.Relevant.
	Relevant int64
	// Digest, if not empty, asks the site to hold the rows. Held says that it does already, and no frame follows.
	Digest []byte
	Held   bool
}

func (m *Upload) code(c *coder) {
	number(c, &m.Input)
	m.Columns.code(c)
	number(c, &m.Rows)
	c.flag(&m.Exact)
	c.flag(&m.Once)
	number(c, &m.Relevant)
	text(c, &m.Digest)
	c.flag(&m.Held)
}

// A Destination says where the rows of a query go.
type Destination uint8

// The destinations.
const (
	ToClient Destination = iota
	ToNowhere
	ToInput
)

// Query runs one SQL statement.
type Query struct {
	SQL   string
	Args  []driver.NamedValue
	To    Destination
	Input int
	// Last ends the statement, and commits it if it is not part of a user's transaction.
	Last bool
	// Fragment allows duck.Conn.RunFragment.
	Fragment bool
	// Lazy puts off a query whose rows are kept, until a later one has to run.
	Lazy bool
	// Known is the lineage of the client's copy of the result. If that still stands, the query does not run.
	Known Lineage
}

func (m *Query) code(c *coder) {
	text(c, &m.SQL)
	list(c, &m.Args, c.argument)
	number(c, &m.To)
	number(c, &m.Input)
	c.flag(&m.Last)
	c.flag(&m.Fragment)
	c.flag(&m.Lazy)
	m.Known.code(c)
}

// Columns precede the batches of a result.
type Columns []duck.Column

func (m *Columns) code(c *coder) {
	list(c, (*[]duck.Column)(m), func(column *duck.Column) { text(c, &column.Name); text(c, &column.Type) })
}

// End is the only way in which a step or a request succeeds.
type End struct {
	Rows, Changed int64
	Elapsed       time.Duration
	// Rate is how fast the site has lately received from this client, in bytes a second, or zero.
	Rate    int64
	Lineage Lineage
	// Unchanged says that the query did not run: the client has its result, or it was put off.
	Unchanged bool
	// Starved ends a probe that its congestion window held back, though the link had room.
	Starved bool
}

func (m *End) code(c *coder) {
	number(c, &m.Rows)
	number(c, &m.Changed)
	number(c, &m.Elapsed)
	number(c, &m.Rate)
	m.Lineage.code(c)
	c.flag(&m.Unchanged)
	c.flag(&m.Starved)
}

// EndTx commits or rolls back.
type EndTx struct {
	Tx          Tx
	Commit      bool
	WriteNumber uint64
}

func (m *EndTx) code(c *coder) {
	number(c, &m.Tx.ID)
	c.flag(&m.Tx.Begin)
	c.flag(&m.Commit)
	number(c, &m.WriteNumber)
}

// Backup asks for a copy of a database. FilePart frames answer it, and an End whose Rows counts their bytes.
type Backup struct{ Database string }

func (m *Backup) code(c *coder) { text(c, &m.Database) }

// FilePart is the next bytes of a file.
type FilePart []byte

func (m *FilePart) code(c *coder) { text(c, (*[]byte)(m)) }

// A Code is the class of an Error.
type Code uint8

// The codes.
const (
	CodeOther Code = iota
	CodeSQL
	CodeStale // after a Catalog frame
	CodeUnauthorized
	CodeUnavailable
	CodeNotHeld      // an upload that the client left out has been dropped
	CodeNotCommitted // answers an Outcome: the write did not happen, and now never will
)

// Error ends a stream. A write outside a transaction that gets one has been rolled back.
type Error struct {
	Code Code
	Type duckdb.ErrorType // for CodeSQL
	Msg  string
}

func (m *Error) Error() string { return m.Msg }

func (m *Error) code(c *coder) { number(c, &m.Code); number(c, &m.Type); text(c, &m.Msg) }
