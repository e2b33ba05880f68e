package shell

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// maxHistory is how many statements can be recalled.
const maxHistory = 1000

// A history keeps statements in a file, one JSON string on each line. Shells that share it only append.
type history struct {
	path    string // empty if there is no file
	failure string // why not
	entries []string
	at      int    // the entry in the editor, or len(entries) for the draft
	draft   string // what the editor held before the user went back
}

func loadHistory(path string) (*history, error) {
	h := &history{path: path}
	if path == "" {
		return h, nil
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		var sql string
		if json.Unmarshal([]byte(line), &sql) == nil { // A crash may have cut a line short.
			h.entries = append(h.entries, sql)
		}
	}
	h.entries = h.entries[max(0, len(h.entries)-maxHistory):]
	h.at = len(h.entries)
	return h, nil
}

// credential finds the statements that stay out of the file.
var credential = regexp.MustCompile(`(?i)secret|password|token|encryption_key|://[^/\s]*@`)

// remember makes text the latest entry, but not in the file. It reports whether that is a change.
func (h *history) remember(text string) bool {
	if h.at < len(h.entries) && h.draft != "" {
		h.entries = append(h.entries, h.draft) // Else it would be lost.
	}
	fresh := text != "" && (len(h.entries) == 0 || h.entries[len(h.entries)-1] != text)
	if fresh {
		h.entries = append(h.entries, text)
	}
	h.at = len(h.entries)
	return fresh
}

func (h *history) add(sql string) error {
	if !h.remember(sql) || h.path == "" || credential.MatchString(sql) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(h.path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(h.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(f)
	encoder.SetEscapeHTML(false)
	return errors.Join(encoder.Encode(sql), f.Close())
}

// step returns the editor's next text, going back for -1 and forward for +1. It passes over the present text.
func (h *history) step(by int, present string) string {
	if h.at == len(h.entries) {
		h.draft = present
	}
	for at := h.at + by; at >= 0 && at <= len(h.entries); at += by {
		if at == len(h.entries) {
			h.at = at
			return h.draft
		} else if h.entries[at] != present {
			h.at = at
			return h.entries[at]
		}
	}
	return present
}
