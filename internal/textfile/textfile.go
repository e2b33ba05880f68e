// Package textfile reads text as editors and shells save it.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine is far more than any token or URL needs.
const maxLine = 64 << 10

// Read returns all of r without its byte-order mark. Text that is marked as UTF-16 is converted to UTF-8,
// and any other is left as it is. Text of more than limit bytes is an error.
func Read(r io.Reader, limit int64) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(text)) > limit {
		return "", fmt.Errorf("the file is longer than %d bytes", limit)
	}
	return string(text), err
}

// ReadFile is Read for the file at path.
func ReadFile(path string, limit int64) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return Read(f, limit)
}

// Line returns the one line of a file, such as a token or a URL, without the white space around it.
// Its errors repeat none of the contents.
func Line(path string) (string, error) {
	text, err := ReadFile(path, maxLine)
	switch text = strings.TrimSpace(text); {
	case err != nil:
		return "", err
	case text == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsAny(text, "\r\n"):
		return "", fmt.Errorf("%s must hold one line", path)
	}
	return text, nil
}
