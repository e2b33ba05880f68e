package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hybridduck/hybridduck/internal/bench"
	"github.com/hybridduck/hybridduck/internal/link"
)

var links = map[string]link.Profile{"wan": link.WAN, "lossy": link.Lossy, "far": link.Far, "lan": {}}

func benchmark(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := newFlags("bench [flags]", stderr)
	sets := flags.String("sets", "tpch,tpch-skewed,tpcds", "the `workloads` to run")
	scale := flags.Float64("sf", 1, "the scale `factor`")
	layout := flags.String("layout", "facts", "the `tables` on the site: facts, dimensions, all or random:SEED")
	linkName := flags.String("link", "wan", "the `link`: wan, lossy, far or lan")
	methodNames := flags.String("methods", "local,greedy,bytes,bytes+fixed,cost", "the `methods` to compare")
	only := flags.String("queries", "", "the `numbers` of the queries to run (default all)")
	dir := flags.String("dir", "", "the `folder` that keeps the generated data (default hybridduck/bench in the user's cache)")
	chart := flags.String("svg", "", "write a chart to this `file`")
	if _, err := parseFlags(flags, args, 0, 0); err != nil {
		return err
	}
	profile, ok := links[*linkName]
	if !ok {
		return fmt.Errorf("link %q is not one of wan, lossy, far and lan", *linkName)
	}
	if !(*scale > 0) {
		return errors.New("the scale factor must be above 0")
	}
	workloads, setErr := choose(*sets, bench.Workloads, func(w bench.Workload) string { return w.Name })
	methods, methodErr := choose(*methodNames, bench.Methods, func(m bench.Method) string { return m.Name })
	if err := errors.Join(setErr, methodErr); err != nil {
		return err
	}
	var numbers []int
	for text := range strings.FieldsFuncSeq(*only, func(r rune) bool { return r == ',' }) {
		n, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("query %q is not a number", text)
		}
		numbers = append(numbers, n)
	}
	if *dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return err
		}
		*dir = filepath.Join(cache, "hybridduck", "bench")
	}

	var results []*bench.Result
	for _, w := range workloads {
		fmt.Fprintf(stderr, "%s: preparing the data", w.Name)
		result, err := compare(ctx, bench.Setup{Workload: w, Scale: *scale, Layout: *layout, Link: profile, Dir: *dir}, numbers, methods, stderr)
		if err != nil {
			fmt.Fprintln(stderr)
			return err
		}
		if err := result.Print(stdout); err != nil {
			return err
		}
		results = append(results, result)
	}
	if *chart == "" {
		return nil
	}
	return os.WriteFile(*chart, []byte(bench.Chart(results)), 0o644)
}

func compare(ctx context.Context, setup bench.Setup, numbers []int, methods []bench.Method, progress io.Writer) (*bench.Result, error) {
	stage, err := bench.Start(ctx, setup)
	if err != nil {
		return nil, err
	}
	if numbers == nil {
		for i := range stage.Queries {
			numbers = append(numbers, i+1)
		}
	}
	result, err := stage.Compare(ctx, numbers, methods, progress)
	return result, errors.Join(err, stage.Close())
}

// choose returns the items that a comma-separated list names.
func choose[T any](list string, items []T, name func(T) string) (chosen []T, err error) {
	var names []string
	for _, item := range items {
		names = append(names, name(item))
	}
	for wanted := range strings.SplitSeq(list, ",") {
		i := slices.Index(names, wanted)
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", wanted, strings.Join(names, ", "))
		}
		chosen = append(chosen, items[i])
	}
	return chosen, nil
}
