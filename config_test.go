package hybridduck_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
)

func TestParseDSN(t *testing.T) {
	got, err := hybridduck.ParseDSN("data/app.duckdb?remote=quic://s3cret@a.example:7447&threads=2&remote=quic%3A%2F%2F%5B%3A%3A1%5D%3A1" +
		"&database=cloud&connect_timeout=1.5s&placement=greedy&share_local=off&cache=1.5GiB&memory_limit=1+GB")
	require.NoError(t, err)
	require.Equal(t, hybridduck.Config{
		Path:           "data/app.duckdb",
		DuckDB:         url.Values{"threads": {"2"}, "memory_limit": {"1 GB"}},
		Remotes:        []hybridduck.Remote{{Addr: "a.example:7447", Token: "s3cret"}, {Addr: "[::1]:1"}},
		Database:       "cloud",
		ConnectTimeout: 1500 * time.Millisecond,
		Placement:      hybridduck.PlacementGreedy,
		KeepLocal:      true,
		CacheSize:      3 << 29,
	}, got)
	require.NotContains(t, fmt.Sprintf("%v %+[1]v %#[1]v", got), "s3cret")

	for value, size := range map[string]int64{"off": -1, "0": -1, "256MB": 256e6, "10b": 10, "2KiB": 2048} {
		got, err := hybridduck.ParseDSN("?cache=" + value)
		require.NoError(t, err)
		require.Equal(t, size, got.CacheSize, value)
	}
}

func TestBadDSNNamesTheOptionAndNoToken(t *testing.T) {
	t.Setenv("HYBRIDDUCK_TOKEN", "")
	const site = "remote=quic://s3cret@127.0.0.1:1"
	for dsn, want := range map[string]string{
		"?" + site + "&placement=far":       "placement",
		"?" + site + "&share_local=no":      "share_local",
		"?" + site + "&cache=lots":          "cache",
		"?" + site + "&connect_timeout=-1s": "connect_timeout",
		"?" + site + "&threads=%zz":         "threads",
		"?" + site + "&threads=many":        "threads",
		"?" + site + "&no_such_option=1":    "no_such_option",
		"?threads=1?" + site:                "separated by &",
		"?threads=1;" + site:                "separated by &",
		"?quic://s3cret@127.0.0.1:1":        "malformed name",
		"?remotes=quic://s3cret@host:1":     "remotes",
		"?remote=https://s3cret@host:1":     "remote",
		"?remote=s3cret":                    "remote",
		"?remote=quic://127.0.0.1:1":        "HYBRIDDUCK_TOKEN",
		"quic://s3cret@127.0.0.1:1":         "remote option",
		"app.duckdb&" + site:                "remote option",
		"bad%zz.duckdb?" + site:             "DSN",
	} {
		_, err := sql.Open("hybridduck", dsn)
		require.ErrorContains(t, err, want, dsn)
		require.NotContains(t, err.Error(), "s3cret", dsn)
	}
}
