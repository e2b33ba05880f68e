package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/hybridduck/hybridduck/internal/bench"
)

func benchmarkPreviews(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := newFlags("bench preview [flags]", stderr)
	stages := addStageFlags(flags, "tpch,tpch-skewed", 0.5)
	setup := bench.PreviewSetup{Edits: 16}
	flags.Uint64Var(&setup.Seed, "seed", 1, "chooses the edits")
	flags.IntVar(&setup.Sessions, "sessions", 25, "how many queries to build up, in sixteen edits each")
	flags.IntVar(&setup.Timed, "timed", 6, "how many of those to time each strategy on")
	megabytes := flags.Int64("cache", 8, "the cache's size in `MB`; a small one makes most tables samples")
	names := flags.String("strategies", "lineage,bottleneck,estimates,fit,join,full,oracle", "the `strategies` to compare")
	if _, err := parseFlags(flags, args, 0, 0); err != nil {
		return err
	}
	var err error
	if setup.Strategies, err = choose(*names, bench.Strategies, func(s bench.Strategy) string { return s.Name }); err != nil {
		return err
	}
	if setup.CacheSize = *megabytes * 1e6; setup.Sessions < 1 || setup.Timed < 1 || setup.CacheSize < 1 {
		return errors.New("--sessions, --timed and --cache must be above 0")
	}
	return stages.each(ctx, "all", stderr, func(stage *bench.Stage) error {
		if stage.Workload.Name == "tpcds" {
			return fmt.Errorf("there are no edits for %s", stage.Workload.Name)
		}
		return stage.ComparePreviews(ctx, setup, stdout, stderr)
	})
}
