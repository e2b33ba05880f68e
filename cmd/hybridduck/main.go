// Command hybridduck serves DuckDB databases to hybridduck clients, and manages such a server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// A command runs with the arguments after its name, until it is done or ctx ends.
type command struct {
	name, summary string
	run           func(ctx context.Context, args []string, stdout, stderr io.Writer) error
}

var commands = []command{
	{"demo", "show one query under each placement, with no set-up", demo},
	{"serve", "serve DuckDB databases", serve},
	{"token", "create, list and revoke a server's tokens", token},
	{"backup", "copy a live database to a file", backup},
	{"bench", "time TPC-H and TPC-DS over an emulated link", benchmark},
}

// errUsage ends a command that has already explained its usage.
var errUsage = errors.New("usage")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	for _, c := range commands {
		if len(args) == 0 || args[0] != c.name {
			continue
		}
		switch err := c.run(ctx, args[1:], stdout, stderr); {
		case err == nil, errors.Is(err, flag.ErrHelp):
			return 0
		case errors.Is(err, errUsage):
			return 2
		default:
			fmt.Fprintf(stderr, "hybridduck %s: %v\n", c.name, err)
			return 1
		}
	}
	fmt.Fprint(stderr, "Usage: hybridduck COMMAND [-h]\n\n")
	for _, c := range commands {
		fmt.Fprintf(stderr, "  %-8s %s\n", c.name, c.summary)
	}
	if len(args) == 1 && (args[0] == "help" || args[0] == "-h" || args[0] == "--help") {
		return 0
	}
	return 2
}

// newFlags returns the flags of a command with the given usage line.
func newFlags(usage string, stderr io.Writer) *flag.FlagSet {
	flags := flag.NewFlagSet("hybridduck", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintf(stderr, "Usage: hybridduck %s\n\n", usage)
		flags.PrintDefaults()
	}
	return flags
}

// parseFlags accepts flags before and after the operands, of which there must be least to most.
func parseFlags(flags *flag.FlagSet, args []string, least, most int) (operands []string, err error) {
	for {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, err
		} else if err != nil {
			return nil, errUsage
		}
		if flags.NArg() == 0 {
			break
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
	if len(operands) < least || len(operands) > most {
		flags.Usage()
		return nil, errUsage
	}
	return operands, nil
}
