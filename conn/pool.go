package conn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/internal/mirror"
	"github.com/hybridduck/hybridduck/internal/sqltext"
	"github.com/hybridduck/hybridduck/lineagecache"
	"github.com/hybridduck/hybridduck/remote"
	"github.com/hybridduck/hybridduck/sites"
)

// Options configure a Pool.
type Options struct {
	DSN          string // for duckdb-go
	Sites        []remote.Config
	Database     string // the default database; empty for the local one
	Placement    sites.Placement
	MaxStaleness time.Duration
	ShareLocal   bool
	PreviewRows  int
	Tracer       Tracer
	CacheSize    int64 // in bytes; 0 for no cache
	Init         func(context.Context, driver.ExecerContext) error
}

// A Pool holds what a program's connections share: one embedded DuckDB and one client for each site.
type Pool struct {
	options  Options
	local    *duckdb.Connector
	instance *instance
	own      *duck.Conn // keeps the mirror
	sites    []*site
	sides    sidePool
	cache    *lineagecache.Cache // nil if there is none
	planner  poolPlanner

	greeted atomic.Bool // a connection has waited for the sites
	closing sync.Once

	mu     sync.Mutex
	spare  []*socket
	closed bool
}

// Open opens the local database. It dials no site.
func Open(o Options) (*Pool, error) {
	local, err := duckdb.NewConnector(o.DSN, nil)
	if err != nil {
		return nil, err
	}
	p := &Pool{options: o, local: local}
	if o.CacheSize > 0 {
		p.cache = lineagecache.New(o.CacheSize)
	}
	if err := p.open(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Pool) open() (err error) {
	ctx := context.Background()
	if p.own, err = p.connectLocal(ctx); err != nil {
		return err
	}
	if err := mirror.Prepare(p.own); err != nil {
		return err
	}
	rows, err := p.own.Values(ctx, "SELECT path FROM system.main.duckdb_databases() WHERE database_name = current_database()")
	if err != nil {
		return err
	}
	path := text(rows[0][0])
	if name, _, _ := strings.Cut(p.options.DSN, "?"); path == "" && name != ":memory:" {
		path = name // duckdb-go shares in-memory databases that have a name.
	}
	p.instance = acquireInstance(path)
	for i, config := range p.options.Sites {
		client := remote.NewClient(config)
		if p.cache != nil {
			client.Watch()
		}
		p.sites = append(p.sites, &site{index: i, client: client, holder: mirror.Holder{Addr: client.Addr(), Pool: p.own}})
	}
	return nil
}

func (p *Pool) connectLocal(ctx context.Context) (*duck.Conn, error) {
	plain, err := p.local.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c, err := duck.Wrap(plain.(*duckdb.Conn))
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return c, nil
}

// Connect returns a new connection. The pool's first waits for the sites; one that is down is no error here.
func (p *Pool) Connect(ctx context.Context) (driver.Conn, error) {
	if err := p.greet(ctx); err != nil {
		return nil, err
	}
	local, err := p.takeLocal(ctx)
	if err != nil {
		return nil, err
	}
	c := &Conn{pool: p, local: local.Conn, socket: local, sessions: make([]*remote.Session, len(p.sites))}
	local.user = c
	if err := c.setUp(ctx); err != nil {
		c.state.marked = true
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// A socket is a local connection that has the driver's functions and macros. Giving it those takes several
// milliseconds, and database/sql drops connections freely, so the pool keeps those that bear no mark of their user.
type socket struct {
	*duck.Conn
	user *Conn
}

const maxSpareSockets = 64

func (p *Pool) takeLocal(ctx context.Context) (*socket, error) {
	p.mu.Lock()
	if n := len(p.spare); n > 0 {
		defer p.mu.Unlock()
		s := p.spare[n-1]
		p.spare = p.spare[:n-1]
		return s, nil
	}
	p.mu.Unlock()
	local, err := p.connectLocal(ctx)
	if err != nil || len(p.sites) == 0 {
		return &socket{Conn: local}, err
	}
	s := &socket{Conn: local, user: &Conn{run: &run{ctx: ctx, pool: p, mirroring: true}}}
	if err = registerFunctions(local, func() *run { return s.user.run }); err == nil {
		err = p.shadowCatalog(ctx, local)
	}
	if err != nil {
		return nil, errors.Join(err, local.Close())
	}
	return s, nil
}

func (p *Pool) releaseLocal(s *socket, clean bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !clean || p.closed || len(p.sites) == 0 || len(p.spare) == maxSpareSockets {
		return s.Close()
	}
	s.user, p.spare = nil, append(p.spare, s)
	return nil
}

func (p *Pool) greet(ctx context.Context) error {
	if len(p.sites) == 0 || p.greeted.Load() {
		return nil
	}
	var macrosErr error
	var wg sync.WaitGroup
	wg.Go(func() { macrosErr = p.loadMacros(ctx) })
	err := p.eachSite(func(s *site) error {
		if _, err := p.reach(ctx, s); !errors.Is(err, remote.ErrUnavailable) {
			return err
		}
		return nil
	})
	wg.Wait()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err = errors.Join(err, macrosErr); err == nil {
		p.greeted.Store(true)
	}
	return err
}

// eachSite calls f for all sites at once.
func (p *Pool) eachSite(f func(*site) error) error {
	errs := make([]error, len(p.sites))
	var wg sync.WaitGroup
	for i, s := range p.sites {
		wg.Go(func() { errs[i] = f(s) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Close frees the sites' clients and the local database.
func (p *Pool) Close() (err error) {
	p.closing.Do(func() {
		p.planner.close()
		errs := []error{p.sides.close()}
		p.mu.Lock()
		for _, s := range p.spare {
			errs = append(errs, s.Close())
		}
		p.spare, p.closed = nil, true
		p.mu.Unlock()
		for _, s := range p.sites {
			errs = append(errs, s.client.Close(), p.instance.mirror.Release(&s.holder))
		}
		if p.instance != nil {
			p.instance.catalogChanges.Add(1)
			p.instance.release()
		}
		if p.own != nil {
			errs = append(errs, p.own.Close())
		}
		err = errors.Join(append(errs, p.local.Close())...)
	})
	return err
}

// register lets f register the Go function with this name, on a connection that duckdb-go's helpers accept.
func (p *Pool) register(name string, f func(*sql.Conn) error) error {
	// The wrapper hides the connector's Close from the DB.
	db := sql.OpenDB(struct{ driver.Connector }{p.local})
	defer db.Close()
	c, err := db.Conn(context.Background())
	if err != nil {
		return err
	}
	defer c.Close()
	in := p.instance
	in.mu.Lock()
	in.udfs[sqltext.Fold(name)] = true
	in.mu.Unlock()
	return f(c)
}

// A site is a server, as one pool sees it.
type site struct {
	index  int
	client *remote.Client
	holder mirror.Holder

	syncing  sync.Mutex
	mirrored atomic.Pointer[mirror.Index] // nil until the site has been reached
}

func (s *site) String() string {
	if s == nil {
		return "local"
	}
	if x := s.mirrored.Load(); x != nil && len(x.Databases) > 0 {
		return x.Databases[0].Name
	}
	return s.client.Addr()
}

// reach returns the newest catalog that the client has seen, after showing it in the mirror.
// It waits for the site only if it has never been reached.
func (p *Pool) reach(ctx context.Context, s *site) (*mirror.Index, error) {
	catalog, err := s.client.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	if x := s.mirrored.Load(); x != nil && x.Catalog == catalog {
		return x, nil
	}
	s.syncing.Lock()
	defer s.syncing.Unlock()
	if catalog, err = s.client.Catalog(ctx); err != nil {
		return nil, err
	}
	old := s.mirrored.Load()
	if old != nil && old.Catalog == catalog {
		return old, nil
	}
	x := mirror.NewIndex(catalog)
	if old == nil || old.Version != x.Version {
		if err := p.instance.mirror.Sync(ctx, &s.holder, x); err != nil {
			return nil, err
		}
	}
	s.mirrored.Store(x)
	return x, nil
}

// useDatabase makes the DSN's database the connection's default.
func (c *Conn) useDatabase(ctx context.Context) error {
	name := c.pool.options.Database
	if name == "" {
		return nil
	}
	if _, err := c.ExecContext(ctx, "USE "+duck.QuoteName(name), nil); err != nil {
		return fmt.Errorf("hybridduck: option database: %w", err)
	}
	c.state.marked = false // The next user would do the same.
	return nil
}
