package conn

import (
	"database/sql/driver"

	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// preview runs PREVIEW <text>.
func (r *run) preview(text string, args []driver.NamedValue) (result, error) {
	return r.dispatch(request{Statement: sqltext.Parse(text), args: args, wantRows: true})
}
