package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/internal/rowset"
	"github.com/hybridduck/hybridduck/internal/survey"
)

// A Method is a way to choose sites.
type Method struct {
	Name string
	with func(context.Context) context.Context
}

func placement(p hybridduck.Placement) Method {
	return Method{p.String(), func(ctx context.Context) context.Context { return hybridduck.WithPlacement(ctx, p) }}
}

func published(name string, bytesPerTransfer float64) Method {
	return Method{name, func(ctx context.Context) context.Context { return conn.WithPublishedMethod(ctx, bytesPerTransfer) }}
}

// Methods lists what is compared, ending with hybridduck's own.
var Methods = []Method{
	placement(hybridduck.PlacementLocal),
	placement(hybridduck.PlacementGreedy),
	published("bytes", 0),
	published("bytes+fixed", 100_000), // about what the wan link uploads in one round trip
	placement(hybridduck.PlacementCost),
}

// A Result holds the times of one Stage.
type Result struct {
	Setup
	Numbers []int     // of the queries
	Floor   []float64 // seconds that one DuckDB holding everything takes, plus one round trip
	Series  []Series
}

// A Series is one method's measurements, by query.
type Series struct {
	Name     string
	Seconds  []float64
	Planning []float64 // seconds
	Bytes    int64
	// Errors and DuckDBErrors hold, for each transfer, the factor by which an estimate missed its rows.
	Errors, DuckDBErrors []float64
}

// Compare times the first run of the numbered queries, or of all, under each method, and checks their rows against plain DuckDB's.
func (s *Stage) Compare(ctx context.Context, numbers []int, methods []Method, progress io.Writer) (*Result, error) {
	if numbers == nil {
		for i := range s.Queries {
			numbers = append(numbers, i+1)
		}
	}
	result := &Result{Setup: s.Setup, Numbers: numbers}
	var wants [][]string
	for i, n := range numbers {
		if n < 1 || n > len(s.Queries) {
			return nil, fmt.Errorf("%s has no query %d", s.Workload.Name, n)
		}
		fmt.Fprintf(progress, "\r%s: floor %d/%d        ", s.Workload.Name, i+1, len(numbers))
		_, warmErr := s.Time(ctx, s.whole, s.Queries[n-1])
		run, err := s.Time(ctx, s.whole, s.Queries[n-1])
		if err := errors.Join(warmErr, err); err != nil {
			return nil, err
		}
		wants, result.Floor = append(wants, rowset.Sorted(run.Rows)), append(result.Floor, (run.Time+s.Link.RTT).Seconds())
	}
	for _, m := range methods {
		// Each method has a client of its own, so that it learns nothing from the others.
		db, err := s.Connect(ctx)
		if err != nil {
			return nil, err
		}
		series := Series{Name: m.Name}
		for i := 0; i < len(numbers) && err == nil; i++ {
			fmt.Fprintf(progress, "\r%s: %s %d/%d        ", s.Workload.Name, m.Name, i+1, len(numbers))
			if err = s.measure(m.with(ctx), db, s.Queries[numbers[i]-1], wants[i], &series); err != nil {
				err = fmt.Errorf("%s query %d under %s: %w", s.Workload.Name, numbers[i], m.Name, err)
			}
		}
		if err := errors.Join(err, db.Close()); err != nil {
			return nil, err
		}
		result.Series = append(result.Series, series)
	}
	fmt.Fprintf(progress, "\r%40s\r", "")
	return result, nil
}

func (s *Stage) measure(ctx context.Context, db *sql.DB, query string, want []string, series *Series) error {
	var stats hybridduck.Stats
	var transfers []conn.Transfer
	run, err := s.Time(conn.WithTransfers(hybridduck.WithStats(ctx, &stats), &transfers), db, query)
	switch {
	case err != nil:
		return err
	case stats.Route == hybridduck.RoutePlainScan:
		return fmt.Errorf("the planner declined it: %s", stats.Reason)
	case !slices.Equal(rowset.Sorted(run.Rows), want):
		return errors.New("its rows differ from plain DuckDB's")
	}
	series.Seconds, series.Bytes = append(series.Seconds, run.Time.Seconds()), series.Bytes+run.Bytes
	if stats.Route == hybridduck.RoutePlanned {
		series.Planning = append(series.Planning, stats.PlanTime.Seconds())
	}
	for _, t := range transfers {
		plan, err := fetch(ctx, s.whole, survey.Explain+t.SQL())
		if err != nil {
			return err
		}
		miss := func(estimate float64) float64 { return max(estimate, t.Rows, 1) / max(1, min(estimate, t.Rows)) }
		if own, ok := survey.EstimatedRows(fmt.Sprint(plan[0][1])); ok {
			series.Errors, series.DuckDBErrors = append(series.Errors, miss(t.Estimate)), append(series.DuckDBErrors, miss(own))
		}
	}
	return nil
}
