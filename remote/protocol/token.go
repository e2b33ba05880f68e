package protocol

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"strings"
)

// A Token is a secret and, for a server with its own key, the pin of that key. Both are base64url.
type Token struct{ Secret, Pin string }

var errBadToken = errors.New("the token is malformed")

// ParseToken reads SECRET or SECRET.PIN. Its error does not repeat the text.
func ParseToken(text string) (Token, error) {
	secret, pin, pinned := strings.Cut(Trim(text), ".")
	if _, err := base64.RawURLEncoding.DecodeString(secret); err != nil || secret == "" || len(secret) > 256 {
		return Token{}, errBadToken
	}
	if sum, err := base64.RawURLEncoding.DecodeString(pin); pinned && (err != nil || len(sum) != sha256.Size) {
		return Token{}, errBadToken
	}
	return Token{secret, pin}, nil
}

// Trim removes the white space and byte order mark that files and shells leave around a token or a URL.
func Trim(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(text), "\ufeff"))
}

// Text is the inverse of ParseToken. It is not named String, so that no formatter calls it.
func (t Token) Text() string {
	if t.Pin == "" {
		return t.Secret
	}
	return t.Secret + "." + t.Pin
}

// Pin returns the pin of a certificate's key.
func Pin(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}
