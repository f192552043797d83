package kubelet

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/host/k3s"
)

// flagsPath is our file among k3s's own drop-ins. k3s's kubectl reads those
// for every user, and fails if it cannot.
func flagsPath(host *k3s.Host) string { return filepath.Join(host.Config+".d", stem+".yaml") }

// wrongModes returns the modes that our file at path and its folder should
// have, where they do not. A folder with anybody else's files may be closed on purpose.
func wrongModes(path string) map[string]fs.FileMode {
	wrong, dir := map[string]fs.FileMode{}, filepath.Dir(path)
	has := func(path string, mode fs.FileMode) bool {
		info, err := os.Lstat(path)
		return err == nil && info.Mode() == mode
	}
	if has(path, disk.Private.File) {
		wrong[path] = disk.Public.File
	}
	entries, err := os.ReadDir(dir)
	shared := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != filepath.Base(path) })
	if err == nil && !shared && has(dir, fs.ModeDir|disk.Private.Dir) {
		wrong[dir] = disk.Public.Dir
	}
	return wrong
}

func fixModes(path string) error {
	for name, mode := range wrongModes(path) {
		if err := os.Chmod(name, mode); err != nil {
			return err
		}
	}
	return nil
}
