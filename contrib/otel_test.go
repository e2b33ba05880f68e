package contrib_test

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/contrib/otelduck"
	"github.com/hybridduck/hybridduck/internal/sitetest"
)

// traceQueries returns a function that runs a query under a span of its own, and gives the spans by name.
func traceQueries(t *testing.T, recordSQL bool) func(query string, args ...any) map[string][]sdk.ReadOnlySpan {
	recorder := tracetest.NewSpanRecorder()
	provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder))
	config, err := hybridduck.ParseDSN("?placement=remote&remote=" + sitetest.Start(t).URL())
	require.NoError(t, err)
	config.Tracer = otelduck.Tracer{Provider: provider, RecordSQL: recordSQL}
	connector, err := hybridduck.NewConnector(config)
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	_, err = db.Exec(`CREATE TABLE cloud.orders AS SELECT range AS id, 'secret' AS note FROM range(1000); CREATE TABLE vip AS FROM range(3) t(id)`)
	require.NoError(t, err)

	return func(query string, args ...any) map[string][]sdk.ReadOnlySpan {
		recorder.Reset()
		ctx, request := provider.Tracer("test").Start(t.Context(), "request")
		var value any
		_ = db.QueryRowContext(ctx, query, args...).Scan(&value) // The spans tell.
		request.End()
		require.Len(t, recorder.Ended(), len(recorder.Started()))
		spans := map[string][]sdk.ReadOnlySpan{}
		for _, span := range recorder.Ended() {
			spans[span.Name()] = append(spans[span.Name()], span)
		}
		return spans
	}
}

func attributeOf(span sdk.ReadOnlySpan, key attribute.Key) attribute.Value {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return value
}

func TestSpansOfAMixedJoin(t *testing.T) {
	run := traceQueries(t, true)
	const join = `SELECT count(*) FROM vip JOIN cloud.orders USING (id)`
	spans := run(join)
	require.Len(t, spans["hybridduck.statement"], 1)
	statement := spans["hybridduck.statement"][0]
	require.Equal(t, spans["request"][0].SpanContext(), statement.Parent())
	require.Equal(t, join, attributeOf(statement, "db.query.text").AsString())
	require.Equal(t, "planned", attributeOf(statement, "hybridduck.route").AsString())
	require.Positive(t, attributeOf(statement, "hybridduck.bytes_sent").AsInt64())
	for _, part := range []string{"plan", "upload", "fragment"} {
		require.NotEmpty(t, spans["hybridduck."+part], part)
		for _, span := range spans["hybridduck."+part] {
			require.Equal(t, statement.SpanContext(), span.Parent())
			require.Equal(t, codes.Unset, span.Status().Code, span.Status())
		}
	}
	require.EqualValues(t, 3, attributeOf(spans["hybridduck.upload"][0], "hybridduck.rows").AsInt64())
	var sites []string
	for _, span := range spans["hybridduck.fragment"] {
		sites = append(sites, attributeOf(span, "hybridduck.site").AsString())
	}
	require.Equal(t, []string{"local", "cloud"}, sites)
}

func TestSpansOfTheCache(t *testing.T) {
	run := traceQueries(t, false)
	for _, hit := range []bool{false, true} {
		lookups := run(`SELECT sum(id) FROM cloud.orders`)["hybridduck.cache"]
		require.Len(t, lookups, 1)
		require.Equal(t, hit, attributeOf(lookups[0], "hybridduck.cache_hit").AsBool())
	}
}

func TestSpansHoldNoDataByDefault(t *testing.T) {
	spans := traceQueries(t, false)(`SELECT max(note::INTEGER) FROM vip JOIN cloud.orders USING (id) WHERE note <> ?`, "secret argument")
	for _, span := range spans["hybridduck.statement"] {
		require.Equal(t, codes.Error, span.Status().Code)
	}
	statements := spans["hybridduck.statement"]
	require.Equal(t, "Conversion Error", statements[len(statements)-1].Status().Description)
	for _, named := range spans {
		for _, span := range named {
			require.NotContains(t, fmt.Sprint(span.Attributes(), span.Status(), span.Events()), "secret")
		}
	}
}
