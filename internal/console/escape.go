package console

import (
	"fmt"
	"strings"
	"unicode"
)

// unsafe reports whether a terminal may take r as a command, or reorder the text around it.
func unsafe(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape makes text safe to show on one line of a terminal. Its escapes are JSON's.
func Escape(text string) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if i := strings.IndexRune("\n\r\t", r); i >= 0 {
			b.WriteString(`\` + "nrt"[i:i+1])
		} else if unsafe(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Lines is Escape for a message of several lines.
func Lines(text string) []string {
	lines := strings.Split(strings.TrimRight(text, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = Escape(strings.ReplaceAll(strings.TrimSuffix(line, "\r"), "\t", " "))
	}
	return lines
}
