package console

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStatements(t *testing.T) {
	require.Equal(t, []Statement{{"SELECT ';'", 8, 2}, {"FROM /* ; */ t", 23, 4}},
		Statements("-- a;\r\n SELECT ';';;\n\n FROM /* ; */ t -- b"))
	require.Empty(t, Statements("; -- nothing"))
}

func TestOnlyReads(t *testing.T) {
	for sql, want := range map[string]bool{
		"(FROM t) UNION FROM u":                     true,
		"WITH a AS (SELECT 'delete') SELECT update": true,
		"WITH a AS (SELECT 1) DELETE FROM t":        false,
		"WITH a AS (DELETE FROM t) SELECT 1":        false,
		"WITH a AS (COPY t TO 'f') SELECT 1":        false,
		`SELECT main."NEXTVAL"('s')`:                false,
		"FROM dbgen(sf = 1)":                        false,
		"EXPLAIN ANALYZE DELETE FROM t":             false,
		"":                                          false,
	} {
		require.Equal(t, want, OnlyReads(sql), sql)
	}
}

func TestEscapeLeavesNothingUnsafe(t *testing.T) {
	require.Equal(t, `é\t\n\u007f\u0085\u2066`+"\uFFFD", Escape("é\t\n\x7f\u0085\u2066\x9b"))
	require.Equal(t, []string{"a b", `\u001bc`}, Lines("a\tb\r\n\x1bc\n"))
}
