package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/hybridduck/hybridduck/remote/protocol"
)

// Settings names the DuckDB settings that a Header may carry.
var Settings = protocol.Settings

// Config says how to reach a site.
type Config struct {
	// Addr is HOST:PORT.
	Addr  string
	Token string
	// TokenFunc, if set, is asked for the token at each dial.
	TokenFunc func(context.Context) (string, error)
	// TLS is the base of the TLS configuration. A token's pin replaces the check of the certificate chain.
	TLS *tls.Config
	// ConnectTimeout is how long to try the site. Zero means ten seconds.
	ConnectTimeout time.Duration
}

// ParseURL reads quic://[TOKEN@]HOST:PORT. Its errors repeat no part of the text.
func ParseURL(url string) (Config, error) {
	rest, ok := strings.CutPrefix(protocol.Trim(url), "quic://")
	if !ok {
		return Config{}, errors.New("a site's URL must start with quic://")
	}
	c := Config{Addr: strings.TrimSuffix(rest, "/")}
	if token, addr, ok := strings.Cut(c.Addr, "@"); ok {
		c.Token, c.Addr = token, addr
	}
	host, port, err := net.SplitHostPort(c.Addr)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" || strings.ContainsAny(host, "@/?# ") {
		return Config{}, errors.New("a site's URL must end with HOST:PORT")
	}
	return c, nil
}

var errWrongKey = errors.New("the server's key is not the one in the token")

// credentials returns the secret to present, and how to verify the server first.
func (c Config) credentials(ctx context.Context) (secret string, tlsConfig *tls.Config, err error) {
	text := c.Token
	if c.TokenFunc != nil {
		if text, err = c.TokenFunc(ctx); err != nil {
			return "", nil, fmt.Errorf("the token callback failed: %w", err)
		}
	}
	if text == "" {
		return "", nil, errors.New("there is no token")
	}
	token, err := protocol.ParseToken(text)
	if err != nil {
		return "", nil, err
	}
	if tlsConfig = c.TLS.Clone(); tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS13}
	}
	if tlsConfig.ServerName == "" {
		tlsConfig.ServerName, _, _ = net.SplitHostPort(c.Addr) // The dial reports a bad address.
	}
	if token.Pin != "" {
		also := tlsConfig.VerifyConnection
		tlsConfig.InsecureSkipVerify = true
		tlsConfig.VerifyConnection = func(s tls.ConnectionState) error {
			if len(s.PeerCertificates) == 0 || protocol.Pin(s.PeerCertificates[0]) != token.Pin {
				return errWrongKey
			}
			if also != nil {
				return also(s)
			}
			return nil
		}
	}
	return token.Secret, tlsConfig, nil
}
