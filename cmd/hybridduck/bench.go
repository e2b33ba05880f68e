package main

import (
	"context"
	"errors"
	"flag"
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

// stageFlags are the flags that say what data a benchmark runs on, and over what link.
type stageFlags struct {
	sets, link, dir string
	scale           float64
}

func addStageFlags(flags *flag.FlagSet, sets string, scale float64) *stageFlags {
	f := &stageFlags{}
	flags.StringVar(&f.sets, "sets", sets, "the `workloads` to run")
	flags.Float64Var(&f.scale, "sf", scale, "the scale `factor`")
	flags.StringVar(&f.link, "link", "wan", "the `link`: wan, lossy, far or lan")
	flags.StringVar(&f.dir, "dir", "", "the `folder` that keeps the generated data (default hybridduck/bench in the user's cache)")
	return f
}

// each starts a stage for each workload in turn, and runs a benchmark on it.
func (f *stageFlags) each(ctx context.Context, layout string, progress io.Writer, run func(*bench.Stage) error) error {
	profile, ok := links[f.link]
	if !ok {
		return fmt.Errorf("link %q is not one of wan, lossy, far and lan", f.link)
	}
	if !(f.scale > 0) {
		return errors.New("the scale factor must be above 0")
	}
	workloads, err := choose(f.sets, bench.Workloads, func(w bench.Workload) string { return w.Name })
	if err != nil {
		return err
	}
	if f.dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return err
		}
		f.dir = filepath.Join(cache, "hybridduck", "bench")
	}
	for _, w := range workloads {
		fmt.Fprintf(progress, "%s: preparing the data", w.Name)
		stage, err := bench.Start(ctx, bench.Setup{Workload: w, Scale: f.scale, Layout: layout, Link: profile, Dir: f.dir})
		if err == nil {
			err = errors.Join(run(stage), stage.Close())
		}
		if err != nil {
			fmt.Fprintln(progress)
			return err
		}
	}
	return nil
}

func benchmark(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) > 0 && args[0] == "preview" {
		return benchmarkPreviews(ctx, args[1:], stdout, stderr)
	}
	flags := newFlags("bench [preview] [flags]", stderr)
	stages := addStageFlags(flags, "tpch,tpch-skewed,tpcds", 1)
	layout := flags.String("layout", "facts", "the `tables` on the site: facts, dimensions, all or random:SEED")
	methodNames := flags.String("methods", "local,greedy,bytes,bytes+fixed,cost", "the `methods` to compare")
	only := flags.String("queries", "", "the `numbers` of the queries to run (default all)")
	chart := flags.String("svg", "", "write a chart to this `file`")
	if _, err := parseFlags(flags, args, 0, 0); err != nil {
		return err
	}
	methods, err := choose(*methodNames, bench.Methods, func(m bench.Method) string { return m.Name })
	if err != nil {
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

	var results []*bench.Result
	err = stages.each(ctx, *layout, stderr, func(stage *bench.Stage) error {
		result, err := stage.Compare(ctx, numbers, methods, stderr)
		if err != nil {
			return err
		}
		results = append(results, result)
		return result.Print(stdout)
	})
	if err != nil || *chart == "" {
		return err
	}
	return os.WriteFile(*chart, []byte(bench.Chart(results)), 0o644)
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
