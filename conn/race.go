package conn

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote"
)

// A site refuses a request that names an old version of its catalog, whatever has changed. While other clients
// keep running DDL, a statement could lose that race for ever. So after a few attempts it takes its snapshot
// first, and checks only what it depends on.
const checkedAttempts = 3

func (r *run) racing() bool { return r.history.count > checkedAttempts && len(r.history.asked) > 0 }

// outrunDDL starts the user's transaction on the sites that keep changing. Their catalogs then stand still for it.
func (r *run) outrunDDL() error {
	if !r.racing() || !r.inTransaction() {
		return nil
	}
	if err := r.pin(r.history.asked...); err != nil || len(r.statements) == 0 {
		return err
	}
	for s := range r.statements {
		if err := r.follow(context.WithoutCancel(r.ctx), s); err != nil {
			return err
		}
	}
	return errAgain
}

// verify checks, in the statement's own snapshot, that the tables have the columns that it was bound to.
func (r *run) verify(tables []*remoteTable) error {
	if !r.racing() || r.inTransaction() || r.dry {
		return nil
	}
	answers := make([]*duck.Relation, len(tables))
	for i, t := range tables {
		answers[i] = duck.NewRelation(duck.Options{})
		if _, err := r.query(t.site, remote.Query{SQL: "DESCRIBE FROM " + t.SQL()}, answers[i]); err != nil {
			return err
		}
	}
	for i, t := range tables {
		rows, err := answers[i].Values(r.ctx)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(rows, t.Columns, func(row []driver.Value, c remote.Column) bool { return row[0] == c.Name && row[1] == c.Type }) {
			if _, err := t.site.client.Refresh(r.ctx); err != nil {
				return err
			}
			return errAgain
		}
	}
	return nil
}
