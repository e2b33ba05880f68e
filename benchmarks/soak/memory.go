package main

// #include <malloc.h>
import "C"

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"

	"github.com/hybridduck/hybridduck/remote/server"
)

// memory describes the server's process, in MB. A leak shows in the heaps, which count only what is in use.
type memory struct {
	Resident, GoHeap, CHeap float64
	Data                    float64 // DuckDB's tables and cached blocks
	Goroutines, Statements  int
	Files                   int // most are clients on TCP, whose buffers are in the Go heap
}

func measure(s *server.Server) memory {
	files, _ := os.ReadDir("/proc/self/fd") // Zero shows a failure.
	m := memory{Resident: resident(), Goroutines: runtime.NumGoroutine(), Files: len(files)}
	runtime.GC()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	c := C.mallinfo2()
	m.GoHeap, m.CHeap = float64(heap.HeapAlloc)/1e6, float64(c.uordblks+c.hblkhd)/1e6

	metrics := httptest.NewRecorder()
	s.Handler().ServeHTTP(metrics, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	metric := func(name string) (value float64) {
		_, rest, _ := strings.Cut(metrics.Body.String(), "\nhybridduck_"+name+" ")
		_, _ = fmt.Sscan(rest, &value) // Zero shows a failure.
		return value
	}
	m.Data, m.Statements = metric("duckdb_memory_bytes")/1e6, int(metric("statements_total"))
	return m
}

func resident() float64 {
	text, _ := os.ReadFile("/proc/self/statm")
	var size, pages int
	_, _ = fmt.Sscan(string(text), &size, &pages) // Zero shows a failure.
	return float64(pages*os.Getpagesize()) / 1e6
}
