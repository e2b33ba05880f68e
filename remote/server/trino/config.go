package trino

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"
)

// Scheme starts the URL of a Trino catalog.
const Scheme = "trino://"

const defaultTimeout = 10 * time.Second

type config struct {
	user, addr      string
	catalog, schema string // schema is empty for all
	tls             *tls.Config
	passwordFile    string
	jwtFile         string
	timeout         time.Duration
}

// parseURL gives errors that hold no part of the URL, in case it has a secret in it.
func parseURL(text string) (c config, err error) {
	u, err := url.Parse(text)
	if err != nil || !strings.HasPrefix(text, Scheme) {
		return c, errors.New("it is not trino://USER@HOST:PORT/CATALOG")
	}
	path := strings.Split(strings.Trim(u.Path, "/"), "/")
	switch _, hasPassword := u.User.Password(); {
	case hasPassword:
		return c, errors.New("a password in it would show in the list of processes: use password_file")
	case u.User.Username() == "" || u.Hostname() == "" || u.Port() == "" || path[0] == "" || len(path) > 2:
		return c, errors.New("it needs a user, a host, a port and a catalog: trino://USER@HOST:PORT/CATALOG[/SCHEMA]")
	}
	c = config{user: u.User.Username(), addr: u.Host, catalog: strings.ToLower(path[0]), timeout: defaultTimeout}
	if len(path) == 2 {
		c.schema = strings.ToLower(path[1])
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return c, errors.New("its options are not NAME=VALUE&NAME=VALUE")
	}
	var useTLS, caFile, timeout string
	known := map[string]*string{"tls": &useTLS, "ca_file": &caFile, "password_file": &c.passwordFile, "jwt_file": &c.jwtFile, "timeout": &timeout}
	for name := range options {
		if known[name] == nil {
			return c, errors.New("its options are tls, ca_file, password_file, jwt_file and timeout")
		}
		*known[name] = options.Get(name)
	}
	if timeout != "" {
		if c.timeout, err = time.ParseDuration(timeout); err != nil || c.timeout <= 0 {
			return c, errors.New("timeout must be a duration such as 30s")
		}
	}
	needsTLS := cmp.Or(caFile, c.passwordFile, c.jwtFile) != ""
	switch local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback(); {
	case c.passwordFile != "" && c.jwtFile != "":
		return c, errors.New("it has both password_file and jwt_file")
	case useTLS == "off" && needsTLS:
		return c, errors.New("ca_file, password_file and jwt_file need TLS")
	case useTLS == "off", useTLS == "" && local && !needsTLS:
		return c, nil
	case useTLS != "" && useTLS != "on":
		return c, errors.New("tls must be on or off")
	}
	c.tls, err = tlsConfig(caFile)
	return c, err
}

func tlsConfig(caFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return config, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, errors.New("ca_file holds no PEM certificate")
	}
	return config, nil
}
