//go:build duckdb_arrow

// Command wire times hybridduck beside Arrow Flight SQL, each over its own copy of one DuckDB file.
//
//	go run -tags duckdb_arrow ./wire -link wan -rows 600000 -upload 200000
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/hybridduck/hybridduck/internal/link"
)

// A peer is a client and its server, which has the tables lineitem, point, entry and copy in a database named cloud.
type peer interface {
	// query reads every batch of a result, on one of the peer's connections, and counts the rows.
	query(ctx context.Context, conn int, sql string) (int64, error)
	exec(ctx context.Context, conn int, sql string) error
	// upload appends the client's table mine to copy.
	upload(ctx context.Context) error
	close()
}

const connections = 8

var shapes = []struct{ name, columns string }{
	{"narrow", "l_orderkey, l_extendedprice"},
	{"wide", "*"},
	{"strings", "l_comment, l_shipinstruct, l_shipmode"},
	{"nested", "{'part': l_partkey, 'mode': l_shipmode} AS item, [l_shipdate, l_commitdate, l_receiptdate] AS dates"},
}

func main() {
	name := flag.String("link", "loopback", "loopback, wan, far or lossy")
	rows := flag.Int64("rows", 6_000_000, "rows of the largest results")
	upload := flag.Int64("upload", 1_000_000, "rows of the upload")
	data := flag.String("data", filepath.Join(os.TempDir(), "hybridduck-wire"), "the `folder` that keeps the generated data")
	flag.Parse()
	profile, ok := map[string]link.Profile{"loopback": {}, "wan": link.WAN, "far": link.Far, "lossy": link.Lossy}[*name]
	if !ok || *rows < 1000 || *upload < 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), profile, *data, *rows, *upload); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, profile link.Profile, data string, rows, upload int64) error {
	source, err := generate(data, (max(rows, upload)+5_999_999)/6_000_000)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "hybridduck-wire-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	mine := fmt.Sprintf("ATTACH '%s' AS source (READ_ONLY); CREATE TABLE mine AS FROM source.lineitem LIMIT %d; DETACH source", filepath.Join(source, "cloud.duckdb"), upload)
	starts := []func(context.Context, string, string, link.Profile) (peer, error){startHybrid, startFlight}
	if profile.Loss > 0 { // A relay cannot lose TCP's packets.
		starts = starts[:1]
	}
	var peers []peer
	for i, start := range starts {
		own := filepath.Join(dir, fmt.Sprint(i))
		if err := os.CopyFS(own, os.DirFS(source)); err != nil {
			return err
		}
		p, err := start(ctx, filepath.Join(own, "cloud.duckdb"), mine, profile)
		if err != nil {
			return err
		}
		defer p.close()
		peers = append(peers, p)
	}
	time.Sleep(25 * profile.RTT) // hybridduck's probe of the link
	fmt.Println("| Work | hybridduck | Flight SQL | Speed-up |\n|---|---|---|---|")
	for _, w := range workloads(ctx, profile, rows, upload) {
		if err := w.report(peers); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

// generate returns a folder with TPC-H's lineitem at the given scale.
func generate(data string, scale int64) (string, error) {
	dir := filepath.Join(data, fmt.Sprint("scale-", scale))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	draft := dir + ".new"
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(draft, 0o755)); err != nil {
		return "", err
	}
	db, err := sql.Open("duckdb", filepath.Join(draft, "cloud.duckdb"))
	if err != nil {
		return "", err
	}
	_, err = db.Exec(fmt.Sprintf(`CALL dbgen(sf = %d); CREATE TABLE copy AS FROM lineitem LIMIT 0; CREATE TABLE entry(n BIGINT);
		CREATE TABLE point AS SELECT range AS id, md5(range::VARCHAR) AS note FROM range(10000)`, scale))
	if err := errors.Join(err, db.Close()); err != nil {
		return "", err
	}
	return dir, os.Rename(draft, dir)
}

// A workload is timed some times on each peer, in turns, and the median counts.
type workload struct {
	name        string
	times, each int // each is the statements in one run
	run         func(peer) error
}

func workloads(ctx context.Context, profile link.Profile, rows, upload int64) (all []workload) {
	small, large := 21, 3
	if profile.RTT > 0 {
		small, large = 3, 1
	}
	read := func(p peer, conn int, sql string, want int64) error {
		got, err := p.query(ctx, conn, sql)
		if err == nil && got != want {
			err = fmt.Errorf("%d rows, not %d", got, want)
		}
		return err
	}
	for _, conns := range []int{1, connections} {
		parallel := func(name string, statement func(p peer, conn, i int) error) workload {
			return workload{fmt.Sprintf("%s, %d at once", name, conns), small, conns * small, func(p peer) error {
				errs := make([]error, conns)
				var group sync.WaitGroup
				for conn := range conns {
					group.Go(func() {
						for i := 0; i < small && errs[conn] == nil; i++ {
							errs[conn] = statement(p, conn, conn*small+i)
						}
					})
				}
				group.Wait()
				return errors.Join(errs...)
			}}
		}
		all = append(all,
			parallel("point read", func(p peer, conn, i int) error {
				return read(p, conn, fmt.Sprint("SELECT note FROM cloud.point WHERE id = ", i), 1)
			}),
			parallel("insert of a row", func(p peer, conn, i int) error {
				return p.exec(ctx, conn, fmt.Sprintf("INSERT INTO cloud.entry VALUES (%d)", i))
			}))
	}
	for _, n := range []int64{1, 1000, rows} {
		for _, shape := range shapes {
			sql, times := fmt.Sprintf("SELECT %s FROM cloud.lineitem LIMIT %d", shape.columns, n), small
			if n == rows {
				times = large
			}
			all = append(all, workload{fmt.Sprintf("%s, %d rows", shape.name, n), times, 1, func(p peer) error { return read(p, 0, sql, n) }})
		}
	}
	return append(all, workload{fmt.Sprintf("upload, %d wide rows", upload), 1, 1, func(p peer) error { return p.upload(ctx) }})
}

func (w workload) report(peers []peer) error {
	times := make([][]time.Duration, len(peers))
	for range w.times {
		for i, p := range peers {
			start := time.Now()
			if err := w.run(p); err != nil {
				return err
			}
			times[i] = append(times[i], time.Since(start)/time.Duration(w.each))
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[w.times/2].Seconds() * 1000 }
	if len(peers) == 1 {
		fmt.Printf("| %s | %.2f ms | | |\n", w.name, median(0))
	} else {
		fmt.Printf("| %s | %.2f ms | %.2f ms | %.2fx |\n", w.name, median(0), median(1), median(1)/median(0))
	}
	return nil
}

func countRows(reader array.RecordReader, err error) (rows int64, _ error) {
	if err != nil {
		return 0, err
	}
	defer reader.Release()
	for reader.Next() {
		rows += reader.RecordBatch().NumRows()
	}
	return rows, reader.Err()
}

// closers run in reverse.
type closers []func() error

func (c closers) close() {
	for _, f := range slices.Backward(c) {
		_ = f() // The figures are in.
	}
}
