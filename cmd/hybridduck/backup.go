package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hybridduck/hybridduck/internal/textfile"
	"github.com/hybridduck/hybridduck/remote"
)

func backup(ctx context.Context, args []string, _, stderr io.Writer) error {
	flags := newFlags("backup [flags] DATABASE FILE", stderr)
	state := stateFlag(flags)
	urlFile := flags.String("url-file", "", "the `file` that holds the site's URL (default: url in the state folder)")
	url := flags.String("remote", "", "the site's `URL`, in place of a file; without TOKEN@, the token is $HYBRIDDUCK_TOKEN")
	operands, err := parseFlags(flags, args, 2, 2)
	if err != nil {
		return err
	}
	database, path := operands[0], operands[1]
	if _, err := os.Lstat(path); err == nil { // It could be the live database.
		return fmt.Errorf("%s exists already", path)
	}
	if *url == "" {
		if *url, err = textfile.Line(cmp.Or(*urlFile, filepath.Join(*state, "url"))); err != nil {
			return err
		}
	}
	config, err := remote.ParseURL(*url)
	if err != nil {
		return err
	}
	config.Token = cmp.Or(config.Token, os.Getenv("HYBRIDDUCK_TOKEN"))
	client := remote.NewClient(config)
	defer client.Close()
	return writePrivate(path, func(w io.Writer) error { return client.Backup(ctx, database, w) })
}
