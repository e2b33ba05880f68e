package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/bench"
	"github.com/hybridduck/hybridduck/internal/link"
)

const demoQuery = `SELECT c_name, c_address, n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM customer
JOIN nation ON c_nationkey = n_nationkey
JOIN cloud.orders ON o_custkey = c_custkey
JOIN cloud.lineitem ON l_orderkey = o_orderkey
WHERE o_orderdate >= '1997-01-01'
GROUP BY ALL ORDER BY revenue DESC LIMIT 3`

func demo(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	flags := newFlags("demo [--sf FACTOR]", stderr)
	scale := flags.Float64("sf", 0.3, "the TPC-H scale `factor`")
	if _, err := parseFlags(flags, args, 0, 0); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "hybridduck-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	fmt.Fprintf(stdout, "Generating TPC-H at scale %g...\n", *scale)
	stage, err := bench.Start(ctx, bench.Setup{Workload: bench.Workloads[0], Scale: *scale, Layout: "facts", Link: link.WAN, Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stage.Close()) }()
	db, err := stage.Connect(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	fmt.Fprintf(stdout, "The site holds %s, %v away (%g Mbit/s down, %g up). The other tables are local.\n\n%s\n",
		strings.Join(stage.Remote, ", "), link.WAN.RTT, link.WAN.Down/1e6, link.WAN.Up/1e6, demoQuery)

	var summary strings.Builder
	table := tabwriter.NewWriter(&summary, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "placement\ttime\tmoved\t")
	var run bench.Run
	for _, placement := range []hybridduck.Placement{hybridduck.PlacementLocal, hybridduck.PlacementGreedy, hybridduck.PlacementCost} {
		ctx := hybridduck.WithPlacement(ctx, placement)
		var kind, plan string
		if err := db.QueryRowContext(ctx, "EXPLAIN "+demoQuery).Scan(&kind, &plan); err != nil {
			return err
		}
		if run, err = stage.Time(ctx, db, demoQuery); err != nil {
			return err
		}
		// The plan's second paragraph is its tree.
		fmt.Fprintf(stdout, "\nplacement=%s\n%s\n", placement, strings.Split(plan, "\n\n")[1])
		fmt.Fprintf(table, "%s\t%d ms\t%s\t\n", placement, run.Time.Milliseconds(), humanize.Bytes(uint64(run.Bytes)))
	}
	fmt.Fprintln(stdout)
	for _, row := range run.Rows {
		fmt.Fprintln(stdout, row...)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err = fmt.Fprint(stdout, "\n", summary.String())
	return err
}
