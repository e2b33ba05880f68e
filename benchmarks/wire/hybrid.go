//go:build duckdb_arrow

package main

import (
	"context"
	"database/sql"

	"github.com/hybridduck/hybridduck"
	"github.com/hybridduck/hybridduck/internal/link"
	"github.com/hybridduck/hybridduck/remote/server"
)

type hybridPeer struct {
	closers
	conns [connections]*sql.Conn
}

func startHybrid(ctx context.Context, path, setup string, profile link.Profile) (peer, error) {
	site, err := server.Start(server.Config{Listen: "127.0.0.1:0", Databases: []server.Database{{Name: "cloud", Path: path}}})
	if err != nil {
		return nil, err
	}
	p, addr := &hybridPeer{closers: closers{site.Close}}, site.Addr()
	if profile.RTT > 0 {
		l, err := link.Start(addr, profile)
		if err != nil {
			return nil, err
		}
		p.closers, addr = append(p.closers, l.Close), l.Addr()
	}
	db, err := sql.Open("hybridduck", "?cache=off&remote=quic://"+site.Token()+"@"+addr)
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, db.Close)
	for i := range p.conns {
		if p.conns[i], err = db.Conn(ctx); err != nil {
			return nil, err
		}
		p.closers = append(p.closers, p.conns[i].Close)
	}
	return p, p.exec(ctx, 0, setup)
}

func (p *hybridPeer) query(ctx context.Context, conn int, sql string) (int64, error) {
	return countRows(hybridduck.QueryArrow(ctx, p.conns[conn], sql))
}

func (p *hybridPeer) exec(ctx context.Context, conn int, sql string) error {
	_, err := p.conns[conn].ExecContext(ctx, sql)
	return err
}

func (p *hybridPeer) upload(ctx context.Context) error {
	return p.exec(ctx, 0, "INSERT INTO cloud.copy FROM mine")
}
