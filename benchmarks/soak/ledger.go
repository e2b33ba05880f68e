package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hybridduck/hybridduck/internal/duck"
	"github.com/hybridduck/hybridduck/remote"
)

// A ledger is a table of transfers, each two rows that sum to zero, and what the clients were told of them.
type ledger struct {
	config remote.Config
	next   atomic.Int64

	mu         sync.Mutex
	told       map[int64]error
	reads      int
	unbalanced int
}

func statement(ctx context.Context, s *remote.Session, write bool, sql string, args ...any) ([][]driver.Value, error) {
	st, err := s.Start(ctx, remote.Header{Write: write})
	if err != nil {
		return nil, err
	}
	defer st.Close()
	q := remote.Query{SQL: sql, Last: true}
	for i, arg := range args {
		q.Args = append(q.Args, driver.NamedValue{Ordinal: i + 1, Value: arg})
	}
	var rows *duck.Relation
	if !write {
		rows = duck.NewRelation(duck.Options{})
	}
	if _, err := st.Query(q, rows).Wait(context.WithoutCancel(ctx)); err != nil || write {
		return nil, err
	}
	return rows.Values(ctx)
}

// once runs a statement on a connection of its own.
func (l *ledger) once(write bool, sql string) ([][]driver.Value, error) {
	client := remote.NewClient(l.config)
	defer client.Close()
	return statement(context.Background(), client.NewSession(), write, sql)
}

func openLedger(url string) (l *ledger, err error) {
	l = &ledger{told: map[int64]error{}}
	if l.config, err = remote.ParseURL(url); err == nil {
		_, err = l.once(true, "CREATE TABLE posting(transfer BIGINT, amount BIGINT)")
	}
	return l, err
}

// work is one client after another. Each is closed at a random moment, whatever it is doing.
func (l *ledger) work(ctx context.Context, stop *atomic.Bool) {
	for !stop.Load() {
		client, closed := remote.NewClient(l.config), make(chan struct{})
		end := sync.OnceFunc(func() { _ = client.Close(); close(closed) })
		timer := time.AfterFunc(rand.N(30*time.Second), end)
		for alive := true; alive && !stop.Load(); {
			l.act(ctx, client.NewSession())
			select {
			case <-closed:
				alive = false
			case <-time.After(rand.N(time.Second)):
			}
		}
		timer.Stop()
		end()
	}
}

// act makes a transfer, in one statement or in a transaction, or checks the balance. Now and then it gives up early.
func (l *ledger) act(ctx context.Context, s *remote.Session) {
	defer s.Close()
	if rand.N(20) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rand.N(5*time.Millisecond))
		defer cancel()
	}
	id, amount := l.next.Add(1), rand.Int64N(1000)+1
	var err error
	switch rand.N(3) {
	case 0:
		_, err = statement(ctx, s, true, "INSERT INTO posting VALUES ($1, $2), ($1, -$2::BIGINT)", id, amount)
	case 1:
		s.Begin(false)
		for _, signed := range []int64{amount, -amount} {
			if err == nil {
				_, err = statement(ctx, s, true, "INSERT INTO posting VALUES (?, ?)", id, signed)
			}
		}
		if err == nil {
			err = s.Commit(ctx)
		}
	default:
		if rows, err := statement(ctx, s, false, "SELECT coalesce(sum(amount), 0) = 0 FROM posting"); err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.reads++; rows[0][0] != true {
				l.unbalanced++
			}
		}
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.told[id] = err
}

// audit holds the table against what the clients were told.
func (l *ledger) audit() error {
	rows, err := l.once(false, "SELECT transfer, count(*) = 2 AND sum(amount) = 0 FROM posting GROUP BY ALL")
	if err != nil {
		return err
	}
	present, wrong := map[int64]bool{}, l.unbalanced
	for _, row := range rows {
		if present[row[0].(int64)] = true; row[1] != true {
			wrong++
		}
	}
	var done, failed, unknown int
	for id, err := range l.told {
		switch {
		case errors.Is(err, remote.ErrOutcomeUnknown):
			unknown++
			continue
		case err == nil:
			done++
		default:
			failed++
		}
		if present[id] != (err == nil) {
			wrong++
			fmt.Printf("transfer %d: present is %v after %v\n", id, present[id], err)
		}
	}
	fmt.Printf("transfers: %d acknowledged, %d failed, %d unknown; %d balances read; %d wrong\n", done, failed, unknown, l.reads, wrong)
	if wrong > 0 || done == 0 {
		return errors.New("the ledger does not hold")
	}
	return nil
}
