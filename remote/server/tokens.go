package server

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

// ownerName names the token that the server makes for itself.
const ownerName = "owner"

// A Grant is what a token allows.
type Grant struct {
	Name     string `json:"name"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Databases, unless nil, are the only ones that the token sees or reaches.
	Databases []string  `json:"databases,omitzero"`
	Expires   time.Time `json:"expires,omitzero"` // zero means never
}

// storedToken is the file tokens/NAME.json.
type storedToken struct {
	Version int `json:"version"`
	Grant
	Hash []byte `json:"sha256"`
	// Salt is set for the owner's token, whose secret is derived from it and the key.
	Salt string `json:"salt,omitempty"`
}

var tokenName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)

func tokenDir(state string) string { return filepath.Join(state, "tokens") }

func (s *State) tokenPath(name string) string { return filepath.Join(tokenDir(s.dir), name+".json") }

func (s *State) pinned(secret []byte) protocol.Token {
	return protocol.Token{Secret: base64.RawURLEncoding.EncodeToString(secret[:24]), Pin: protocol.Pin(s.certificate.Leaf)}
}

func hashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// CreateToken returns a new token, which cannot be had again. Its Pin is that of the server's own key.
func (s *State) CreateToken(g Grant) (protocol.Token, error) {
	if !tokenName.MatchString(g.Name) || g.Name == ownerName {
		return protocol.Token{}, fmt.Errorf("a token's name is up to 64 lower-case letters, digits, dots, dashes and underscores, and not %q", ownerName)
	}
	if g.Databases != nil && (len(g.Databases) == 0 || slices.Contains(g.Databases, "")) {
		return protocol.Token{}, errors.New("a token's list of databases, and their names, cannot be empty")
	}
	g.Databases = slices.Clone(g.Databases)
	secret := s.derive(rand.Text())
	token := s.pinned(secret[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.store(storedToken{Version: stateVersion, Grant: g, Hash: hashSecret(token.Secret)}); err != nil {
		return protocol.Token{}, err
	}
	return token, nil
}

// ownerToken returns the owner's token, a new one if it has been revoked.
func (s *State) ownerToken() (protocol.Token, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(); err != nil {
		return protocol.Token{}, err
	}
	stored, found := s.tokens[ownerName]
	if !found {
		stored = storedToken{Version: stateVersion, Grant: Grant{Name: ownerName}, Salt: rand.Text()}
	}
	secret := s.derive("owner " + stored.Salt)
	token := s.pinned(secret[:])
	if found {
		return token, nil
	}
	stored.Hash = hashSecret(token.Secret)
	return token, s.store(stored)
}

func (s *State) store(t storedToken) error {
	_, exists := s.tokens[t.Name]
	if s.dir != "" {
		err := createJSON(s.tokenPath(t.Name), t)
		if exists = errors.Is(err, fs.ErrExist); err != nil && !exists {
			return err
		}
	}
	if exists {
		return fmt.Errorf("there is already a token named %q", t.Name)
	}
	s.tokens[t.Name] = t
	return nil
}

// RevokeToken takes effect within a second, and ends the connections that use the token.
func (s *State) RevokeToken(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.tokens[name]
	if s.dir != "" && tokenName.MatchString(name) {
		err := os.Remove(s.tokenPath(name))
		if found = !errors.Is(err, fs.ErrNotExist); err != nil && found {
			return err
		}
	}
	if !found {
		return errors.New("there is no token of that name")
	}
	delete(s.tokens, name)
	return nil
}

// Grants lists the tokens by name.
func (s *State) Grants() ([]Grant, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.load()
	var grants []Grant
	for _, name := range slices.Sorted(maps.Keys(s.tokens)) {
		grants = append(grants, s.tokens[name].Grant)
	}
	return grants, err
}

func (s *State) reload() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.load()
}

// load reads the tokens again. One that is damaged is reported, and grants nothing. What cannot be opened
// stays as it was, or running out of file descriptors would end every connection.
func (s *State) load() error {
	if s.dir == "" {
		return nil
	}
	entries, err := os.ReadDir(tokenDir(s.dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tokens := map[string]storedToken{}
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".json")
		if !ok {
			continue
		}
		var t storedToken
		readErr := readJSON(s.tokenPath(name), &t)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		_, unopened := errors.AsType[*fs.PathError](readErr)
		if old, known := s.tokens[name]; unopened && known {
			tokens[name] = old
		} else if readErr == nil {
			t.Name = name
			tokens[name] = t
		}
		err = errors.Join(err, readErr)
	}
	s.tokens = tokens
	return err
}

// authorize returns what the secret with this hash allows, as of the last reload.
func (s *State) authorize(hash []byte) (Grant, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tokens {
		if subtle.ConstantTimeCompare(t.Hash, hash) == 0 {
			continue
		}
		if !t.Expires.IsZero() && time.Now().After(t.Expires) {
			return Grant{}, &protocol.Error{Code: protocol.CodeUnauthorized, Msg: "the token has expired"}
		}
		return t.Grant, nil
	}
	return Grant{}, &protocol.Error{Code: protocol.CodeUnauthorized, Msg: "the token is unknown or has been revoked"}
}
