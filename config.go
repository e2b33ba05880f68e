package hybridduck

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck/conn"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

// tokenVariable holds the token of the sites whose URL has none.
const tokenVariable = "HYBRIDDUCK_TOKEN"

const maxPreviewRows = 1_000_000

// Config is a parsed DSN, and what a DSN cannot say. Its zero value opens an in-memory database with no sites.
type Config struct {
	// Path is the local database file. Empty means an in-memory database.
	Path string
	// DuckDB holds the options for the local DuckDB.
	DuckDB url.Values
	// Remotes are the sites.
	Remotes []Remote
	// Database is the default database of every connection, as after USE. Empty means the local one.
	Database string
	// ConnectTimeout is how long to try a site. Zero means ten seconds.
	ConnectTimeout time.Duration
	// Placement is the rule that decides where each part of a query runs.
	Placement Placement
	// KeepLocal is share_local=off: no local row or key leaves this machine, except what a statement writes to a site.
	KeepLocal bool
	// CacheSize is the size of the result cache in bytes. Zero means 256 MB, and a negative size means none.
	CacheSize int64
	// MaxStaleness is how old a cached result may be and still be served without asking the site.
	MaxStaleness time.Duration
	// PreviewRows is the fewest rows that a preview returns, when the query has that many. Zero means 100.
	PreviewRows int
	// Tracer, if set, hears of each piece of a statement's work.
	Tracer Tracer
	// Init, if set, runs on each new connection before it is used.
	Init func(context.Context, driver.ExecerContext) error
}

// Remote says how to reach a site.
type Remote struct {
	// Addr is HOST:PORT.
	Addr string
	// Token admits the client. If it is empty and TokenFunc is nil, it is read from HYBRIDDUCK_TOKEN.
	Token string
	// TokenFunc, if set, is asked for the token each time that the site is dialled.
	TokenFunc func(context.Context) (string, error)
	// TLS, if set, verifies the server in place of the system's roots.
	TLS *tls.Config
}

// String is the site's URL without its token, so that printing a Config is safe.
func (r Remote) String() string { return "quic://" + r.Addr }

// GoString is String, for the %#v verb.
func (r Remote) GoString() string { return r.String() }

// ParseDSN parses PATH?OPTION=VALUE&... Its errors name the option at fault and never hold a token.
func ParseDSN(dsn string) (Config, error) {
	path, query, _ := strings.Cut(dsn, "?")
	if strings.Contains(path, "quic://") {
		return Config{}, errors.New("hybridduck: a site's URL belongs in the remote option, as in PATH?remote=quic://TOKEN@HOST:PORT")
	}
	c := Config{Path: path, DuckDB: url.Values{}}
	for option := range strings.SplitSeq(query, "&") {
		if option == "" {
			continue
		}
		rawName, rawValue, _ := strings.Cut(option, "=")
		name, err := url.QueryUnescape(rawName)
		if err != nil || !optionName.MatchString(name) {
			return Config{}, errors.New("hybridduck: the DSN has an option with a malformed name")
		}
		if err := c.set(name, rawValue); err != nil {
			return Config{}, fmt.Errorf("hybridduck: option %s: %w", name, err)
		}
	}
	return c, nil
}

var optionName = regexp.MustCompile(`^[\w.]{1,64}$`)

