package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/charmbracelet/x/term"

	"github.com/hybridduck/hybridduck/internal/console"
	"github.com/hybridduck/hybridduck/internal/textfile"
)

const maxScriptBytes = 256 << 20

func query(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	flags := newFlags("query [flags] [SQL]", stderr)
	target := targetFlags(flags)
	file := flags.String("file", "", "the `file` that holds the SQL (default: the argument, or else standard input)")
	flags.StringVar(file, "f", "", "short for --file")
	format := flags.String("format", "table", "table, csv, json or jsonl")
	stats := flags.Bool("stats", false, "report each statement's rows, time and traffic on standard error")
	operands, err := parseFlags(flags, args, 0, 1)
	if err != nil {
		return err
	}
	bar := newProgressBar(stderr)
	out, err := console.NewOutput(*format, bar.makeWayFor(stdout), isTerminal(stdout))
	if err != nil {
		return usageError{err}
	}
	config, err := target.config()
	if err != nil {
		return usageError{err}
	}
	script, err := readScript(operands, *file)
	if err != nil {
		return usageError{err}
	}
	signal.Ignore(syscall.SIGPIPE) // A closed pipe is then an error, and the site is told to stop.
	session, err := console.Open(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close()) }()

	statements := console.Statements(script)
	for _, statement := range statements {
		began, hide := time.Now(), bar.show(session.Meter)
		outcome, err := session.Run(ctx, statement.SQL, out)
		hide()
		switch {
		case err != nil && len(statements) > 1:
			return fmt.Errorf("the statement on line %d: %w", statement.Line, err)
		case err != nil:
			return err
		case !outcome.Exact:
			fmt.Fprintln(stderr, "This preview is inexact: its values or their order come from a sample.")
		}
		if *stats || outcome.Changed && isTerminal(stderr) {
			fmt.Fprintln(stderr, outcome.Summary(time.Since(began)))
		}
	}
	if session.InTransaction() {
		return errors.New("the script left a transaction open, so it was rolled back")
	}
	return nil
}

func readScript(operands []string, file string) (script string, err error) {
	switch {
	case len(operands) > 0 && file != "":
		return "", errors.New("give the SQL as an argument or with --file, not both")
	case len(operands) > 0 && strings.HasPrefix(operands[0], "quic://"):
		return "", errors.New("a site's URL belongs after --remote")
	case len(operands) > 0 && operands[0] != "-":
		script, err = textfile.Read(strings.NewReader(operands[0]), maxScriptBytes)
	case file != "" && file != "-":
		script, err = textfile.ReadFile(file, maxScriptBytes)
	case file == "" && len(operands) == 0 && isTerminal(os.Stdin):
		return "", errors.New("give SQL as an argument, with --file or on standard input, or use hybridduck shell")
	default:
		script, err = textfile.Read(os.Stdin, maxScriptBytes)
	}
	if err == nil && (!utf8.ValidString(script) || strings.ContainsRune(script, 0)) {
		return "", errors.New("the SQL must be UTF-8, or UTF-16 with a byte-order mark, and hold no NUL")
	}
	return script, err
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(f.Fd())
}
