package hybridduck_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck"
)

// No DSN may crash the parser, and none of its errors may hold the token.
func FuzzParseDSN(f *testing.F) {
	const token = "s3cret0of0the0site"
	f.Add("app.duckdb?threads=2&remote=quic://", "@db.example:7447&cache=1.5GiB&placement=greedy")
	f.Add("?remote=quic%3A%2F%2F", "%40%5B%3A%3A1%5D%3A1&connect_timeout=1s&max_staleness=%zz")
	f.Add("?preview_rows=1;remote=quic://", "@h:0")
	f.Fuzz(func(t *testing.T, before, after string) {
		_, _ = hybridduck.ParseDSN(before + after)
		if _, err := hybridduck.ParseDSN(before + "&remote=quic://" + token + "@" + after); err != nil && !strings.Contains(before+after, token) {
			require.NotContains(t, err.Error(), token)
		}
	})
}
