package k3s

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// unitDirs is systemd's search path for system units, strongest first.
var unitDirs = []string{
	"/etc/systemd/system", "/run/systemd/system",
	"/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system",
}

// directive is one assignment in a [Service] section.
type directive struct {
	value, file string
	line        int
}

// directives holds the assignments in force, by key and in order.
type directives map[string][]directive

// unitFiles returns the files with a wanted name in dirs. Of two with the same
// name, the one in the earlier folder hides the other.
func unitFiles(d *disk, dirs []string, wanted func(name string) bool) ([]string, error) {
	byName := map[string]string{}
	for _, dir := range dirs {
		names, err := d.list(d.path(dir))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if byName[name] == "" && wanted(name) {
				byName[name] = d.path(dir, name)
			}
		}
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return files, nil
}

// readUnit merges a unit file and its drop-ins. A masked unit has no directives.
func readUnit(d *disk, file string) (directives, error) {
	text, _, err := d.read(file)
	if err != nil || text == "" {
		return nil, err
	}
	unit := directives{}
	unit.merge(file, text)

	var dirs []string
	for _, dir := range unitDirs {
		dirs = append(dirs, filepath.Join(dir, filepath.Base(file)+".d"))
	}
	dropIns, err := unitFiles(d, dirs, func(name string) bool { return strings.HasSuffix(name, ".conf") && name[0] != '.' })
	if err != nil {
		return nil, err
	}
	for _, dropIn := range dropIns {
		if text, _, err = d.read(dropIn); err != nil {
			return nil, err
		}
		unit.merge(dropIn, text)
	}
	return unit, nil
}

// merge reads one file as systemd does. go-systemd's parser does not: it ends
// a command at a comment line or a CRLF, and fails on lines that systemd skips.
func (u directives) merge(file, text string) {
	var (
		section string
		joined  strings.Builder
		first   int
	)
	for i, line := range strings.Split(text+"\n\n", "\n") {
		line = strings.TrimSuffix(line, "\r")
		if trimmed := strings.TrimSpace(line); trimmed != "" && (trimmed[0] == '#' || trimmed[0] == ';') {
			continue
		}
		if joined.Len() == 0 {
			first = i + 1
		}
		// Only a backslash at the very end continues a line. With a note after
		// it, the command ends there and systemd ignores the remaining lines.
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			joined.WriteString(line[:len(line)-1] + " ")
			continue
		}
		line = strings.TrimSpace(joined.String() + line)
		joined.Reset()
		key, value, assigns := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch {
		case strings.HasPrefix(line, "["):
			section = line
		case section != "[Service]" || !assigns:
		case value == "":
			delete(u, key)
		default:
			u[key] = append(u[key], directive{value, file, first})
		}
	}
}
