package hybridduck

import "github.com/hybridduck/hybridduck/internal/sqltext"

// QueryAt returns what an editor should preview when its cursor is at the given byte offset of script:
// the innermost common table expression or subquery there, with the definitions that it can see, or else
// the statement there. Run the result with PREVIEW before it. A subquery that reads its outer query's
// columns is returned too, and fails to bind.
func QueryAt(script string, cursor int) (string, error) { return sqltext.QueryAt(script, cursor) }
