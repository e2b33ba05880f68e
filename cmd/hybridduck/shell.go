package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/hybridduck/hybridduck/internal/console"
	editor "github.com/hybridduck/hybridduck/internal/shell"
	"github.com/hybridduck/hybridduck/internal/textfile"
)

func shell(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	var options editor.Options
	if dir, err := os.UserConfigDir(); err == nil {
		options.History = filepath.Join(dir, "hybridduck", "history")
	}
	flags := newFlags("shell [flags]", stderr)
	target := targetFlags(flags)
	file := flags.String("file", "", "a `file` of SQL to start the editor with; it is never written")
	flags.StringVar(file, "f", "", "short for --file")
	flags.StringVar(&options.History, "history", options.History, "the `file` that keeps the statements that were run; empty for none")
	if _, err := parseFlags(flags, args, 0, 0); err != nil {
		return err
	}
	config, err := target.config()
	if err == nil && *file != "" {
		options.Text, err = textfile.ReadFile(*file, editor.MaxBytes)
	}
	if err != nil {
		return usageError{err}
	} else if !isTerminal(os.Stdin) || !isTerminal(stdout) {
		return usageError{errors.New("the shell needs a terminal; hybridduck query reads SQL from a pipe")}
	}
	session, err := console.Open(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close()) }()
	return editor.Run(ctx, session, options)
}
