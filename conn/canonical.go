package conn

import (
	"context"
	"errors"

	"github.com/hybridduck/hybridduck/internal/canonical"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/sqltext"
)

// A read is a query as DuckDB's binder leaves it: names qualified, views, macros and parameters expanded.
type read struct {
	SQL     string
	Columns []string
	Tables  []*remoteTable
}

// canonical binds a query without optimising it. Whatever goes wrong, the query is declined and the user's
// transaction is unharmed: if the fault is the query's, the plain scan reports it.
func (r *run) canonical(b sqltext.Bound) (*read, error) {
	if b.Mentions("pivot", "pivot_wider") {
		if count, _ := r.local().Split(b.SQL); count > 1 {
			return nil, declined("the columns of a PIVOT depend on its data")
		}
	}
	r.bound = nil
	q := &read{}
	err := r.unoptimized(func(c *duck.Conn) (err error) {
		q.SQL, q.Columns, err = canonical.Bind(r.ctx, c, b)
		return err
	})
	q.Tables = r.bound
	if _, refused := errors.AsType[declinedError](err); err == nil || refused || isStale(err) || r.ctx.Err() != nil {
		return q, err
	}
	return nil, declined(firstLine(err))
}

// unoptimized lends f a connection that binds names as the user's does, with the optimizer off.
func (r *run) unoptimized(f func(*duck.Conn) error) error {
	if r.inTransaction() || r.ownTx {
		return r.impersonate(f)
	}
	if !r.settings.optimizer {
		return f(r.local())
	}
	if err := setOptimizer(r.ctx, r.local(), false); err != nil {
		return err
	}
	return errors.Join(f(r.local()), setOptimizer(r.ctx, r.local(), true))
}

// impersonate lends f a side connection with the user's search path, variables and (empty) temporary tables.
func (r *run) impersonate(f func(*duck.Conn) error) error {
	if tx := r.conn.tx; tx != nil && (tx.changedCatalog || len(tx.mirrored) > 0) {
		return declined("the transaction has changed a catalog")
	}
	if r.conn.state.tempMacros {
		return declined("a transaction is open on a connection with temporary macros")
	}
	names, err := r.localNames()
	if err != nil {
		return err
	}
	var setUp, cleanUp []string
	if r.settings.rawPath != "" {
		setUp, cleanUp = append(setUp, "SET search_path = "+duck.QuoteString(r.settings.rawPath)), append(cleanUp, "RESET search_path")
	}
	var values []*duck.Relation
	for name := range r.conn.state.variables {
		value := duck.NewRelation(duck.Options{})
		if _, err := r.local().Run(r.ctx, "SELECT getvariable("+duck.QuoteString(name)+")", nil, value); err != nil {
			return err
		}
		setUp = append(setUp, "SET VARIABLE "+duck.QuoteName(name)+" = (FROM "+inputCall(len(values))+")")
		cleanUp, values = append(cleanUp, "RESET VARIABLE "+duck.QuoteName(name)), append(values, value)
	}
	if len(names.temporary) > 0 {
		setUp, cleanUp = append(append(setUp, "BEGIN"), names.temporary...), append([]string{"ROLLBACK"}, cleanUp...)
	}
	return r.side(false, func(c *duck.Conn) error {
		defer func() {
			for _, statement := range cleanUp {
				_, _ = c.Run(context.WithoutCancel(r.ctx), statement, nil, nil) // It fails only if there is nothing to undo.
			}
		}()
		for n, value := range values {
			c.SetInput(n, value)
		}
		for _, statement := range setUp {
			if _, err := c.Run(r.ctx, statement, nil, nil); err != nil {
				return err
			}
		}
		r.bound = nil // Making a temporary view binds its tables.
		return f(c)
	})
}
