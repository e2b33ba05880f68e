// Command soak runs many clients against a server that is killed at random, as are the clients'
// connections, and then checks a ledger. It needs Linux, whose /proc shows the memory.
//
//	go run ./soak -clients 256 -time 5m
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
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

func main() {
	clients := flag.Int("clients", 256, "connections to the site")
	duration := flag.Duration("time", time.Minute, "how long to run; the server is killed only in the first half")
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

// serve prints its URL and runs until its input ends.
func serve(dir, listen string) error {
	s, err := server.Start(server.Config{Listen: listen, StateDir: dir, Databases: []server.Database{{Name: "cloud", Path: filepath.Join(dir, "cloud.duckdb")}}})
	if err != nil {
		return err
	}
	fmt.Println(s.URL())
	_, _ = os.Stdin.Read(make([]byte, 1))
	return s.Close()
}

// A site is the server's process.
type site struct {
	dir, listen, url string
	process          *exec.Cmd
}

func (s *site) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	s.process = exec.Command(self, "-serve", s.dir, "-listen", s.listen)
	s.process.Stderr, s.process.Env = os.Stderr, append(os.Environ(), "TMPDIR="+s.dir)
	_, inErr := s.process.StdinPipe()
	out, outErr := s.process.StdoutPipe()
	if err := errors.Join(inErr, outErr, s.process.Start()); err != nil {
		return err
	}
	_, err = fmt.Fscanln(out, &s.url)
	_, s.listen, _ = strings.Cut(s.url, "@")
	return err
}

func (s *site) kill() {
	_ = s.process.Process.Kill() // It may have died by itself, which the ledger shows.
	_ = s.process.Wait()
}

func residentMB(pid int) (mb int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var size, pages int
	_, _ = fmt.Sscan(string(text), &size, &pages) // Zero shows a failure.
	return pages * os.Getpagesize() / 1e6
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
	for half := time.Now().Add(duration / 2); err == nil && time.Now().Before(half); kills++ {
		time.Sleep(duration/32 + rand.N(duration/16))
		s.kill()
		err = s.start()
	}
	var serverMB, clientMB []int
	for i := 0; err == nil && i < 6; i++ {
		time.Sleep(duration / 12)
		serverMB, clientMB = append(serverMB, residentMB(s.process.Process.Pid)), append(clientMB, residentMB(os.Getpid()))
	}
	stop.Store(true)
	group.Wait()
	fmt.Printf("%d clients for %v, %d kills of the server\nMB after the last kill: server %v, clients %v\n", clients, duration, kills, serverMB, clientMB)
	return errors.Join(err, l.audit())
}
