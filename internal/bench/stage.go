package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/remote/server"
)

// Setup says what data to use and where to put it.
type Setup struct {
	Workload Workload
	Scale    float64
	Layout   string // the tables on the site: facts, dimensions, all or random:SEED
	Link     link.Profile
	Dir      string // holds the generated data between runs
}

// A Stage is a running site behind a link, the client's file, and a plain DuckDB that holds every table.
type Stage struct {
	Setup
	Queries []string
	Remote  []string // the tables on the site

	tables    []string
	localPath string
	whole     *sql.DB
	server    *server.Server
	link      *link.Link
}

// Start generates the data if need be, and starts the site.
func Start(ctx context.Context, setup Setup) (s *Stage, err error) {
	s = &Stage{Setup: setup}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if _, err := remoteTables(nil, setup.Layout); err != nil {
		return s, err
	}
	dir := filepath.Join(setup.Dir, fmt.Sprint(setup.Workload.Name, "-", setup.Scale))
	whole, err := database(ctx, dir, "whole", strings.Replace(setup.Workload.generate, "%g", fmt.Sprint(setup.Scale), 1))
	if err != nil {
		return s, err
	}
	attach := "ATTACH " + duck.QuoteString(whole) + " AS whole (READ_ONLY);"
	if s.whole, err = sql.Open("duckdb", ""); err != nil {
		return s, err
	}
	s.whole.SetMaxOpenConns(1)
	if _, err := s.whole.ExecContext(ctx, attach+"USE whole; ATTACH ':memory:' AS laptop; ATTACH ':memory:' AS cloud"); err != nil {
		return s, err
	}
	if s.tables, err = column(ctx, s.whole, "SELECT table_name FROM duckdb_tables() ORDER BY 1"); err != nil {
		return s, err
	}
	if s.Queries, err = column(ctx, s.whole, "SELECT query FROM "+setup.Workload.queries+"() ORDER BY query_nr"); err != nil {
		return s, err
	}
	if s.Remote, err = remoteTables(s.tables, setup.Layout); err != nil {
		return s, err
	}

	paths := map[string]string{}
	for _, side := range []string{"laptop", "cloud"} {
		script := attach
		for _, t := range s.tables {
			if slices.Contains(s.Remote, t) == (side == "cloud") {
				script += fmt.Sprintf("CREATE TABLE %s AS FROM whole.%[1]s;", t)
				// With these views the plain DuckDB can estimate a fragment.
				if _, err := s.whole.ExecContext(ctx, fmt.Sprintf("CREATE VIEW %s.%s AS FROM whole.%[2]s", side, t)); err != nil {
					return s, err
				}
			}
		}
		if paths[side], err = database(ctx, filepath.Join(dir, strings.ReplaceAll(setup.Layout, ":", "-")), side, script); err != nil {
			return s, err
		}
	}
	s.localPath = paths["laptop"]
	if s.server, err = server.Start(server.Config{Listen: "127.0.0.1:0", Databases: []server.Database{{Name: "cloud", Path: paths["cloud"]}}}); err != nil {
		return s, err
	}
	s.link, err = link.Start(s.server.Addr(), setup.Link)
	return s, err
}

// Close stops the site.
func (s *Stage) Close() (err error) {
	if s.link != nil {
		err = s.link.Close()
	}
	if s.server != nil {
		err = errors.Join(err, s.server.Close())
	}
	if s.whole != nil {
		err = errors.Join(err, s.whole.Close())
	}
	return err
}

// Connect returns a new client with no cache that has read every table once, so that buffers are warm and statistics fetched.
func (s *Stage) Connect(ctx context.Context) (*sql.DB, error) {
	db, err := s.open(-1, nil)
	if err != nil {
		return nil, err
	}
	for _, t := range s.tables {
		if _, err := fetch(ctx, db, "SELECT min(hash(COLUMNS(*))) FROM "+t); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	s.settle(ctx)
	return db, nil
}

func (s *Stage) open(cacheSize int64, tracer hybridduck.Tracer) (*sql.DB, error) {
	connector, err := hybridduck.NewConnector(hybridduck.Config{
		Path: s.localPath, CacheSize: cacheSize, Tracer: tracer, Remotes: []hybridduck.Remote{{Addr: s.link.Addr(), Token: s.server.Token()}},
		Init: func(ctx context.Context, c driver.ExecerContext) error {
			_, err := c.ExecContext(ctx, "SET search_path = 'laptop.main,cloud.main'", nil)
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// settle waits until background transfers have ended.
func (s *Stage) settle(ctx context.Context) {
	for quiet := int64(-1); quiet != s.bytes() && ctx.Err() == nil; time.Sleep(500*time.Millisecond + 2*s.Link.RTT) {
		quiet = s.bytes()
	}
}

func (s *Stage) bytes() int64 {
	up, down := s.link.Bytes()
	return up + down
}

// A Run is one timed statement.
type Run struct {
	Rows  [][]any
	Time  time.Duration
	Bytes int64 // on the link, both ways
}

// Time runs a query on db and reads all its rows.
func (s *Stage) Time(ctx context.Context, db *sql.DB, query string) (Run, error) {
	before, start := s.bytes(), time.Now()
	rows, err := fetch(ctx, db, query)
	return Run{rows, time.Since(start), s.bytes() - before}, err
}
