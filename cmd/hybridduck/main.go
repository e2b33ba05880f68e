// Command hybridduck serves DuckDB databases, manages such a server, and runs SQL across local and remote data.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/console"
)

// A command runs with the arguments after its name, until it is done or ctx ends.
type command struct {
	name, summary string
	run           func(ctx context.Context, args []string, stdout, stderr io.Writer) error
}

var commands = []command{
	{"demo", "show one query under each placement, with no set-up", demo},
	{"serve", "serve DuckDB databases", serve},
	{"query", "run SQL and print its results", query},
	{"shell", "edit SQL, with a preview at each keystroke", shell},
	{"token", "create, list and revoke a server's tokens", token},
	{"backup", "copy a live database to a file", backup},
	{"bench", "time TPC-H and TPC-DS over an emulated link", benchmark},
}

// errUsage ends a command that has already explained its usage.
var errUsage = errors.New("usage")

// A usageError is a fault in the command line, or in a file that it names.
type usageError struct{ error }

// exitStatus lets a script tell the kinds of failure apart.
func exitStatus(ctx context.Context, err error) int {
	switch {
	case errors.As(err, &usageError{}):
		return 2
	case errors.Is(err, hybridduck.ErrOutcomeUnknown):
		return 5
	case ctx.Err() != nil:
		return 130
	case errors.Is(err, hybridduck.ErrUnauthorized):
		return 4
	case errors.Is(err, hybridduck.ErrUnavailable):
		return 3
	}
	return 1
}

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
		case errors.Is(err, syscall.EPIPE) && c.name == "query":
			return 141
		default:
			// A message can quote values from a database.
			fmt.Fprintf(stderr, "hybridduck %s: %s\n", c.name, strings.Join(console.Lines(strings.TrimPrefix(err.Error(), "hybridduck: ")), "\n"))
			return exitStatus(ctx, err)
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
