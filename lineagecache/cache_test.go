package lineagecache

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// result weighs size bytes, all of them label.
func result(name string, size int, cost time.Duration, end ...error) Result {
	rows := duck.NewRelation(duck.Options{Columns: []duck.Column{{Name: "n", Type: "INTEGER"}}})
	rows.Finish(errors.Join(end...))
	return Result{Key: NewKey(name), Label: strings.Repeat("x", size-entryOverhead), Rows: rows, Cost: cost}
}

func holds(c *Cache, name string) bool {
	_, ok := c.Get(NewKey(name))
	return ok
}

func TestEvictionWeighsCostSizeHitsAndAge(t *testing.T) {
	c := New(40_000)
	c.Add(result("dear", 10_000, time.Second))
	c.Add(result("cheap", 10_000, time.Millisecond))
	c.Add(result("popular", 10_000, time.Millisecond))
	c.Add(result("small", 2_000, time.Millisecond))
	c.Touch(NewKey("popular"))
	require.True(t, c.Add(result("new", 10_000, time.Millisecond)))
	require.False(t, holds(c, "cheap"))
	require.Len(t, c.List(), 4)

	for i := range 100 {
		c.Add(result(strings.Repeat("n", i), 10_000, 100*time.Millisecond))
	}
	require.False(t, holds(c, "dear"), "an entry that nobody uses must age out")
}

func TestOnlyWholeResultsOfAFairSizeAreKept(t *testing.T) {
	c := New(40_000)
	require.False(t, c.Add(result("large", 10_001, 0)))
	require.False(t, c.Add(result("failed", 2_000, 0, errors.New("cut"))))
	require.False(t, c.Add(Result{Rows: duck.NewRelation(duck.Options{})}))
	require.False(t, (*Cache)(nil).Add(result("any", 2_000, 0)))
	require.NotEqual(t, NewKey("a", "b"), NewKey("ab", ""))

	child := result("child", 2_000, 0)
	child.Parents = []Key{NewKey("parent")}
	c.Add(child)
	require.True(t, c.IsParent(NewKey("parent")))
	c.Drop(child.Key)
	require.False(t, c.IsParent(NewKey("parent")))
}

func TestArrivingResultsCountAgainstTheSize(t *testing.T) {
	c := New(40_000)
	c.Add(result("old", 10_000, 0))
	var fills []*Fill
	for i := range 5 {
		fills = append(fills, c.Start(t.Context(), NewKey(strings.Repeat("f", i)), true))
		require.Equal(t, i < 4, fills[i].Admit(10_000))
	}
	require.Empty(t, c.List())
	for _, f := range fills[1:] {
		f.Cancel()
	}
	fills[0].Store(result("any", 10_000, 0))
	require.True(t, holds(c, ""))
	require.Zero(t, c.reserved)
	require.Empty(t, c.fills)
}

func TestTheSizeHoldsUnderLoad(t *testing.T) {
	const capacity = 100_000
	c := New(capacity)
	check := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		var sum int64
		for _, it := range c.entries {
			sum += it.Size
		}
		assert.Equal(t, sum, c.size)
		assert.LessOrEqual(t, sum+c.reserved, int64(capacity))
	}
	var users sync.WaitGroup
	for seed := range uint64(8) {
		users.Go(func() {
			r := rand.New(rand.NewPCG(seed, 0))
			for range 2000 {
				name, size := fmt.Sprint(r.IntN(40)), entryOverhead+r.IntN(capacity/3)
				fill := c.Start(t.Context(), NewKey(name), r.IntN(2) == 0)
				admitted := fill.Admit(entryOverhead) && fill.Admit(int64(size-entryOverhead))
				check()
				if admitted && r.IntN(4) > 0 {
					fill.Store(result(name, size, 0))
				} else {
					fill.Cancel()
					c.Add(result(name, size, time.Duration(r.IntN(1e9))))
				}
				c.Touch(NewKey(fmt.Sprint(r.IntN(40))))
				check()
			}
		})
	}
	users.Wait()
	require.NotEmpty(t, c.List())
	require.Zero(t, c.reserved)
	require.Empty(t, c.fills)
}
