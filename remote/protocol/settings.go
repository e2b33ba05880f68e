package protocol

import (
	"fmt"
	"slices"
	"strings"
)

// SetSettings stores settings by position: "" where one is missing, else "=" and its value.
func (m *Statement) SetSettings(values map[string]string) error {
	m.Settings = make([]string, len(Settings))
	for name, value := range values {
		i := slices.IndexFunc(Settings, func(s string) bool { return len(s) == len(name) && strings.EqualFold(s, name) })
		if i < 0 {
			return fmt.Errorf("hybridduck: the setting %q cannot be sent to a site", name)
		}
		m.Settings[i] = "=" + value
	}
	return nil
}

// Setting returns the value of Settings[i], if the statement has one.
func (m *Statement) Setting(i int) (value string, ok bool) {
	if i >= len(m.Settings) {
		return "", false
	}
	return strings.CutPrefix(m.Settings[i], "=")
}
