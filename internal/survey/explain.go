package survey

import "encoding/json"

// Explain is the prefix that makes a query give the plan that EstimatedRows reads, in its second column.
const Explain = "EXPLAIN (FORMAT json) "

type explained struct {
	Children []explained `json:"children"`
	Info     struct {
		Rows float64 `json:"Estimated Cardinality,string"`
	} `json:"extra_info"`
}

// EstimatedRows returns DuckDB's own estimate of a query's rows: that of the highest operator that has one.
func EstimatedRows(plan string) (rows float64, ok bool) {
	var nodes []explained
	if json.Unmarshal([]byte(plan), &nodes) != nil {
		return 0, false
	}
	for ; len(nodes) > 0; nodes = nodes[len(nodes)-1].Children {
		if rows := nodes[len(nodes)-1].Info.Rows; rows > 0 {
			return rows, true
		}
	}
	return 0, false
}
