package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/lineagecache/preview"
)

// trials holds what came of fetching every choice of every failure. A failure is an edit to which
// the samples give too few rows, so it is the same under every strategy.
type trials struct {
	quickest map[int]int // by edit: the index of the quickest choice that was enough, or -1
	fixable  int         // some one sample is enough to fetch again
	mattered int         // and some other is not
	alone    int         // of the fixable, the driver fetches one sample alone
}

// choices lists all that a strategy can choose.
func choices(f *preview.Failure) []*preview.Group {
	if slices.Contains(f.Groups, f.Join) {
		return f.Groups
	}
	return append(slices.Clip(f.Groups), f.Join)
}

// oracle repeats a trial's best choice. It does so on a client that made no trial, and pays for that one fetch in full.
func (t *trials) oracle(edit int) preview.Chooser {
	return func(f *preview.Failure) (*preview.Group, error) {
		all := choices(f)
		switch quickest, tried := t.quickest[edit]; {
		case !tried || quickest >= len(all): // This client has lost a sample that the trials had.
			return f.Join, nil
		case quickest >= 0:
			return all[quickest], nil
		}
		return nil, nil
	}
}

var errTried = errors.New("the preview was only a trial")

// trialRTT saves the trials' time. Every choice takes one round trip, so their order is the same.
const trialRTT = time.Millisecond

// tryAll makes the trials on a client of its own, over a link as fast but shorter, and keeps nothing that they fetch.
func (run *previewRun) tryAll(ctx context.Context, s Stage) (err error) {
	s.Link = link.Profile{RTT: trialRTT, Up: s.Link.Up, Down: s.Link.Down}
	if s.link, err = link.Start(s.server.Addr(), s.Link); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.link.Close()) }()
	e, err := s.newEditor(ctx, run.CacheSize)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.db.Close()) }()

	run.trials.quickest = map[int]int{}
	for edit, text := range run.texts {
		fmt.Fprintf(run.progress, "\r%s: trying edit %d/%d        ", s.Workload.Name, edit+1, len(run.texts))
		_, err := e.preview(ctx, text, func(f *preview.Failure) (*preview.Group, error) {
			return nil, cmp.Or(run.try(edit, f), errTried)
		})
		if err != nil && !errors.Is(err, errTried) {
			return err
		}
	}
	return nil
}

func (run *previewRun) try(edit int, f *preview.Failure) error {
	driver, err := preview.ByLineage(f) // This makes the counts, for which the first trial would otherwise pay.
	if err != nil {
		return err
	}
	var enough []*preview.Group
	quickest := time.Duration(math.MaxInt64)
	run.trials.quickest[edit] = -1
	for i, g := range choices(f) {
		start := time.Now()
		if ok, err := g.Suffices(); err != nil {
			return err
		} else if !ok {
			continue
		}
		if enough = append(enough, g); time.Since(start) < quickest {
			run.trials.quickest[edit], quickest = i, time.Since(start)
		}
	}

	wrong := slices.DeleteFunc(slices.Clone(f.Groups), func(g *preview.Group) bool { return slices.Contains(enough, g) })
	if len(wrong) == len(f.Groups) {
		return nil
	}
	if run.trials.fixable++; len(wrong) > 0 {
		run.trials.mattered++
	}
	if slices.Contains(f.Groups, driver) {
		run.trials.alone++
	}
	return run.judge(f, enough, len(wrong) > 0)
}

// judge counts a hit for each strategy whose choice is enough.
func (run *previewRun) judge(f *preview.Failure, enough []*preview.Group, mattered bool) error {
	for i, st := range run.Strategies {
		if !st.picks {
			continue
		}
		g, err := st.choose(f)
		if err != nil {
			return err
		}
		if score := &run.scores[i]; slices.Contains(enough, g) {
			if score.hits++; mattered {
				score.hitsThatMattered++
			}
		}
	}
	return nil
}
