package sqltext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQueryAt(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT 1§":                                                 "SELECT 1",
		"SELECT 1;§ SELECT 2":                                       "SELECT 1",
		"SELECT 1; SELECT ';'§;\n":                                  "SELECT ';'",
		"SELECT 1;\n§SELECT 2":                                      "SELECT 2",
		"SELECT abs(§1) FROM t":                                     "SELECT abs(1) FROM t",
		"FROM (SELECT §1) a, (FROM u)":                              "SELECT 1",
		"SELECT abs((SELECT max(§a) FROM t))":                       "SELECT max(a) FROM t",
		"WITH a AS (FROM §t), b AS (FROM a) FROM b":                 "WITH a AS (FROM t) FROM a",
		`WITH a AS (FROM t), "b §c"(x) AS (FROM a) SELECT 1`:        `WITH a AS (FROM t), "b c"(x) AS (FROM a) FROM "b c"`,
		"WITH a AS (FROM t), b AS (FROM (SELECT §1 FROM a)) FROM b": "WITH a AS (FROM t) FROM (SELECT 1 FROM a)",
		"WITH a AS (FROM t) FROM a WHERE x IN (SELECT §y FROM a)":   "WITH a AS (FROM t) FROM (SELECT y FROM a)",
		"WITH a AS (FROM t) SELECT § 1":                             "WITH a AS (FROM t) SELECT  1",
		"WITH RECURSIVE n(i) AS (SELECT 1 UNION §FROM n) SELECT 2":  "WITH RECURSIVE n(i) AS (SELECT 1 UNION FROM n) FROM n",
		"FROM (WITH a AS (SELECT §1) SELECT 2)":                     "WITH a AS (SELECT 1) FROM a",
	} {
		got, err := QueryAt(strings.Replace(text, "§", "", 1), strings.Index(text, "§"))
		require.NoError(t, err)
		require.Equal(t, want, got, text)
	}
	for _, cursor := range []int{-1, 0, 9} {
		_, err := QueryAt(" ; -- x", cursor)
		require.Error(t, err)
	}
}
