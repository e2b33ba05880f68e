package codec_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote/codec"
)

func open(t testing.TB) *duck.Conn {
	db, err := duckdb.NewConnector("", nil)
	require.NoError(t, err)
	raw, err := db.Connect(t.Context())
	require.NoError(t, err)
	c, err := duck.Wrap(raw.(*duckdb.Conn))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(c.Close(), db.Close())) })
	return c
}

type sample struct {
	columns []duck.Column
	batches []arrow.RecordBatch
}

func sampleOf(t testing.TB, c *duck.Conn, sql string) (s sample) {
	r := duck.NewRelation(duck.Options{})
	_, err := c.Run(t.Context(), sql, nil, r)
	require.NoError(t, err, sql)
	s.columns, err = r.Columns(t.Context())
	require.NoError(t, err)
	reader, err := r.NewReader()
	require.NoError(t, err)
	for {
		batch, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return s
		}
		require.NoError(t, err)
		s.batches = append(s.batches, batch)
	}
}

// load makes data the connection's input 1, as a peer's batch would be.
func (s sample) load(t testing.TB, c *duck.Conn, data []byte) error {
	batch, err := codec.NewDecoder(s.batches[0].Schema()).Decode(data)
	if err != nil {
		return err
	}
	r := duck.NewRelation(duck.Options{Columns: s.columns})
	err = r.Append(t.Context(), batch, nil)
	r.Finish(err)
	c.SetInput(1, r)
	return err
}

func TestPackedIsExactAndSmall(t *testing.T) {
	const rows = 20000
	c := open(t)
	for expr, bytesPerRow := range map[string]float64{
		"i":                                         0.01,
		"i * 5 + hash(i) % 5":                       0.5,
		"1000000000000 - i * 86400":                 0.01,
		"hash(i) % 200000":                          2.4,
		"hash(i)":                                   8.01,
		"(hash(i) % 50)::DECIMAL(15,2)":             0.8,
		"(hash(i) % 60000)::DECIMAL(38,2)":          2.1,
		"(hash(i) % 200)::HUGEINT - 100":            1.3,
		"(hash(i) % 10) / 7":                        0.6,
		"DATE '2020-01-01' + (hash(i) % 2000)::INT": 1.5,
		"CASE WHEN i % 3 > 0 THEN 2450000 + hash(i) % 256 END":                               0.75,
		"[-9223372036854775808, 9223372036854775807, 0][1 + i % 3]":                          0.1,
		"CASE WHEN i % 2 = 0 THEN -9223372036854775808 + i ELSE 9223372036854775807 - i END": 3,
		"(hash(i) % 256 - 128::HUGEINT)::TINYINT":                                            1.01,
		"'a rather long label ' || hash(i) % 100":                                            1,
		"md5(i::VARCHAR)":                     17.5,
		"NULL::VARCHAR":                       0.01,
		"{'sum': i::HUGEINT, 'n': [i, NULL]}": 0.1,
	} {
		sql := "SELECT " + expr + " AS v FROM range(20000) t(i)"
		s := sampleOf(t, c, sql)
		data := codec.AppendPacked(nil, s.batches)
		require.NoError(t, s.load(t, c, data), expr)
		want, err := c.Values(t.Context(), "SELECT v::VARCHAR FROM ("+sql+")")
		require.NoError(t, err)
		got, err := c.Values(t.Context(), "SELECT c0::VARCHAR FROM hybridduck_input(1)")
		require.NoError(t, err)
		require.Equal(t, want, got, expr)
		require.LessOrEqual(t, float64(len(data))/rows, bytesPerRow, expr)
	}
}

// fuzzSamples returns a batch for each kind of layout and check, and both encodings of each.
func fuzzSamples(t testing.TB, c *duck.Conn) (samples []sample, encoded [][]byte) {
	for _, columns := range []string{
		"bool, int, hugeint, dec_4_1, dec38_10, time, time_tz, time_ns, small_enum, date, timestamp_tz, interval", "varchar, blob", "bit, bignum", "geometry",
		"nested_int_array, array_of_structs", `map, "union"`, "fixed_struct_array, list_of_fixed_int_array, tuple, empty_struct",
		"{'a': [varchar], 'd': dec_9_4, 'b': bit, 'm': map}::VARIANT",
	} {
		s := sampleOf(t, c, "SELECT "+columns+" FROM test_all_types(), range(3)")
		plain, err := codec.AppendPlain(nil, s.batches[0])
		require.NoError(t, err)
		samples, encoded = append(samples, s, s), append(encoded, plain, codec.AppendPacked(nil, s.batches))
	}
	return samples, encoded
}

// survive checks that DuckDB can use whatever passes the decoder and the validation.
func survive(t *testing.T, c *duck.Conn, s sample, data []byte) (accepted bool) {
	if s.load(t, c, data) != nil {
		return false
	}
	_, err := c.Run(t.Context(), "SELECT COLUMNS(*)::VARCHAR, hash(COLUMNS(*)) FROM hybridduck_input(1)", nil, nil)
	if e, ok := errors.AsType[*duckdb.Error](err); ok {
		require.NotEqual(t, duckdb.ErrorTypeFatal, e.Type, "%v: %v", s.columns, err)
		require.NotEqual(t, duckdb.ErrorTypeInternal, e.Type, "%v: %v", s.columns, err)
	}
	return true
}

func TestDamagedBatchesAreRefusedOrHarmless(t *testing.T) {
	c, random := open(t), rand.New(rand.NewPCG(1, 2))
	samples, encoded := fuzzSamples(t, c)
	for i, s := range samples {
		require.True(t, survive(t, c, s, encoded[i]))
		for cut := range encoded[i][:len(encoded[i])-8] {
			require.Error(t, s.load(t, c, slices.Clone(encoded[i][:cut])), "%v cut at %d", s.columns, cut)
		}
		for range 400 {
			data := slices.Clone(encoded[i])
			for range 1 + random.IntN(3) {
				data[random.IntN(len(data))] = [...]byte{0, 1, 0x7f, 0xff, byte(random.Uint32())}[random.IntN(5)]
			}
			survive(t, c, s, data)
		}
	}
}

func FuzzDecode(f *testing.F) {
	c := open(f)
	samples, encoded := fuzzSamples(f, c)
	for i, data := range encoded {
		f.Add(uint8(i), data)
	}
	f.Fuzz(func(t *testing.T, i uint8, data []byte) {
		survive(t, c, samples[int(i)%len(samples)], slices.Clone(data))
	})
}
