package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/fsnotify/fsnotify"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
)

// fileWatch reports changes to a set of files and folder trees. It watches
// their folders, so a file may be replaced by rename, or not exist yet.
type fileWatch struct {
	watcher *fsnotify.Watcher
	paths   atomic.Pointer[[]string]
}

const inotifyHint = "raise fs.inotify.max_user_instances and max_user_watches"

func watchFiles(kick func()) (*fileWatch, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, hint.With(fmt.Errorf("watch files: %w", err), inotifyHint)
	}
	w := &fileWatch{watcher: watcher}
	w.paths.Store(new([]string))
	go func() {
		for {
			select {
			case event, open := <-watcher.Events:
				if !open {
					return
				}
				// A write that fails on a full disk must not wake the agent to try it again.
				if w.concerns(event.Name) && !disk.Temporary(event.Name) {
					kick()
				}
			case <-watcher.Errors:
				// After an overflow, anything may have changed.
				kick()
			}
		}
	}()
	return w, nil
}

func (w *fileWatch) close() { _ = w.watcher.Close() }

func (w *fileWatch) concerns(name string) bool {
	inside := func(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
	name = filepath.Clean(name)
	return slices.ContainsFunc(*w.paths.Load(), func(path string) bool { return inside(name, path) || inside(path, name) })
}

// follow sets what is watched. It runs in every pass, as a watch dies with its folder.
func (w *fileWatch) follow(paths []string) error {
	var all []string
	for _, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		all = append(all, path)
		if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
			all = append(all, target)
		}
	}
	w.paths.Store(&all)
	dirs := map[string]bool{}
	var failure error
	// Each folder is watched before it is listed, so that none made meanwhile is missed.
	watch := func(dir string) {
		dirs[dir] = true
		if err := w.watcher.Add(dir); err != nil && failure == nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
			failure = hint.With(fmt.Errorf("watch %s: %w", dir, err), inotifyHint)
		}
	}
	for _, path := range all {
		for dir := ""; dir != nearestDir(filepath.Dir(path)); {
			dir = nearestDir(filepath.Dir(path))
			watch(dir)
		}
		// What cannot be walked is reported by whoever reads it.
		_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				watch(name)
			}
			return nil
		})
	}
	for _, dir := range w.watcher.WatchList() {
		if !dirs[dir] {
			_ = w.watcher.Remove(dir) // It may have gone by itself.
		}
	}
	return failure
}

func nearestDir(path string) string {
	for {
		if info, err := os.Stat(path); err == nil && info.IsDir() || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}
