// Package survey asks DuckDB what the planner needs to know: the columns of tables,
// what functions are, and how many rows a table and its filter give.
package survey

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A boundPlan is the part of json_serialize_plan's output that describes scans.
type boundPlan struct {
	Children []boundPlan `json:"children"`
	Names    []string    `json:"names"`
	Types    []boundType `json:"returned_types"`
}

type boundType struct {
	ID   string          `json:"id"`
	Info json.RawMessage `json:"type_info"`
}

// Tables describes stored tables as conn sees them now. Only a bound plan shows a column's collation.
func Tables(ctx context.Context, conn *duck.Conn, paths [][]string) ([]*algebra.Source, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	sources := make([]*algebra.Source, len(paths))
	var from, counts []string
	for i, path := range paths {
		sources[i] = &algebra.Source{SQL: rewrite.QualifiedName(path), Label: path[len(path)-1], Table: true}
		from = append(from, fmt.Sprint(sources[i].SQL, " t", i))
		counts = append(counts, fmt.Sprint("SELECT ", i, ", system.main.count_star(), NULL FROM ", sources[i].SQL))
	}
	rows, err := conn.Ask(ctx, "SELECT -1, 0, system.main.json_serialize_plan("+algebra.Quote("SELECT 1 FROM "+strings.Join(from, ", "))+
		", skip_default := true, skip_null := true)::VARCHAR UNION ALL "+strings.Join(counts, " UNION ALL "))
	if err != nil {
		return nil, err
	}
	var doc struct {
		Plans []boundPlan `json:"plans"`
	}
	for _, row := range rows {
		if i := int(number(row[0])); i >= 0 {
			sources[i].Rows = number(row[1])
		} else if err := json.Unmarshal([]byte(fmt.Sprint(row[2])), &doc); err != nil {
			return nil, err
		}
	}
	scans := leaves(boundPlan{Children: doc.Plans})
	if len(scans) != len(sources) {
		return nil, errors.New("a local table has no bound plan")
	}
	for i, scan := range scans {
		if len(scan.Names) == 0 || len(scan.Names) != len(scan.Types) {
			return nil, fmt.Errorf("%s has no plain scan", sources[i].Label)
		}
		for k, name := range scan.Names {
			c, err := scan.Types[k].column(name)
			if err != nil {
				return nil, err
			}
			sources[i].Columns = append(sources[i].Columns, c)
		}
	}
	return sources, nil
}

func leaves(p boundPlan) (out []boundPlan) {
	if len(p.Children) == 0 {
		return []boundPlan{p}
	}
	for _, child := range p.Children {
		out = append(out, leaves(child)...)
	}
	return out
}

// column leaves the type empty unless it is a scalar one.
func (t boundType) column(name string) (algebra.Column, error) {
	c := algebra.Column{Name: name, Type: t.ID}
	if t.Info == nil {
		return c, nil
	}
	var info struct {
		Alias, Collation string
		Width, Scale     int
	}
	if err := json.Unmarshal(t.Info, &info); err != nil {
		return c, err
	}
	switch {
	case t.ID == "DECIMAL":
		c.Type = fmt.Sprintf("DECIMAL(%d,%d)", info.Width, info.Scale)
	case t.ID == "VARCHAR" && info.Alias == "":
		c.Collation = Collation(info.Collation)
	case strings.Contains(string(t.Info), `"collation":`):
		return c, fmt.Errorf("a value inside %s has a collation", name)
	default:
		c.Type = ""
	}
	return c, nil
}

// Collation turns the name of a collation, such as nocase.noaccent, into SQL.
func Collation(name string) string {
	if name == "" {
		return ""
	}
	return rewrite.QualifiedName(strings.Split(name, "."))
}
