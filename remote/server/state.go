package server

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const stateVersion = 2

// A State is a server's key and tokens. Several processes may use one directory at once.
type State struct {
	dir         string // empty if it lives in memory
	seed        []byte
	certificate tls.Certificate

	mu     sync.Mutex
	tokens map[string]storedToken // by name
}

// storedKey is the file key.json. Everything secret is derived from its seed.
type storedKey struct {
	Version int    `json:"version"`
	Seed    []byte `json:"seed"`
}

// OpenState reads the state in dir, or makes it. An empty dir gives a new one in memory.
func OpenState(dir string) (*State, error) {
	s := &State{dir: dir, tokens: map[string]storedToken{}}
	key := storedKey{Version: stateVersion, Seed: []byte(rand.Text() + rand.Text())}
	if dir != "" {
		if err := os.MkdirAll(tokenDir(dir), 0o700); err != nil {
			return nil, err
		}
		path := filepath.Join(dir, "key.json")
		err := readJSON(path, &key)
		if errors.Is(err, fs.ErrNotExist) {
			if err = createJSON(path, key); errors.Is(err, fs.ErrExist) {
				err = readJSON(path, &key)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	if len(key.Seed) < ed25519.SeedSize {
		return nil, fmt.Errorf("the key in %s is too short", dir)
	}
	s.seed = key.Seed
	return s, s.makeCertificate()
}

func (s *State) derive(purpose string) [sha256.Size]byte {
	mac := hmac.New(sha256.New, s.seed)
	mac.Write([]byte(purpose))
	return [sha256.Size]byte(mac.Sum(nil))
}

// makeCertificate wraps the key, which is all that clients check.
func (s *State) makeCertificate() error {
	seed := s.derive("tls key")
	key := ed25519.NewKeyFromSeed(seed[:])
	template := &x509.Certificate{NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	s.certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	s.certificate.Leaf, err = x509.ParseCertificate(der)
	return err
}

// readJSON reads a state file whose version this program knows. On an error, v may be incomplete.
func readJSON[T any](path string, v *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var head struct{ Version int }
	if json.Unmarshal(data, &head) != nil {
		return fmt.Errorf("%s is not valid JSON", path)
	}
	if head.Version != stateVersion {
		return fmt.Errorf("%s has version %d, and this hybridduck reads version %d", path, head.Version, stateVersion)
	}
	*v = *new(T)
	return json.Unmarshal(data, v)
}

// createJSON makes a private file that appears whole or not at all. It fails if path exists.
func createJSON(path string, v any) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(json.NewEncoder(f).Encode(v), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Link(f.Name(), path)
}
