package sqltext

import "slices"

// A scanner collects the Refs of a statement in one pass over its tokens.
type scanner struct {
	*Statement
	frames   []frame
	typeAt   int // a token at which a type is expected
	fieldsAt int // a bracket that opens a list of fields or, after MAP, of types
}

// A frame is the scanner's state within one pair of brackets.
type frame struct {
	call       string // the word before the opening bracket
	fields     bool   // the items are "name type"
	query      bool   // a SELECT has begun
	inFrom     bool   // a comma leads to another table
	inWith     bool   // a comma leads to another common table expression
	recursive  bool
	wantsTable bool
	wantsUsing bool     // USING leads to tables, as in DELETE and MERGE
	ctes       []string // in scope here and in the frames above
	defining   string   // the common table expression whose body is next
	body       bool     // this frame is that body
}

func (sc *scanner) top() *frame { return &sc.frames[len(sc.frames)-1] }

func (sc *scanner) scan(i int) {
	for i < len(sc.Tokens) {
		switch t := sc.Tokens[i]; {
		case t.Kind == Symbol:
			i = sc.symbol(i)
		case t.Kind == Word && sc.isKeyword(i) && !sc.At(i+1).Is("."):
			if next, ok := sc.keyword(i); ok {
				i = next
			} else {
				i = sc.name(i)
			}
		case t.isName() || t.Kind == String && sc.top().wantsTable:
			i = sc.name(i)
		default:
			i++
		}
	}
}

func (sc *scanner) symbol(i int) int {
	f := sc.top()
	switch sc.Tokens[i].Value {
	case "(", "[", "{":
		inner := frame{
			fields: i == sc.fieldsAt, wantsTable: f.wantsTable, inFrom: f.wantsTable,
			body: f.defining != "" && sc.At(i-1).Is("as", "materialized"),
		}
		if sc.At(i-1).Kind == Word {
			inner.call = sc.At(i - 1).Value
		}
		f.wantsTable = false
		sc.frames = append(sc.frames, inner)
		sc.beginField(i + 1)
	case ")", "]", "}":
		if len(sc.frames) > 1 {
			sc.frames = sc.frames[:len(sc.frames)-1]
			if outer := sc.top(); f.body {
				outer.ctes, outer.defining = append(outer.ctes, outer.defining), ""
				outer.inWith = sc.At(i + 1).Is(",")
			}
		}
	case ",":
		if f.inWith {
			return sc.define(i + 1)
		}
		f.wantsTable = f.inFrom
		sc.beginField(i + 1)
	case "::":
		sc.typeAt = i + 1
	}
	return i + 1
}

func (sc *scanner) beginField(i int) {
	if f := sc.top(); f.fields && f.call == "map" {
		sc.typeAt = i
	} else if f.fields && !sc.At(i).Is("constraint", "primary", "foreign") {
		sc.typeAt = i + 1
	}
}

// define notes the common table expression that is named at i.
func (sc *scanner) define(i int) int {
	f := sc.top()
	f.defining = Fold(sc.At(i).Value)
	if f.recursive {
		f.ctes = append(f.ctes, f.defining)
	}
	if sc.At(i + 1).Is("(") {
		return sc.Next(i + 1)
	}
	return i + 1
}

// keyword handles the word at i if it shapes a query.
func (sc *scanner) keyword(i int) (next int, ok bool) {
	f, before, after := sc.top(), sc.At(i-1), sc.At(i+1)
	if i == sc.typeAt && sc.Tokens[i].Is("union") {
		return i, false
	}
	switch word := sc.Tokens[i].Value; word {
	case "select":
		f.query, f.inFrom, f.wantsTable, f.fields = true, false, false, false
	case "where", "group", "having", "order", "limit", "offset", "qualify", "window", "returning",
		"union", "except", "intersect", "values", "set":
		f.inFrom, f.wantsTable = false, false
	case "from":
		if f.query || before.Is("(") && f.call != "trim" || !slices.Contains([]string{"extract", "substring", "trim", "overlay"}, f.call) {
			f.inFrom, f.wantsTable = true, true
		}
	case "join":
		f.inFrom, f.wantsTable = true, true
		if after.Is("by") {
			return sc.Next(i + 2), true
		}
	case "using":
		if f.wantsUsing {
			f.wantsUsing, f.inFrom, f.wantsTable = false, true, true
		}
	case "lateral":
	case "as":
		f.wantsTable = false
		if f.call == "cast" || f.call == "try_cast" {
			sc.typeAt = i + 1
		}
	case "with":
		j := sc.skip(i+1, "recursive")
		if sc.At(j).Is("ordinality") || !sc.At(j+1).Is("(", "as", "using") || sc.At(j).Is("(") {
			return i + 1, true
		}
		f.inWith, f.recursive, f.inFrom, f.wantsTable = true, j > i+1, false, false
		return sc.define(j), true
	case "table", "summarize", "pivot", "unpivot", "pivot_wider", "pivot_longer":
		if !f.inFrom || f.wantsTable {
			f.inFrom, f.wantsTable = false, true
		}
	case "describe", "desc", "show":
		if before.Kind != End && !before.Is("(", "as") {
			return i + 1, true
		}
		f.inFrom, f.wantsTable = false, false
		if name, end := sc.NameAt(i + 1); name != nil && (sc.At(end).Kind == End || sc.At(end).Is(")")) {
			sc.Refs = append(sc.Refs, Ref{Span: Span{i, end}, Kind: Table, Use: Describes, Name: name})
			return end, true
		}
	case "references":
		return sc.add(i+1, Table, Reads), true
	default:
		return sc.write(i)
	}
	return i + 1, true
}

