package conn

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"github.com/hybridduck/hybridduck/internal/duck"
)

// A sideConn does the driver's own work, where a failure cannot abort a user's transaction.
type sideConn struct {
	*duck.Conn
	run       *run // that its table functions serve; nil between uses
	optimizer bool
	settings  settings
}

// A sidePool holds the idle side connections.
type sidePool struct {
	mu     sync.Mutex
	idle   []*sideConn
	closed bool
}

// take returns an idle connection whose optimizer is as wanted, or nil. Switching one could fail, since the user
// may have locked the configuration meanwhile.
func (sp *sidePool) take(optimizer bool) *sideConn {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for i, c := range slices.Backward(sp.idle) {
		if c.optimizer == optimizer {
			sp.idle = slices.Delete(sp.idle, i, i+1)
			return c
		}
	}
	return nil
}

func (sp *sidePool) put(c *sideConn) {
	c.run = nil
	c.ClearInputs()
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.closed || len(sp.idle) >= 4*runtime.GOMAXPROCS(0) {
		_ = c.Close() // It fails only when closed twice.
	} else {
		sp.idle = append(sp.idle, c)
	}
}

func (sp *sidePool) close() (err error) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for _, c := range sp.idle {
		err = errors.Join(err, c.Close())
	}
	sp.idle, sp.closed = nil, true
	return err
}

func (p *Pool) borrow(ctx context.Context, optimizer bool, f func(*sideConn) error) error {
	c := p.sides.take(optimizer)
	if c == nil {
		local, err := p.connectLocal(ctx)
		if err != nil {
			return err
		}
		c = &sideConn{Conn: local}
		if err := errors.Join(registerFunctions(local, func() *run { return c.run }), c.refresh(ctx, p)); err != nil {
			return errors.Join(err, c.Close())
		}
		c.optimizer = c.settings.optimizer
	}
	defer p.sides.put(c)
	if c.optimizer != optimizer {
		if err := setOptimizer(ctx, c.Conn, optimizer); err != nil {
			return err
		}
		c.optimizer = optimizer
	}
	return f(c)
}

func setOptimizer(ctx context.Context, c *duck.Conn, on bool) error {
	_, err := c.Ask(context.WithoutCancel(ctx), "SET SESSION enable_optimizer = "+strconv.FormatBool(on))
	return err
}

func (c *sideConn) refresh(ctx context.Context, p *Pool) error {
	return c.settings.refresh(ctx, c.Conn, p.instance)
}

// side lends f a side connection with the optimizer on.
func (p *Pool) side(f func(*duck.Conn) error) error {
	return p.borrow(context.Background(), true, func(c *sideConn) error { return f(c.Conn) })
}

// side lends f a side connection that has the user's settings and binds mirror tables for this run.
func (r *run) side(optimizer bool, f func(*duck.Conn) error) error {
	return r.pool.borrow(r.ctx, optimizer, func(c *sideConn) error {
		if err := c.refresh(r.ctx, r.pool); err != nil {
			return err
		}
		for name, value := range r.settings.shared {
			if c.settings.shared[name] == value {
				continue
			}
			if _, err := c.Run(r.ctx, "SET SESSION "+name+" = "+duck.QuoteString(value), nil, nil); err != nil {
				return err
			}
			c.settings.shared = maps.Clone(c.settings.shared)
			c.settings.shared[name] = value
		}
		c.run = r
		return f(c.Conn)
	})
}
