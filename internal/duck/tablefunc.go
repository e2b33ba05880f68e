package duck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/duckdb/duckdb-go/v2/mapping"
)

// InputFunction is the table function that reads a connection's inputs.
const InputFunction = "hybridduck_input"

// A BindFunc describes the table that a call of a table function stands for. Neither it nor the
// table's Scan may use the connection.
type BindFunc = func(ctx context.Context, args []string) (Table, error)

// A Table is what a table function returns.
type Table struct {
	Columns []Column
	// Rows is the cardinality, or negative if unknown.
	Rows  int64
	Exact bool
	// Scan runs at the first read of each execution. Its relation holds exactly the projected columns,
	// of which there is at least one. done, if not nil, runs when DuckDB drops the scan.
	Scan func(ctx context.Context, projected []int) (r *Relation, done func(), err error)

	input *Relation // in place of Scan, with every column
}

// SetInput makes r this connection's hybridduck_input(n), with columns c0, c1 and so on, for the
// statements bound from now on. Nil removes it.
func (c *Conn) SetInput(n int, r *Relation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r == nil {
		delete(c.inputs, n)
	} else {
		c.inputs[n] = r
	}
}

// ClearInputs removes every input.
func (c *Conn) ClearInputs() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.inputs)
}

func (c *Conn) bindInput(ctx context.Context, args []string) (Table, error) {
	n, err := strconv.Atoi(args[0])
	c.mu.Lock()
	r := c.inputs[n]
	c.mu.Unlock()
	if err != nil || r == nil {
		return Table{}, NewError(fmt.Sprintf("Binder Error: there is no %s(%s)", InputFunction, args[0]))
	}
	columns, err := r.Columns(ctx)
	if err != nil {
		return Table{}, err
	}
	t := Table{input: r, Columns: make([]Column, len(columns))}
	for i, column := range columns {
		t.Columns[i] = Column{inputColumn(i), column.Type}
	}
	if t.Rows, t.Exact = r.Cardinality(); t.Rows == 0 && !t.Exact {
		t.Rows = -1
	} else if r.relevant > 0 && r.relevant < t.Rows {
		t.Rows, t.Exact = r.relevant, false
	}
	return t, nil
}

// Register gives this connection a table function with the given number of VARCHAR parameters.
// Call it outside a transaction. Other connections to the instance must register their own bind.
func (c *Conn) Register(name string, params int, bind BindFunc) error {
	return c.register(name, mapping.TypeVarchar, params, bind)
}

// registering makes the look-up and the creation of a function one step.
var registering sync.Mutex

