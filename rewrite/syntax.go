package rewrite

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
)

// SyntaxSQL returns the query that turns canonical SQL into the JSON that Parse reads.
func SyntaxSQL(canonical string) string {
	return "SELECT system.main.json_serialize_sql(" + algebra.Quote(canonical) + ", skip_default := true, skip_empty := true, skip_null := true)::VARCHAR"
}

// These types mirror DuckDB's parse tree. Decoding is strict: a field that is not listed here
// may change the query's meaning, so it makes the planner decline.

type located struct {
	Location uint64 `json:"query_location"`
	Length   uint64 `json:"query_location_length"`
}

type qualifiedName struct {
	Path []string `json:"path"`
}

type statementSyntax struct {
	Node *querySyntax `json:"node"`
}

type querySyntax struct {
	Type      string           `json:"type"`
	Modifiers []modifierSyntax `json:"modifiers"`
	CTEs      struct {
		Map []cteSyntax `json:"map"`
	} `json:"cte_map"`

	Select            []*exprSyntax `json:"select_list"`
	From              *tableSyntax  `json:"from_table"`
	Where             *exprSyntax   `json:"where_clause"`
	Groups            []*exprSyntax `json:"group_expressions"`
	GroupSets         [][]int       `json:"group_sets"`
	AggregateHandling string        `json:"aggregate_handling"`
	Sample            *sampleSyntax `json:"sample"`

	SetOp    string         `json:"setop_type"`
	SetOpAll *bool          `json:"setop_all"` // absent means true
	Children []*querySyntax `json:"children"`

	Name     string       `json:"cte_name"`
	UnionAll bool         `json:"union_all"`
	Left     *querySyntax `json:"left"`
	Right    *querySyntax `json:"right"`
	Aliases  []string     `json:"aliases"`
}

type cteSyntax struct {
	Key   string `json:"key"`
	Value struct {
		Aliases      []string     `json:"aliases"`
		Materialized string       `json:"materialized"`
		Query        *querySyntax `json:"query_node"`
	} `json:"value"`
}

type modifierSyntax struct {
	Type       string        `json:"type"`
	Orders     []orderSyntax `json:"orders"`
	DistinctOn []*exprSyntax `json:"distinct_on_targets"`
	Limit      *exprSyntax   `json:"limit"`
	Offset     *exprSyntax   `json:"offset"`
	LimitType  string        `json:"limit_type"`
}

type orderSyntax struct {
	Type      string      `json:"type"`
	NullOrder string      `json:"null_order"`
	Expr      *exprSyntax `json:"expression"`
}

type sampleSyntax struct {
	Size struct {
		Type struct {
			ID string `json:"id"`
		} `json:"type"`
		IsNull bool    `json:"is_null"`
		Value  float64 `json:"value"`
	} `json:"sample_size"`
	Percentage bool   `json:"is_percentage"`
	Method     string `json:"method"`
	Seed       int64  `json:"seed"`
	Repeatable bool   `json:"repeatable"`
}

type tableSyntax struct {
	located
	Type    string   `json:"type"`
	Alias   string   `json:"alias"`
	Columns []string `json:"column_name_alias"`

	Catalog string        `json:"catalog_name"`
	Schema  string        `json:"schema_name"`
	Table   string        `json:"table_name"`
	Name    qualifiedName `json:"qualified_name"`

	Subquery   *statementSyntax `json:"subquery"`
	Function   *exprSyntax      `json:"function"`
	Ordinality string           `json:"with_ordinality"`
	Values     [][]*exprSyntax  `json:"values"`

	Left      *tableSyntax `json:"left"`
	Right     *tableSyntax `json:"right"`
	Condition *exprSyntax  `json:"condition"`
	JoinType  string       `json:"join_type"`
	RefType   string       `json:"ref_type"`
	Implicit  bool         `json:"is_implicit"`
}

type exprSyntax struct {
	located
	Class string `json:"class"`
	Type  string `json:"type"`
	Alias string `json:"alias"`

	Names   []string `json:"column_names"`
	Literal struct {
		Kind string `json:"kind"`
		Text string `json:"text"`
	} `json:"literal"`

	Child     *exprSyntax   `json:"child"`
	Children  []*exprSyntax `json:"children"`
	Left      *exprSyntax   `json:"left"`
	Right     *exprSyntax   `json:"right"`
	CastType  *exprSyntax   `json:"type_expr"`
	TryCast   bool          `json:"try_cast"`
	TypeName  string        `json:"type_name"`
	Collation string        `json:"collation"`

	Checks []struct {
		When *exprSyntax `json:"when_expr"`
		Then *exprSyntax `json:"then_expr"`
	} `json:"case_checks"`
	Else *exprSyntax `json:"else_expr"`

	Parameters *exprSyntax `json:"lhs"`
	Body       *exprSyntax `json:"expr"`
	Lambda     string      `json:"syntax_type"`

	Function  string        `json:"function_name"`
	Catalog   string        `json:"catalog"`
	Schema    string        `json:"schema"`
	Name      qualifiedName `json:"qualified_name"`
	Operator  bool          `json:"is_operator"`
	Arguments []struct {
		Name string      `json:"name"`
		Expr *exprSyntax `json:"expression"`
	} `json:"arguments"`
	Distinct    bool           `json:"distinct"`
	Filter      *exprSyntax    `json:"filter"`
	OrderBy     modifierSyntax `json:"order_bys"`
	ExportState bool           `json:"export_state"`

	Partitions     []*exprSyntax `json:"partitions"`
	Orders         []orderSyntax `json:"orders"`
	ArgOrders      []orderSyntax `json:"arg_orders"`
	WindowFilter   *exprSyntax   `json:"filter_expr"`
	Start          string        `json:"start"`
	End            string        `json:"end"`
	StartExpr      *exprSyntax   `json:"start_expr"`
	EndExpr        *exprSyntax   `json:"end_expr"`
	Exclude        string        `json:"exclude_clause"`
	IgnoreNulls    bool          `json:"ignore_nulls"`
	HasIgnoreNulls bool          `json:"has_ignore_nulls"`
}

func decode(syntax string) (*querySyntax, error) {
	var doc struct {
		Error      bool              `json:"error"`
		Statements []statementSyntax `json:"statements"`
	}
	dec := json.NewDecoder(strings.NewReader(syntax))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&doc); err != nil {
		return nil, fmt.Errorf("unknown syntax: %w", err)
	}
	if doc.Error || len(doc.Statements) != 1 || doc.Statements[0].Node == nil {
		return nil, fmt.Errorf("not one query")
	}
	return doc.Statements[0].Node, nil
}
