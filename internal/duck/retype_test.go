package duck

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"
)

func TestRetypedBatchesAreWhatDuckDBExports(t *testing.T) {
	c := open(t)
	query(t, c, "CREATE TABLE every AS FROM test_all_types()")
	direct := 0
	for _, setting := range []string{"arrow_large_buffer_size = false", "arrow_lossless_conversion = true", "arrow_output_version = '1.5'", "arrow_large_buffer_size = true"} {
		query(t, c, "SET "+setting)
		for _, column := range query(t, c, "SELECT column_name FROM (DESCRIBE every)") {
			name := QuoteName(column[0].(string))
			r := relationOf(t, c, "SELECT "+name+", CASE WHEN bool THEN {'x': ["+name+", NULL]} END, array_value("+name+", NULL) FROM every")
			ours, err := c.NewArrowReader(t.Context(), r)
			if err != nil {
				continue // DuckDB has no Arrow type for it.
			}
			if ours.direct {
				direct++
				theirs, err := c.NewArrowReader(t.Context(), r)
				require.NoError(t, err)
				got, err := ours.Next(t.Context())
				require.NoError(t, err)
				want, err := theirs.export(t.Context())
				require.NoError(t, err)
				require.True(t, array.RecordApproxEqual(want, got, array.WithAbsTolerance(0), array.WithNaNsEqual(true)), "%s with %s", name, setting)
				want.Release()
				theirs.Close()
			}
			ours.Close()
		}
	}
	require.Greater(t, direct, 80)
}