// write handles the word at i if it opens an INSERT, UPDATE, DELETE or MERGE.
func (sc *scanner) write(i int) (next int, ok bool) {
	f := sc.top()
	switch word := sc.Tokens[i].Value; {
	case word == "insert" || word == "merge":
		if j := sc.skip(i+1, "or", "replace", "ignore"); sc.At(j).Is("into") {
			f.wantsUsing = word == "merge"
			return sc.add(j+1, Table, Writes), true
		}
	case word == "delete" && sc.At(i+1).Is("from"):
		f.wantsUsing = true
		return sc.add(i+2, Table, Writes), true
	case word == "truncate" && f.body && sc.At(i-1).Is("("):
		return sc.add(sc.skip(i+1, "table"), Table, Writes), true
	case word == "update" && !sc.At(i-1).Is("do", "then", "on"):
		name, end := sc.NameAt(i + 1)
		if name != nil && slices.ContainsFunc([]int{end, end + 1, end + 2}, func(j int) bool { return sc.At(j).Is("set") }) {
			return sc.add(i+1, Table, Writes), true
		}
	}
	return i, false
}

// add records the name at i, if there is one, and returns the index after it.
func (sc *scanner) add(i int, kind Kind, use Use) int {
	name, next := sc.NameAt(i)
	if name != nil {
		sc.Refs = append(sc.Refs, Ref{Span: Span{i, next}, Kind: kind, Use: use, Name: name})
	}
	return next
}

// bareFunctions are called without brackets.
var bareFunctions = []string{
	"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "current_schema", "current_catalog",
}

func (sc *scanner) name(i int) int {
	f := sc.top()
	name, next := sc.NameAt(i)
	ref := Ref{Span: Span{i, next}, Name: name}
	call := sc.At(next).Is("(")
	switch {
	case f.wantsTable && sc.At(next).Is(":"): // FROM alias: table
		return next + 1
	case f.wantsTable && call:
		f.wantsTable = false
		if sc.describeCall(next-1, ref.Last()) {
			sc.Refs[len(sc.Refs)-1].From = i
			return sc.Next(next)
		}
		ref.Kind, ref.To = TableFunction, sc.Next(next)
	case f.wantsTable:
		f.wantsTable = false
		ref.CTE = len(name) == 1 && sc.inScope(name[0]) || len(name) == 2 && name[0] == "recurring" && sc.inScope(name[1])
	case i == sc.typeAt && call:
		if sc.Tokens[i].Is("struct", "row", "union", "map") {
			sc.fieldsAt = next
		}
		return next
	case i == sc.typeAt || sc.At(next).Kind == String:
		ref.Kind = Type
	case call:
		ref.Kind, ref.To = Function, sc.Next(next)
		if arg := sc.At(next + 1); sc.At(next-1).Is("nextval", "currval", "setval") && arg.Kind == String && sc.At(next+2).Is(",", ")") {
			ref.Kind, ref.Name = Sequence, SplitName(Fold(arg.Value))
		}
	case len(name) == 1 && sc.Tokens[i].Is(bareFunctions...):
		ref.Kind = Function
	default:
		return next
	}
	sc.Refs = append(sc.Refs, ref)
	return next
}

func (sc *scanner) inScope(cte string) bool {
	return slices.ContainsFunc(sc.frames, func(f frame) bool { return slices.Contains(f.ctes, cte) })
}

// describeCall records the call at i if it asks about the table that its one argument names.
func (sc *scanner) describeCall(i int, function string) bool {
	if function != "pragma_table_info" && function != "pragma_show" && function != "pragma_storage_info" {
		return false
	}
	name, end := sc.NameAt(i + 2)
	if name == nil || !sc.At(i+1).Is("(") || !sc.At(end).Is(")") {
		return false
	}
	if sc.At(i+2).Kind == String {
		name = SplitName(name[0])
	}
	sc.Refs = append(sc.Refs, Ref{Span: Span{i, end + 1}, Kind: Table, Use: Describes, Name: name})
	return true
}
