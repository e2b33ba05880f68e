// Command soak runs many clients against a server that is killed at random, as are the clients'
// connections, and then checks a ledger. It needs Linux and glibc, which show the memory.
//
//	go run ./soak -clients 256 -time 4m
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hybridduck/hybridduck/remote/server"
)

// samples is how often the memory is measured.
const samples = 9

func main() {
	clients := flag.Int("clients", 256, "connections to the site")
	duration := flag.Duration("time", time.Minute, "how long to run; the server is killed only in the first quarter")
	child := flag.String("serve", "", "be the server, with its files in this `folder`")
	listen := flag.String("listen", "127.0.0.1:0", "the server's address")
	flag.Parse()
	var err error
	if *child != "" {
		err = serve(*child, *listen)
	} else {
		err = soak(*clients, *duration, *listen)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// serve prints its URL and then its memory for each line of input, until that ends.
func serve(dir, listen string) error {
	s, err := server.Start(server.Config{Listen: listen, StateDir: dir, Databases: []server.Database{{Name: "cloud", Path: filepath.Join(dir, "cloud.duckdb")}}})
	if err != nil {
		return err
	}
	fmt.Println(s.URL())
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		if err := json.NewEncoder(os.Stdout).Encode(measure(s)); err != nil {
			return err
		}
	}
	return s.Close()
}

// A site is the server's process.
type site struct {
	dir, listen, url string
	process          *exec.Cmd
	in               io.Writer
	out              *bufio.Reader
}

func (s *site) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	s.process = exec.Command(self, "-serve", s.dir, "-listen", s.listen)
	s.process.Stderr, s.process.Env = os.Stderr, append(os.Environ(), "TMPDIR="+s.dir)
	in, inErr := s.process.StdinPipe()
	out, outErr := s.process.StdoutPipe()
	if err := errors.Join(inErr, outErr, s.process.Start()); err != nil {
		return err
	}
	s.in, s.out = in, bufio.NewReader(out)
	_, err = fmt.Fscanln(s.out, &s.url)
	_, s.listen, _ = strings.Cut(s.url, "@")
	return err
}

func (s *site) kill() {
	_ = s.process.Process.Kill() // It may have died by itself, which the ledger shows.
	_ = s.process.Wait()
}

func (s *site) memory() (m memory, err error) {
	if _, err := fmt.Fprintln(s.in); err != nil {
		return m, err
	}
	line, err := s.out.ReadBytes('\n')
	return m, errors.Join(err, json.Unmarshal(line, &m))
}

func soak(clients int, duration time.Duration, listen string) error {
	dir, err := os.MkdirTemp("", "hybridduck-soak-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &site{dir: dir, listen: listen}
	if err := s.start(); err != nil {
		return err
	}
	defer func() { s.kill() }()
	l, err := openLedger(s.url)
	if err != nil {
		return err
	}
	var stop atomic.Bool
	var group sync.WaitGroup
	for range clients {
		group.Go(func() { l.work(context.Background(), &stop) })
	}
	kills := 0
	for calm := time.Now().Add(duration / 4); err == nil && time.Now().Before(calm); kills++ {
		time.Sleep(duration/64 + rand.N(duration/32))
		s.kill()
		err = s.start()
	}
	fmt.Printf("%d clients for %v, %d kills of the server. MB since the last:\n", clients, duration, kills)
	fmt.Println("seconds  statements  resident  Go heap  C heap  DuckDB's data  goroutines  open files  clients resident")
	for i, start := 0, time.Now(); err == nil && i < samples; i++ {
		time.Sleep(duration * 3 / 4 / samples)
		var m memory
		m, err = s.memory()
		fmt.Printf("%7.0f %11d %9.0f %8.1f %7.1f %14.1f %11d %11d %17.0f\n",
			time.Since(start).Seconds(), m.Statements, m.Resident, m.GoHeap, m.CHeap, m.Data, m.Goroutines, m.Files, resident())
	}
	stop.Store(true)
	group.Wait()
	return errors.Join(err, l.audit())
}
