package protocol

import (
	"bytes"
	"database/sql/driver"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/duckdb/duckdb-go/v2"
	"github.com/stretchr/testify/require"
)

func messages() []Message {
	var m duckdb.OrderedMap
	m.Set("k", int8(-1))
	return []Message{
		&Hello{1, "secret"}, &Welcome{2, 3}, &Catalog{4, []byte("{}")}, &WriteID{5, 6}, &Backup{"cloud"}, &FilePart{1, 2},
		&Statement{7, true, 8, Tx{9, true, true}, "cloud.main", []string{"", "=UTC"}, true},
		&Upload{1, Columns{{Name: "a", Type: "INTEGER"}}, -1, true, true, 3, []byte{1}, true},
		&Query{SQL: strings.Repeat("SELECT ", 200), To: ToInput, Input: 3, Last: true, Fragment: true, Args: []driver.NamedValue{
			{Name: "a", Ordinal: 1, Value: []any{int64(-1), nil, "x", [1]any{1.5}, map[string]any{"f": true}, m, duckdb.UUID{1}, duckdb.Interval{Days: -1}}},
			{Ordinal: 2, Value: duckdb.Typed(time.Unix(-5, 6).In(time.FixedZone("", -60)), duckdb.TYPE_DATE)},
		}},
		&Changes{{"t", 1}}, &End{1, 2, 3, 4, Lineage{5, 6, []string{"t"}, true}, true, true}, &EndTx{Tx{ID: 1, Begin: true}, true, 2}, &Error{CodeSQL, duckdb.ErrorTypeBinder, "no"},
	}
}

func blank(m Message) Message { return reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message) }

func TestMessagesRoundTripAndCutFramesAreErrors(t *testing.T) {
	for _, m := range messages() {
		for _, zip := range []bool{false, true} {
			data, err := Append(nil, KindQuery, 300, m, zip)
			require.NoError(t, err)
			if _, long := m.(*Query); long && zip {
				require.Less(t, len(data), 300)
			}
			f, err := NewReader(bytes.NewReader(data)).Next()
			require.NoError(t, err)
			require.Equal(t, []int{int(KindQuery), 300, len(data)}, []int{int(f.Kind), f.Step, f.Size})
			got := blank(m)
			require.NoError(t, f.Decode(got))
			require.Equal(t, m, got)
			for cut := 1; cut < len(data); cut++ {
				_, err := NewReader(bytes.NewReader(data[:cut])).Next()
				require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			}
			for cut := range f.Payload {
				require.Error(t, Frame{Payload: f.Payload[:cut]}.Decode(blank(m)))
			}
		}
	}
}

func TestLimits(t *testing.T) {
	_, err := NewReader(bytes.NewReader([]byte{byte(KindQuery), 0, 0, 0xff, 0xff, 0xff, 0xff})).Next()
	require.ErrorContains(t, err, "over the limit")

	bomb, err := Append(nil, KindHello, 0, &Hello{Secret: strings.Repeat("x", 1<<20)}, true)
	require.NoError(t, err)
	r := NewReader(bytes.NewReader(bomb))
	r.Limit = 1024
	_, err = r.Next()
	require.ErrorIs(t, err, ErrMalformed)

	cycle := []any{nil}
	cycle[0] = cycle
	_, err = Append(nil, KindQuery, 0, &Query{Args: []driver.NamedValue{{Value: cycle}}}, false)
	require.ErrorContains(t, err, "nest")
}

// decodeAll reads data as every kind of message. What decodes must encode again.
func decodeAll(t *testing.T, data []byte) {
	r := NewReader(bytes.NewReader(data))
	defer r.Release()
	for {
		f, err := r.Next()
		if err != nil {
			return
		}
		for _, m := range messages() {
			_, hasArguments := m.(*Query)
			if m = blank(m); f.Decode(m) == nil && !hasArguments {
				_, err := Append(nil, f.Kind, f.Step, m, false)
				require.NoError(t, err)
			}
		}
	}
}

func TestDamagedFramesDoNotPanic(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, m := range messages() {
		frame, err := Append(nil, KindQuery, 0, m, true)
		require.NoError(t, err)
		for range 1000 {
			data := slices.Clone(frame)
			data[random.IntN(len(data))] = byte(random.Uint32())
			decodeAll(t, data)
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, m := range messages() {
		frame, err := Append(nil, KindQuery, 0, m, false)
		require.NoError(f, err)
		f.Add(frame)
	}
	f.Fuzz(decodeAll)
}

func FuzzToken(f *testing.F) {
	for _, text := range []string{"", ".", "abcd", "abcd." + strings.Repeat("A", 43), "abcd.short", "a b", "\ufeffabcd\r\n"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseToken(text); err == nil {
			require.Equal(t, Trim(text), token.Text())
		} else {
			require.Equal(t, errBadToken, err)
		}
	})
}
