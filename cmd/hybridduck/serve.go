package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck/internal/textfile"
	"github.com/hybridduck/hybridduck/remote/server"
	"github.com/hybridduck/hybridduck/remote/server/trino"
)

// stateFlag defines --state, whose default is in the user's configuration folder.
func stateFlag(flags *flag.FlagSet) *string {
	dir, err := os.UserConfigDir()
	if err != nil {
		dir = "."
	}
	return flags.String("state", filepath.Join(dir, "hybridduck"), "the `folder` of the server's key and tokens")
}

// collect gathers the values of a flag that may be repeated.
func collect(into *[]string) func(string) error {
	return func(value string) error {
		*into = append(*into, value)
		return nil
	}
}

func serve(ctx context.Context, args []string, _, stderr io.Writer) error {
	var config server.Config
	var level slog.Level
	flags := newFlags("serve [flags] NAME=PATH...", stderr)
	state := stateFlag(flags)
	flags.StringVar(&config.Listen, "listen", server.DefaultListen, "the `address` to serve on, over UDP and TCP; port 0 picks one")
	urlFile := flags.String("url-file", "", "the `file` that gets the URL with a read-write token (default: url in the state folder)")
	certFile := flags.String("cert", "", "a PEM certificate chain `file` to present in place of the server's own key")
	keyFile := flags.String("key", "", "the PEM key `file` for --cert")
	httpAddr := flags.String("http", "", "an `address` for /healthz and /metrics")
	flags.Func("allow-dir", "a `folder` whose files views and site_query may read; repeat it for more", collect(&config.AllowDirs))
	grace := flags.Duration("shutdown-time", 10*time.Second, "how long open work may go on after SIGTERM")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "debug, info, warn or error")
	flags.IntVar(&config.Limits.Connections, "max-connections", 0, "the most clients (default 1024)")
	flags.IntVar(&config.Limits.Statements, "max-statements", 0, "the most open statements and transactions (default 1024)")
	flags.Int64Var(&config.Limits.UploadBytes, "max-upload", 0, "the most `bytes` that the inputs of all open statements hold (default 8 GiB)")
	flags.DurationVar(&config.Limits.StatementTime, "statement-time", 0, "the longest statement (default 12h)")
	flags.DurationVar(&config.Limits.IdleTime, "idle-time", 0, "the longest pause in a transaction (default 10m)")
	flags.StringVar(&config.Limits.Memory, "memory", "", "DuckDB's memory_limit, such as 8GB")
	operands, err := parseFlags(flags, args, 1, math.MaxInt)
	if err != nil {
		return err
	}
	for _, operand := range operands {
		name, path, ok := strings.Cut(operand, "=")
		if !ok {
			return fmt.Errorf("%q is not NAME=PATH", operand)
		}
		database := server.Database{Name: name, Path: path}
		if strings.HasPrefix(path, trino.Scheme) {
			engine, err := trino.Open(path)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			defer engine.Close()
			database = server.Database{Name: name, Engine: engine}
			config.PrivateFiles = append(config.PrivateFiles, engine.SecretFiles()...)
		}
		config.Databases = append(config.Databases, database)
	}
	if *certFile != "" || *keyFile != "" {
		certificate, err := loadCertificate(*certFile, *keyFile)
		if err != nil {
			return fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificate, config.PrivateFiles = &certificate, append(config.PrivateFiles, *keyFile)
	}
	if *urlFile == "" {
		*urlFile = filepath.Join(*state, "url")
	}
	config.PrivateFiles = append(config.PrivateFiles, *urlFile)
	config.StateDir, config.Logger = *state, slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: level}))
	s, err := server.Start(config)
	if err != nil {
		return err
	}
	err = supervise(ctx, s, config.Logger, *urlFile, *httpAddr, *grace)
	return errors.Join(err, s.Close())
}

// loadCertificate reads PEM files in whatever encoding an editor has left them.
func loadCertificate(certFile, keyFile string) (tls.Certificate, error) {
	var texts [2]string
	for i, path := range []string{certFile, keyFile} {
		f, err := os.Open(path)
		if err != nil {
			return tls.Certificate{}, err
		}
		texts[i], err = textfile.Read(f, 1<<20)
		if err := errors.Join(err, f.Close()); err != nil {
			return tls.Certificate{}, err
		}
	}
	return tls.X509KeyPair([]byte(texts[0]), []byte(texts[1]))
}

// supervise announces the server and returns when it has shut down or failed.
func supervise(ctx context.Context, s *server.Server, log *slog.Logger, urlFile, httpAddr string, grace time.Duration) error {
	webFailed := make(chan error, 1)
	if httpAddr != "" {
		listener, err := net.Listen("tcp", httpAddr)
		if err != nil {
			return err
		}
		web := &http.Server{Handler: s.Handler(), ReadTimeout: 10 * time.Second}
		defer web.Close()
		go func() { webFailed <- web.Serve(listener) }()
		log.Info("serving health and metrics", "addr", listener.Addr().String())
	}
	err := writePrivate(urlFile, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, s.URL())
		return err
	})
	if err != nil {
		return err
	}
	log.Info("wrote the URL for clients", "file", urlFile)
	select {
	case err := <-s.Failed():
		return err
	case err := <-webFailed:
		return err
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
		return s.Shutdown(ctx)
	}
}

// writePrivate replaces path with a file of mode 0600, which appears whole or not at all.
// A device or a pipe, such as /dev/stdout, is written in place.
func writePrivate(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || strings.HasPrefix(path, "/dev/std")) {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(f), f.Close())
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
