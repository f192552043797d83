// Package standin plays the part of a k3s server in tests: it stages stock
// manifests and runs the deploy loop, on the apply library and the Addon type
// that k3s uses. It shares no code with the product, so that a mistaken belief
// about k3s has to be made twice to go unnoticed.
package standin

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Config describes one start of a server.
type Config struct {
	DataDir    string
	Kubeconfig string
	Node       string
	Stock      string // a directory laid out like server/manifests
	Disable    []string
	Poll       time.Duration
	// CachePaused, if set, holds back the cache of Addons while it returns true.
	CachePaused func() bool
	// OnPass, if set, hears of every pass that ran to its end.
	OnPass func(began time.Time, errs []error)
}

func (c Config) manifests() string {
	return filepath.Join(c.DataDir, "server", "manifests")
}

// Stage rewrites every stock file that is not disabled, skipped ones included.
func Stage(c Config) error {
	names, err := c.staged()
	if err != nil {
		return err
	}
	return c.stageAll(names)
}

// StageUntil stages as a server does that dies after writing size bytes of
// file, a slash path under the manifests directory.
func StageUntil(c Config, file string, size int) error {
	names, err := c.staged()
	if err != nil {
		return err
	}
	at := slices.Index(names, file)
	if at < 0 {
		return fmt.Errorf("%s is not among the staged files %v", file, names)
	}
	if err := c.stageAll(names[:at]); err != nil {
		return err
	}
	content, err := os.ReadFile(filepath.Join(c.Stock, file))
	if err != nil {
		return err
	}
	return c.writeInPlace(file, content[:min(size, len(content))])
}

func (c Config) staged() ([]string, error) {
	var names []string
	err := fs.WalkDir(os.DirFS(c.Stock), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if !c.inDisabledDir(name) && !slices.Contains(c.Disable, withoutExtension(name)) {
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list stock in %s: %w", c.Stock, err)
	}
	slices.Sort(names)
	return names, nil
}

func (c Config) stageAll(names []string) error {
	if err := os.MkdirAll(c.manifests(), 0o700); err != nil {
		return err
	}
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(c.Stock, name))
		if err != nil {
			return err
		}
		if err := c.writeInPlace(name, content); err != nil {
			return err
		}
	}
	return nil
}

// writeInPlace truncates and writes with no rename, so that a reader can catch
// the file half written, as it can under k3s.
func (c Config) writeInPlace(name string, content []byte) error {
	target := filepath.Join(c.manifests(), name)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o600)
}

func (c Config) inDisabledDir(name string) bool {
	return slices.ContainsFunc(c.Disable, func(dir string) bool { return strings.HasPrefix(name, dir+"/") })
}

func withoutExtension(name string) string {
	return strings.TrimSuffix(name, path.Ext(name))
}
