package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"strings"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/textfile"
	"github.com/hybridduck/hybridduck/remote"
)

// A target holds the flags that say what query and shell connect to.
type target struct {
	dsn, tokenFile string
	urls, urlFiles []string
}

func targetFlags(flags *flag.FlagSet) *target {
	t := &target{}
	// The values are checked later, because the flag package would print a bad one, token and all.
	flags.StringVar(&t.dsn, "db", "", "the local database and options, as a `DSN` (default: in memory)")
	flags.Func("url-file", "a `file` that holds a site's URL; repeat it for more sites", collect(&t.urlFiles))
	flags.Func("remote", "a site's `URL`, quic://[TOKEN@]HOST:PORT; repeat it for more sites", collect(&t.urls))
	flags.StringVar(&t.tokenFile, "token-file", "", "a `file` that holds the token for URLs without one (default: $HYBRIDDUCK_TOKEN)")
	return t
}

func (t *target) config() (hybridduck.Config, error) {
	config, err := hybridduck.ParseDSN(t.dsn)
	if err != nil {
		return config, err
	}
	add := func(source, url string) error {
		site, err := remote.ParseURL(url)
		if err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		config.Remotes = append(config.Remotes, hybridduck.Remote{Addr: site.Addr, Token: site.Token})
		return nil
	}
	for _, url := range t.urls {
		if err := add("--remote", url); err != nil {
			return config, err
		}
	}
	for _, path := range t.urlFiles {
		if strings.Contains(path, "quic://") {
			return config, errors.New("--url-file takes a file; a URL belongs after --remote")
		}
		url, err := textfile.Line(path)
		if err == nil {
			err = add(path, url)
		}
		if err != nil {
			return config, err
		}
	}
	if t.tokenFile == "" {
		return config, nil
	}
	token, err := textfile.Line(t.tokenFile)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err // The path may be the token itself, given by mistake.
	}
	if err != nil {
		return config, fmt.Errorf("--token-file: %w", err)
	}
	for i, site := range config.Remotes {
		if site.Token == "" {
			config.Remotes[i].Token = token
		}
	}
	return config, nil
}
