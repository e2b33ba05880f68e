package sqltext

// head reads the opening of a statement whose target stands outside any query, and returns where the scan starts.
func (sc *scanner) head() int {
	if sc.VerbAt > 0 {
		return 0
	}
	switch sc.Verb {
	case "create":
		return sc.create()
	case "drop":
		return sc.drop()
	case "alter":
		return sc.alter()
	case "comment":
		return sc.comment()
	case "truncate":
		return sc.add(sc.skip(1, "table"), Table, Writes)
	case "analyze", "analyse", "vacuum":
		i := sc.skip(1, "full", "freeze", "verbose", "analyze", "analyse")
		if sc.At(i).Is("(") {
			i = sc.Next(i)
		}
		sc.add(i, Table, Writes)
	case "copy":
		return sc.copy()
	case "call":
		sc.top().wantsTable = true
		return 1
	case "pragma":
		sc.describeCall(1, "pragma_"+sc.At(1).Value)
	case "show", "describe", "desc":
		return sc.show()
	case "use", "attach", "detach", "export", "import", "checkpoint", "force", "explain", "prepare", "deallocate":
	default:
		return 0
	}
	return len(sc.Tokens)
}

var objectKinds = map[string]Kind{
	"table": Table, "view": Table, "column": Table, "macro": Function, "function": Function,
	"type": Type, "sequence": Sequence, "index": Index, "schema": Schema,
}

func (sc *scanner) skip(i int, words ...string) int {
	for sc.At(i).Is(words...) {
		i++
	}
	return i
}

// object reads the keyword at i and any IF [NOT] EXISTS after it.
func (sc *scanner) object(i int) (next int) {
	sc.Object = sc.At(i).Value
	if sc.Object == "function" {
		sc.Object = "macro"
	}
	if i++; sc.Object == "macro" && sc.At(i).Is("table") {
		i++
	}
	if sc.At(i).Is("if") && sc.At(i+1).Is("not", "exists") {
		return sc.skip(i+1, "not") + 1
	}
	return i
}

// onTable takes the table after ON as the target: indexes and triggers live with their table.
func (sc *scanner) onTable(i int) int {
	return sc.add(sc.Find(sc.Rest(i), "on")+1, Table, Writes)
}

func (sc *scanner) create() int {
	i := sc.skip(1, "or", "replace")
	sc.Temp = sc.At(i).Is("temp", "temporary", "local")
	i = sc.object(sc.skip(i, "local", "temp", "temporary", "persistent", "unique", "secure", "recursive", "materialized"))
	kind, known := objectKinds[sc.Object]
	if sc.Object == "index" || sc.Object == "trigger" {
		return sc.onTable(i)
	}
	if !known {
		return i
	}
	next := sc.add(i, kind, Creates)
	switch sc.Object {
	case "table", "macro":
		sc.fieldsAt = next
	case "type":
		sc.typeAt = next + 1
	case "view":
		if sc.At(i - 2).Is("recursive") {
			sc.top().ctes = []string{Fold(sc.At(next - 1).Value)}
		}
	}
	return next
}

func (sc *scanner) drop() int {
	i := sc.object(sc.skip(1, "materialized"))
	if sc.Object == "trigger" {
		sc.onTable(i)
	} else if kind, known := objectKinds[sc.Object]; known {
		for _, item := range sc.List(sc.Rest(i)) {
			sc.add(item.From, kind, Writes)
		}
	}
	return len(sc.Tokens)
}

func (sc *scanner) alter() int {
	i := sc.object(1)
	kind, known := objectKinds[sc.Object]
	if !known {
		return len(sc.Tokens)
	}
	next := sc.add(i, kind, Writes)
	if sc.At(next).Is("add", "alter") {
		_, after := sc.NameAt(sc.skip(next+1, "column", "if", "not", "exists"))
		if sc.At(next).Is("add") {
			sc.typeAt = after
		} else if j := sc.skip(after, "set", "data"); sc.At(j).Is("type") {
			sc.typeAt = j + 1
		}
	}
	return next
}

func (sc *scanner) comment() int {
	i := sc.object(2)
	if kind, known := objectKinds[sc.Object]; known && sc.add(i, kind, Writes) > i+1 && sc.Object == "column" && len(sc.Refs) > 0 {
		if ref := &sc.Refs[0]; len(ref.Name) > 1 {
			ref.Name = ref.Name[:len(ref.Name)-1]
		}
	}
	return len(sc.Tokens)
}

func (sc *scanner) copy() int {
	if sc.At(1).Is("(") {
		return 1
	}
	if sc.At(1).Is("from") {
		sc.Object = "database"
		return len(sc.Tokens)
	}
	way := sc.Find(sc.Rest(2), "from", "to")
	use := Reads
	if sc.At(way).Is("from") {
		use = Writes
	}
	sc.add(1, Table, use)
	return way + 1
}

// show passes over the forms of SHOW that name no table.
func (sc *scanner) show() int {
	listing := sc.At(1).Is("all") || sc.At(1).Is("tables") && sc.At(2).Is("from") ||
		len(sc.Tokens) == 2 && sc.At(1).Is("tables", "databases", "schemas", "variables")
	if listing {
		sc.Object = sc.At(1).Value
		return len(sc.Tokens)
	}
	return 0
}
