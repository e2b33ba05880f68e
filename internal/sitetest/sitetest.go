// Package sitetest starts sites for tests.
package sitetest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hybridduck/hybridduck/remote/server"
)

// Start serves in-memory databases, "cloud" if none is named, on a loopback port until the test ends.
func Start(t testing.TB, names ...string) *server.Server {
	t.Helper()
	var config server.Config
	for _, name := range names {
		config.Databases = append(config.Databases, server.Database{Name: name, Path: ":memory:"})
	}
	return StartWith(t, config)
}

// StartWith is Start with a configuration, whose address and databases default to Start's.
func StartWith(t testing.TB, config server.Config) *server.Server {
	t.Helper()
	if config.Listen == "" {
		config.Listen = "127.0.0.1:0"
	}
	if config.Databases == nil {
		config.Databases = []server.Database{{Name: "cloud", Path: ":memory:"}}
	}
	s, err := server.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}
