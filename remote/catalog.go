package remote

// A Catalog describes what a site serves. It is immutable, and holds no SQL that a client would run.
type Catalog struct {
	// Version changes with every DDL statement. Versions are compared only for equality.
	Version   uint64
	Databases []Database
}

// A Database is one of a site's databases. The first is its default.
type Database struct {
	Name     string
	ReadOnly bool
	Schemas  []Schema
}

// A Schema lists its objects.
type Schema struct {
	Name      string
	Tables    []Table
	Types     []UserType
	Sequences []string
	Indexes   []string
	Macros    []Macro
}

// A Table is a table or a view.
type Table struct {
	Name    string
	View    bool
	Rows    int64 // an estimate; zero for a view
	Columns []Column
}

// A Column has its type as DuckDB prints it.
type Column struct {
	Name, Type string
	Collation  string `json:",omitempty"`
	Generated  bool   `json:",omitempty"`
}

// A UserType is a name for a type.
type UserType struct{ Name, Type string }

// A Macro is a scalar or a table macro.
type Macro struct {
	Name  string
	Table bool
}
