package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/hybridduck/hybridduck/remote/server"
)

func token(_ context.Context, args []string, stdout, stderr io.Writer) error {
	flags := newFlags("token [flags] create NAME | list | revoke NAME", stderr)
	dir := stateFlag(flags)
	var grant server.Grant
	flags.BoolVar(&grant.ReadOnly, "read-only", false, "create: the token cannot write")
	flags.Func("database", "create: the token sees only the database of this `name`; repeat it for more (default: all)", collect(&grant.Databases))
	life := flags.Duration("expires", 0, "create: how long the token works (default: for ever)")
	noPin := flags.Bool("no-pin", false, "create: for a server that runs with --cert")
	operands, err := parseFlags(flags, args, 1, 2)
	if err != nil {
		return err
	}
	verb, name := operands[0], operands[len(operands)-1]
	if named := verb == "create" || verb == "revoke"; named != (len(operands) == 2) || !named && verb != "list" {
		flags.Usage()
		return errUsage
	}
	if _, err := os.Stat(*dir); err != nil {
		return fmt.Errorf("no server has been started with this --state: %w", err)
	}
	state, err := server.OpenState(*dir)
	if err != nil {
		return err
	}
	switch verb {
	case "list":
		return listTokens(state, stdout)
	case "revoke":
		return state.RevokeToken(name)
	}
	if grant.Name = name; *life < 0 {
		return errors.New("--expires cannot be negative")
	} else if *life > 0 {
		grant.Expires = time.Now().Add(*life).UTC()
	}
	created, err := state.CreateToken(grant)
	if err != nil {
		return err
	}
	if *noPin {
		created.Pin = ""
	}
	_, err = fmt.Fprintln(stdout, created.Text())
	return err
}

func listTokens(state *server.State, stdout io.Writer) error {
	grants, err := state.Grants()
	table := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tACCESS\tEXPIRES\tDATABASES")
	for _, g := range grants {
		access, expires, databases := "read-write", "never", "*"
		if g.ReadOnly {
			access = "read-only"
		}
		if !g.Expires.IsZero() {
			expires = g.Expires.Format(time.RFC3339)
		}
		if g.Databases != nil {
			databases = strings.Join(g.Databases, ",")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", g.Name, access, expires, databases)
	}
	return errors.Join(err, table.Flush())
}
