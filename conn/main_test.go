package conn_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/hybridduck/hybridduck/internal/oracle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var allPlacements = oracle.Placements

// crates is a pair with the table crate on its first site and the table pick on the client.
func crates(t *testing.T, options string, databases ...string) *oracle.Pair {
	t.Helper()
	p := oracle.New(t, options, databases...)
	p.Script(`
		CREATE TABLE cloud.crate(id INT PRIMARY KEY, tag VARCHAR DEFAULT 'new', qty INT CHECK (qty >= 0), seen TIMESTAMPTZ);
		INSERT INTO cloud.crate VALUES (1, 'ash', 7, '2026-03-01 23:30:00+00'), (2, 'ASH', NULL, '2026-03-02 01:00:00+00'), (3, 'Birch', 2, NULL);
		CREATE TABLE pick(id INT, tag VARCHAR);
		INSERT INTO pick VALUES (1, 'ASH'), (NULL, 'birch'), (9, 'elm'), (3, 'ash');
	`)
	return p
}
