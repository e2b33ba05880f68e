package conn

import "errors"

// errCareful asks for a new run with careful set.
var errCareful = errors.New("hybridduck: the plan must be made again")

// poolPlanner is the planner's state for a pool.
type poolPlanner struct{}

func (*poolPlanner) close() {}

// runPlanner is the planner's state for a statement.
type runPlanner struct{}

// planRead plans and runs a query.
func (r *run) planRead(*read) (result, error) { return result{}, declined("there is no planner") }

// planDeliver plans and runs a query whose rows become input n on a site, or on the client if to is nil.
func (r *run) planDeliver(*read, *site, int) error { return declined("there is no planner") }

// noteTables hears of the remote tables that a statement reads.
func (r *run) noteTables([]*remoteTable) {}
