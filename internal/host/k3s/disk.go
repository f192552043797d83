package k3s

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

const maxFileSize = 1 << 20

// disk reads the host's files, and remembers every path that it looked at.
type disk struct {
	root    string
	sources []string
}

// path puts a host path under the root, which ".." does not leave.
func (d *disk) path(parts ...string) string {
	return filepath.Join(d.root, filepath.Join("/", filepath.Join(parts...)))
}

func (d *disk) watch(path string) string {
	d.sources = append(d.sources, path)
	return path
}

// read returns a file's text. Absence is not an error.
func (d *disk) read(path string) (text string, found bool, err error) {
	// Without O_NONBLOCK, a named pipe would wait for a writer for ever.
	f, err := os.OpenFile(d.watch(path), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", false, explain(path, err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return "", false, explain(path, err)
	}
	if len(data) > maxFileSize {
		return "", false, hint.With(fmt.Errorf("%s is larger than the limit of 1 MiB", path),
			"check that it is the file k3s is meant to read")
	}
	return strings.TrimPrefix(string(data), "\ufeff"), true, nil
}

// list returns the names of a folder's files, sorted. Absence is not an error.
func (d *disk) list(dir string) ([]string, error) {
	entries, err := os.ReadDir(d.watch(dir))
	var names []string
	for _, e := range entries {
		if !e.IsDir() {
			names = append(names, e.Name())
		}
	}
	return names, explain(dir, err)
}

// checkReadable accepts a folder that is absent, but not one that is closed to us.
func checkReadable(dir string) error {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return explain(dir, err)
	}
	return f.Close()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// explain words a failure to read path, and drops it if path is merely absent.
func explain(path string, err error) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	err = fmt.Errorf("cannot read %s: %w", path, err)
	if errors.Is(err, fs.ErrPermission) {
		return hint.With(err, "k3s keeps its files for root alone: run this with sudo")
	}
	return err
}