func (c *Config) set(name, raw string) error {
	value, err := url.QueryUnescape(raw)
	switch {
	case name == "remote":
		if strings.Contains(raw, "quic://") || err != nil {
			value = raw
		}
		site, err := remote.ParseURL(value)
		c.Remotes = append(c.Remotes, Remote{Addr: site.Addr, Token: site.Token})
		return err
	case err != nil:
		return errors.New("the value has a bad % escape")
	case strings.Contains(value, "quic://"):
		return errors.New("a site's URL belongs in the remote option; options are separated by &")
	}
	switch name {
	case "database":
		c.Database = value
	case "connect_timeout":
		if c.ConnectTimeout, err = time.ParseDuration(value); err != nil || c.ConnectTimeout <= 0 {
			return fmt.Errorf("%q is not a positive duration, such as 10s", value)
		}
	case "max_staleness":
		if c.MaxStaleness, err = time.ParseDuration(value); err != nil || c.MaxStaleness < 0 {
			return fmt.Errorf("%q is not a duration, such as 0 or 30s", value)
		}
	case "placement":
		c.Placement, err = sites.ParsePlacement(value)
	case "share_local":
		if c.KeepLocal = value == "off"; !c.KeepLocal && value != "on" {
			return fmt.Errorf("%q is neither on nor off", value)
		}
	case "preview_rows":
		if c.PreviewRows, err = strconv.Atoi(value); err != nil || c.PreviewRows < 1 || c.PreviewRows > maxPreviewRows {
			return fmt.Errorf("%q is not a number from 1 to %d", value, maxPreviewRows)
		}
	case "cache":
		c.CacheSize, err = parseCacheSize(value)
	default:
		c.DuckDB.Add(name, value)
	}
	return err
}

var sizeText = regexp.MustCompile(`(?i)^(\d{1,6}(?:\.\d+)?) ?(?:([KMGT])(i?))?B$`)

func parseCacheSize(value string) (int64, error) {
	m := sizeText.FindStringSubmatch(value)
	if value == "off" || value == "0" {
		return -1, nil
	} else if m == nil {
		return 0, fmt.Errorf("%q is neither off nor a size, such as 256MB", value)
	}
	size, err := strconv.ParseFloat(m[1], 64)
	unit := 1000.0
	if m[3] != "" {
		unit = 1024
	}
	for range strings.Index(" KMGT", strings.ToUpper(m[2])) {
		size *= unit
	}
	if size < 1 {
		return -1, err
	}
	return int64(size), err
}

// options checks the configuration and copies it.
func (c Config) options() (conn.Options, error) {
	o := conn.Options{DSN: c.Path, Database: c.Database, Placement: c.Placement, ShareLocal: !c.KeepLocal, Init: c.Init, Tracer: c.Tracer}
	o.PreviewRows, o.CacheSize = cmp.Or(c.PreviewRows, 100), max(0, cmp.Or(c.CacheSize, 256e6))
	if o.PreviewRows < 1 || o.PreviewRows > maxPreviewRows {
		return o, fmt.Errorf("hybridduck: option preview_rows: %d is not a number from 1 to %d", o.PreviewRows, maxPreviewRows)
	}
	o.MaxStaleness = c.MaxStaleness
	if _, err := sites.ParsePlacement(c.Placement.String()); err != nil {
		return o, fmt.Errorf("hybridduck: option placement: %w", err)
	}
	for _, r := range c.Remotes {
		site := remote.Config{Addr: r.Addr, Token: r.Token, TokenFunc: r.TokenFunc, TLS: r.TLS, ConnectTimeout: c.ConnectTimeout}
		if site.Token == "" && site.TokenFunc == nil {
			if site.Token = os.Getenv(tokenVariable); site.Token == "" {
				return o, fmt.Errorf("hybridduck: option remote: %s has no token, and %s is not set", r, tokenVariable)
			}
		}
		o.Sites = append(o.Sites, site)
	}
	if query := c.duckDBOptions().Encode(); query != "" {
		o.DSN += "?" + query
	}
	return o, nil
}

// duckDBOptions leaves the driver free to switch the optimizer off, which it must to bind a query for the planner.
func (c Config) duckDBOptions() url.Values {
	locked, _ := strconv.ParseBool(c.DuckDB.Get("lock_configuration"))
	if !locked || len(c.Remotes) == 0 {
		return c.DuckDB
	}
	options := maps.Clone(c.DuckDB)
	allowed := strings.Trim(options.Get("allowed_configs"), "[] ")
	if allowed != "" {
		allowed += ", "
	}
	options.Set("allowed_configs", "["+allowed+"enable_optimizer]")
	return options
}