func (c *Conn) register(name string, paramType mapping.Type, params int, bind BindFunc) error {
	registering.Lock()
	defer registering.Unlock()
	// One argument too many is a Binder error if the function exists, and never calls it.
	stmt, err := c.Prepare("FROM system.main." + QuoteName(name) + "(" + strings.Repeat("NULL, ", params) + "NULL)")
	if err == nil {
		return errors.Join(fmt.Errorf("hybridduck: another function is named %s", name), stmt.Close())
	}
	switch e, _ := errors.AsType[*duckdb.Error](err); {
	case e != nil && e.Type == duckdb.ErrorTypeBinder:
	case e != nil && e.Type == duckdb.ErrorTypeCatalog:
		if !createFunction(c.raw, name, paramType, params) {
			return fmt.Errorf("hybridduck: DuckDB refused the table function %s", name)
		}
	default:
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.functions[name] = bind
	return nil
}

func createFunction(conn mapping.Connection, name string, paramType mapping.Type, params int) bool {
	f := mapping.CreateTableFunction()
	defer mapping.DestroyTableFunction(&f)
	t := mapping.CreateLogicalType(paramType)
	defer mapping.DestroyLogicalType(&t)
	mapping.TableFunctionSetName(f, name)
	for range params {
		mapping.TableFunctionAddParameter(f, t)
	}
	mapping.TableFunctionSupportsProjectionPushdown(f, true)
	setCallbacks(f, name)
	return mapping.RegisterTableFunction(conn, f) == mapping.StateSuccess
}

// A boundTable is one call of a table function in a statement.
type boundTable struct {
	conn *Conn
	Table
	types []*dataType
}

// bindTable returns nil after it has reported an error.
func bindTable(info mapping.BindInfo, name string) *boundTable {
	var ctx mapping.ClientContext
	mapping.TableFunctionGetClientContext(info, &ctx)
	found, ok := conns.Load(identify(ctx))
	if !ok {
		mapping.BindSetError(info, name+" works only on a hybridduck connection")
		return nil
	}
	b := &boundTable{conn: found.(*Conn)}
	if err := b.bind(info, name); err != nil {
		mapping.BindSetError(info, b.conn.stash(err))
		return nil
	}
	return b
}

func (b *boundTable) bind(info mapping.BindInfo, name string) (err error) {
	defer recoverInto(&err)
	b.conn.mu.Lock()
	bind := b.conn.functions[name]
	b.conn.mu.Unlock()
	if bind == nil {
		return NewError("Binder Error: this connection has no " + name)
	}
	args := make([]string, mapping.BindGetParameterCount(info))
	for i := range args {
		v := mapping.BindGetParameter(info, mapping.IdxT(i))
		defer mapping.DestroyValue(&v)
		if mapping.IsNullValue(v) {
			return NewError("Binder Error: an argument of " + name + " is NULL")
		}
		args[i] = mapping.GetVarchar(v)
	}
	if b.Table, err = bind(b.conn.context(), args); err != nil {
		return err
	}
	if b.types, err = typesOf(b.Columns); err != nil {
		return err
	}
	if len(b.types) == 0 {
		return NewError("Binder Error: " + name + " has no columns")
	}
	for i, t := range b.types {
		mapping.BindAddResultColumn(info, b.Columns[i].Name, t.logical)
	}
	runtime.KeepAlive(b.types)
	if b.Rows >= 0 {
		mapping.BindSetCardinality(info, mapping.IdxT(b.Rows), b.Exact)
	}
	return nil
}

// recoverInto stops a panic, which must not unwind through DuckDB's frames.
func recoverInto(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("hybridduck: panic in a table function: %v", p)
	}
}

// A scan is one execution of a bound table. DuckDB reads it on one thread at a time, so rows keep their order.
type scan struct {
	*boundTable
	projected []int // the table's column for each output vector
	source    []int // the relation's column for each output vector
	reader    *Reader
	done      func()
}

func (b *boundTable) newScan(info mapping.InitInfo) *scan {
	s := &scan{boundTable: b, projected: make([]int, mapping.InitGetColumnCount(info))}
	for i := range s.projected {
		s.projected[i] = int(mapping.InitGetColumnIndex(info, mapping.IdxT(i)))
	}
	return s
}

func (s *scan) open(ctx context.Context) (err error) {
	r := s.input
	if s.source = s.projected; r == nil {
		if r, s.done, err = s.Scan(ctx, s.projected); err != nil {
			return err
		}
		got, err := r.waitShape(ctx)
		if err != nil {
			return err
		}
		want := make([]*dataType, len(s.projected))
		s.source = make([]int, len(s.projected))
		for i, column := range s.projected {
			want[i], s.source[i] = s.types[column], i
		}
		if err := sameTypes(got.types, want); err != nil {
			return err
		}
	}
	s.reader, err = r.NewReader()
	return err
}

// next fills out, or leaves it empty at the end. While it waits DuckDB cannot interrupt it, so it
// watches the statement's context.
func (s *scan) next(out mapping.DataChunk) (err error) {
	defer recoverInto(&err)
	ctx := s.conn.context()
	if s.reader == nil {
		if err := s.open(ctx); err != nil {
			return err
		}
	}
	batch, rows, err := s.reader.nextChunk(ctx)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	for i, column := range s.projected {
		fill(mapping.DataChunkGetVector(out, mapping.IdxT(i)), s.types[column].layout, batch.Column(s.source[i]).Data(), rows)
	}
	mapping.DataChunkSetSize(out, mapping.IdxT(rows.count))
	return nil
}

func (s *scan) close() {
	if s.reader != nil {
		s.reader.Close()
	}
	if s.done != nil {
		s.done()
	}
}
