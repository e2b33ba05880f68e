package remote_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/internal/oracle"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/remote/protocol"
	"github.com/hybridduck/hybridduck/remote/transport"
)

// serveCatalog is a site that sends a catalog and fails every statement. It returns its URL.
func serveCatalog(t *testing.T, catalog remote.Catalog) string {
	text, err := json.Marshal(catalog)
	require.NoError(t, err)
	frame := func(kind protocol.Kind, m protocol.Message) string {
		out, err := protocol.Append(nil, kind, 0, m, false)
		require.NoError(t, err)
		return string(out)
	}
	listing := frame(protocol.KindCatalog, &protocol.Catalog{Sequence: 1, JSON: text}) + frame(protocol.KindEnd, &protocol.End{})
	replies := map[protocol.Kind]string{
		protocol.KindHello: frame(protocol.KindWelcome, &protocol.Welcome{Boot: 1}) + listing, protocol.KindRefresh: listing, protocol.KindPing: listing,
		protocol.KindStatement: frame(protocol.KindError, &protocol.Error{Msg: "no"}),
	}
	certificate := newCertificate(t)
	l, err := transport.Listen("127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}}, [32]byte{}, 8, func(conn transport.Conn) {
		for {
			stream, err := conn.AcceptStream(conn.Context())
			if err != nil {
				return
			}
			if f, err := protocol.NewReader(stream).Next(); err == nil {
				_ = stream.Queue([]byte(replies[f.Kind])) // The client may have gone.
			}
			stream.End()
		}
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return "quic://" + protocol.Token{Secret: strings.Repeat("x", 32), Pin: protocol.Pin(certificate.Leaf)}.Text() + "@" + l.Addr().String()
}

// Each text in a catalog tries to break out of its place and leave a table behind, or to draw from a sequence.
func TestASiteCannotMakeAClientRunSQL(t *testing.T) {
	var texts []string
	for _, closing := range []string{"", `"`, "'", "')", ")", "`"} {
		texts = append(texts, "INTEGER"+closing+"; CREATE TABLE memory.main.planted(i INT); --")
	}
	texts = append(texts, "ENUM(SELECT nextval('memory.main.counter')::VARCHAR)", "DECIMAL(nextval('memory.main.counter'), 0)")
	for _, text := range texts {
		plain := remote.Column{Name: "c", Type: "VARCHAR"}
		site := serveCatalog(t, remote.Catalog{Version: 1, Databases: []remote.Database{{Name: text}, {Name: "cloud", Schemas: []remote.Schema{{Name: text}, {
			Name: "main", Types: []remote.UserType{{Name: "typed", Type: text}, {Name: text, Type: "INTEGER"}},
			Sequences: []string{text}, Indexes: []string{text}, Macros: []remote.Macro{{Name: text}},
			Tables: []remote.Table{
				{Name: text, Columns: []remote.Column{plain}}, {Name: "named", Columns: []remote.Column{plain, {Name: text, Type: "INTEGER"}}},
				{Name: "typed", Columns: []remote.Column{plain, {Name: "x", Type: text}}},
			},
		}}}}})
		c := oracle.Connect(t, oracle.Open(t, "hybridduck", "?remote="+site))
		_, err := c.ExecContext(t.Context(), "CREATE TABLE here AS SELECT 'a' AS c; CREATE SEQUENCE counter")
		require.NoError(t, err)
		require.NoError(t, c.QueryRowContext(t.Context(), "FROM duckdb_databases() SELECT 1 WHERE database_name = ?", text).Scan(new(int)), text)
		for _, table := range []string{"named", "typed"} {
			for _, form := range []string{"FROM cloud.%s", "FROM cloud.%s JOIN here USING (c)", "INSERT INTO cloud.%s(c) FROM here", "UPDATE cloud.%s SET c = here.c FROM here"} {
				_, err := c.ExecContext(t.Context(), fmt.Sprintf(form, table))
				require.Error(t, err)
			}
		}
		var next int
		require.NoError(t, c.QueryRowContext(t.Context(), "SELECT nextval('counter')").Scan(&next))
		require.Equal(t, 1, next, text)
		_, err = c.ExecContext(t.Context(), "CREATE TABLE planted(i INT)")
		require.NoError(t, err, text)

		collated := remote.Table{Name: "t", Columns: []remote.Column{{Name: "c", Type: "VARCHAR", Collation: text}}}
		site = serveCatalog(t, remote.Catalog{Version: 1, Databases: []remote.Database{{Name: "cloud", Schemas: []remote.Schema{{Name: "main", Tables: []remote.Table{collated}}}}}})
		require.ErrorContains(t, oracle.Open(t, "hybridduck", "?remote="+site).Ping(), "Collation with name", text)
	}
}
