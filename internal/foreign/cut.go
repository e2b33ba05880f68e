package foreign

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/hybridduck/hybridduck/internal/algebra"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/rewrite"
)

// A cutter cuts a placed tree at its transfers. It keeps its first error.
type cutter struct {
	*Plan
	placed   *algebra.Query
	observed map[uint64]float64
	// kept has the shared subqueries that DuckDB reads in more than the last statement, and their parts once computed.
	kept map[*algebra.Shared]string
	sent map[*algebra.Node]Rows
	err  error
}

func newCutter(p *Plan, placed *algebra.Query, observed map[uint64]float64) *cutter {
	c := &cutter{Plan: p, placed: placed, observed: observed, kept: map[*algebra.Shared]string{}, sent: map[*algebra.Node]Rows{}}
	placed.Walk(func(n *algebra.Node) {
		if n.Op == algebra.OpTransfer && n.Site != algebra.Client {
			shared, _ := (&algebra.Query{Root: n}).SharedQueries()
			for _, s := range shared {
				c.kept[s] = ""
			}
		}
	})
	return c
}

func (c *cutter) result() (string, error) {
	sql := c.print(c.placed.Root, c.placed.Result, c.names)
	return sql, c.err
}

func (c *cutter) print(root *algebra.Node, cols []algebra.Col, names []string) string {
	return rewrite.SQL(c.placed, rewrite.Fragment{Root: root, Cols: cols, Names: names, Input: func(n *algebra.Node) string {
		var part string
		var err error
		switch _, kept := c.kept[n.Shared]; {
		case c.err != nil:
		case n.Op == algebra.OpTransfer:
			part, err = c.fetch(n)
		case n.Op == algebra.OpShared && kept:
			part, err = c.keep(n.Shared)
		}
		if err != nil {
			c.err = err
		}
		return part
	}})
}

func (c *cutter) keep(s *algebra.Shared) (string, error) {
	if c.kept[s] != "" {
		return c.kept[s], nil
	}
	names := make([]string, len(s.Cols))
	for i := range names {
		names[i] = "c" + strconv.Itoa(i)
	}
	sql, rows := c.print(s.Body, s.Cols, names), duck.NewRelation(duck.Options{})
	if c.err != nil {
		return "", c.err
	}
	if _, err := c.session.conn.Run(c.ctx, sql, nil, rows); err != nil {
		return "", err
	}
	t, err := duck.TableOf(c.ctx, rows)
	c.kept[s] = c.session.addPart(t)
	return c.kept[s], err
}

// fetch returns the part that reads a transfer from an engine.
func (c *cutter) fetch(n *algebra.Node) (string, error) {
	root := n.In[0]
	dialect, limit := c.dialects[root.Site], c.session.databases[root.Site-1].Engine.Costs().MostSent
	var largest *algebra.Node
	for _, in := range incoming(root, map[*algebra.Shared]bool{}) {
		if _, done := c.sent[in]; !done {
			sql := c.print(in.In[0], in.Cols, nil)
			if c.err != nil {
				return "", c.err
			}
			rows, err := query(c.ctx, c.session.conn, fmt.Sprintf("FROM (%s) LIMIT %d", sql, limit+1))
			if err != nil {
				return "", err
			}
			c.sent[in] = rows
		}
		if largest == nil || len(c.sent[in].Values) > len(c.sent[largest].Values) {
			largest = in
		}
	}
	var whole Fetch
	err := ErrTooLarge
	if len(c.sent[largest].Values) <= limit {
		whole, err = dialect.Compile(root, n.Cols, c.sent)
	}
	if errors.Is(err, ErrTooLarge) && largest != nil && largest.Key != 0 {
		c.observed[largest.Key] = float64(2 * limit)
	}
	if err != nil {
		return "", err
	}
	return c.session.addPart(duck.Table{Columns: whole.Columns(), Rows: int64(min(n.Rows, 1e15)) + 1,
		Scan: func(ctx context.Context, projected []int) (*duck.Relation, func(), error) {
			return start(ctx, whole, projected)
		}}), nil
}

// incoming returns the transfers that an engine's part of the tree reads.
func incoming(n *algebra.Node, seen map[*algebra.Shared]bool) (transfers []*algebra.Node) {
	switch {
	case n.Op == algebra.OpTransfer:
		return []*algebra.Node{n}
	case n.Op == algebra.OpShared && !seen[n.Shared]:
		seen[n.Shared] = true
		return incoming(n.Shared.Body, seen)
	}
	for _, in := range n.In {
		transfers = append(transfers, incoming(in, seen)...)
	}
	return transfers
}

func query(ctx context.Context, conn *duck.Conn, sql string) (rows Rows, err error) {
	result := duck.NewRelation(duck.Options{})
	if _, err := conn.Run(ctx, sql, nil, result); err != nil {
		return Rows{}, err
	}
	if rows.Columns, err = result.Columns(ctx); err == nil {
		rows.Values, err = result.Values(ctx)
	}
	return rows, err
}
