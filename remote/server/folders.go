package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// folders are those whose files a statement may read. DuckDB's own list is not enough: it also holds the
// databases and the temporary folder, and it allows writes. So a path must be a constant, and is checked here
// before each use.
type folders struct {
	named, resolved []string // absolute, as given and without links
	// inWorkingDir holds the names of the served files that a bare name could reach.
	inWorkingDir map[string]bool
}

// readerRules allow the functions that only read the files of their first argument.
var readerRules = each(`read_csv read_csv_auto sniff_csv read_text read_blob glob
	read_json read_json_auto read_json_objects read_json_objects_auto read_ndjson read_ndjson_auto read_ndjson_objects
	read_parquet parquet_scan parquet_schema parquet_metadata parquet_file_metadata parquet_kv_metadata parquet_full_metadata`,
	constant(0, func(in *inspection, path string) error { return in.files([]string{path}) }))

// newFolders refuses a folder that would give away one of the server's own files.
func newFolders(config *Config) (*folders, error) {
	f := &folders{inWorkingDir: map[string]bool{}}
	working := resolve(".")
	type secret struct{ path, what string }
	// DuckDB looks for a name like data.csv in the working folder, and no guard can tell that from a table's.
	private := []secret{{os.TempDir(), "the temporary folder"}, {working, "the working folder"}}
	if config.StateDir != "" {
		private = append(private, secret{config.StateDir, "the state folder"})
	}
	for _, path := range config.PrivateFiles {
		private = append(private, secret{path, "the private file " + path})
	}
	for _, d := range config.Databases {
		if d.Path == "" || strings.HasPrefix(d.Path, ":memory:") {
			continue
		}
		private = append(private, secret{d.Path, "the database " + d.Name})
		path := resolve(d.Path)
		if name := fold(filepath.Base(path)); filepath.Dir(path) == working && (databaseName.MatchString(name) || dataName.MatchString(name)) {
			f.inWorkingDir[name] = true
		}
	}
	for _, dir := range config.AllowDirs {
		named, err := filepath.Abs(dir)
		if info, statErr := os.Stat(dir); err != nil || statErr != nil {
			return nil, fmt.Errorf("cannot open a folder for reading: %w", errors.Join(err, statErr))
		} else if !info.IsDir() {
			return nil, fmt.Errorf("cannot open %s for reading: it is not a folder", dir)
		}
		resolved := resolve(dir)
		for _, p := range private {
			if within(resolved, resolve(p.path)) {
				return nil, fmt.Errorf("cannot open %s for reading: it holds %s", dir, p.what)
			}
		}
		if config.StateDir != "" && within(resolve(tokenDir(config.StateDir)), resolved) {
			return nil, fmt.Errorf("cannot open %s for reading: it holds the tokens", dir)
		}
		f.named, f.resolved = append(f.named, named), append(f.resolved, resolved)
	}
	return f, nil
}

// resolve makes a path absolute and follows the links in as much of it as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(resolved) {
		return resolved
	}
	abs, _ := filepath.Abs(path) // It fails only without a working folder, and then no relative path works.
	if resolved, err := filepath.EvalSymlinks(abs); err == nil || filepath.Dir(abs) == abs {
		return resolved
	}
	return filepath.Join(resolve(filepath.Dir(abs)), filepath.Base(abs))
}

func within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

func (f *folders) open() bool { return len(f.named) > 0 }

func errFile(path string) error {
	return refusal("%.200q is not an absolute path, without .., to files in a folder that the site has opened", path)
}

// root returns the folder in which a path lies, going by its text alone.
func (f *folders) root(path string) (dir string, ok bool) {
	if !filepath.IsAbs(path) || strings.Contains(path, `\`) || slices.Contains(strings.Split(path, "/"), "..") {
		return "", false
	}
	for _, dir := range slices.Concat(f.named, f.resolved) {
		if within(dir, path) {
			return dir, true
		}
	}
	return "", false
}

func (f *folders) lists(path string) bool {
	_, ok := f.root(path)
	return ok
}

// check looks whether each file that the paths or patterns may match is a plain one in a folder.
func (f *folders) check(paths []string) error {
	for _, path := range paths {
		dir, _ := f.root(path)
		rel, err := filepath.Rel(dir, path)
		if err != nil || !f.contained(resolve(dir), strings.Split(rel, "/"), map[[2]string]bool{}) {
			return refusal("%.200q leads to something that is not a plain file in the folders that the site has opened", path)
		}
	}
	return nil
}

// contained follows a pattern from path, which holds no links. It matches at least what DuckDB would.
func (f *folders) contained(path string, pattern []string, seen map[[2]string]bool) bool {
	if !slices.ContainsFunc(f.resolved, func(dir string) bool { return within(dir, path) }) {
		return false
	}
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() { // DuckDB reports what is missing.
		return err != nil || info.Mode().IsRegular()
	}
	if len(pattern) == 0 { // A reader takes a folder for all that is in it.
		pattern = []string{"**"}
	}
	key := [2]string{path, strings.Join(pattern, "/")}
	if seen[key] {
		return true
	}
	seen[key] = true
	rest := pattern[1:]
	if pattern[0] == "**" {
		rest = pattern
	}
	for _, name := range matches(path, pattern[0]) {
		next, err := filepath.EvalSymlinks(filepath.Join(path, name))
		if _, missing := os.Lstat(filepath.Join(path, name)); errors.Is(missing, fs.ErrNotExist) {
			continue
		}
		if err != nil || !f.contained(next, rest, seen) {
			return false
		}
	}
	return true
}

// matches returns the entries of dir that one part of a pattern may stand for.
func matches(dir, part string) (names []string) {
	if !strings.ContainsAny(part, "*?[") {
		return []string{part}
	}
	if part = strings.ReplaceAll(part, "?", "*"); strings.Contains(part, "[") {
		part = "*"
	}
	entries, _ := os.ReadDir(dir) // What the server cannot list, DuckDB cannot either.
	for _, entry := range entries {
		if ok, _ := filepath.Match(part, entry.Name()); ok {
			names = append(names, entry.Name())
		}
	}
	return names
}

// A fileKind says what DuckDB would make of a name in FROM that is no table's.
type fileKind uint8

const (
	notFile fileKind = iota
	dataFile
	databaseFile
)

const (
	dataEndings     = "csv|tsv|parquet|json|jsonl|ndjson"
	databaseEndings = "db|duckdb|ddb"
)

var (
	dataName     = regexp.MustCompile(`\.(` + dataEndings + `)(\.gz|\.zst)?($|\?)`)
	databaseName = regexp.MustCompile(`\.(` + databaseEndings + `)($|\?)`)
	endings      = set(strings.ReplaceAll(dataEndings+"|"+databaseEndings, "|", " "))
)

// kindOf leaves to DuckDB the names without a slash, which it can only refuse.
func (f *folders) kindOf(name string) fileKind {
	switch name = fold(name); {
	case !strings.Contains(name, "/") && !f.inWorkingDir[name]:
		return notFile
	case databaseName.MatchString(name):
		return databaseFile
	case dataName.MatchString(name):
		return dataFile
	}
	return notFile
}

// mayNameFile is true of any folded text in which a FROM item is a path.
func mayNameFile(text string) bool {
	if strings.Contains(text, "/") {
		for word := range words(text) {
			if endings[word] {
				return true
			}
		}
	}
	return false
}
