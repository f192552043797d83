package standin

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

type loop struct {
	Config
	api     *api
	forced  bool
	handled map[string]time.Time // each file's mtime at its last good deploy
	// hostsStale spares an idle loop its requests: only a deploy can make a
	// coredns ConfigMap that lacks NodeHosts.
	hostsStale bool
}

// Run polls the manifests directory and deploys what it finds, until ctx ends.
func Run(ctx context.Context, c Config) error {
	api, err := connect(ctx, c)
	if err != nil {
		return err
	}
	defer api.broadcaster.Shutdown()
	api.cache.start(ctx)

	l := loop{Config: c, api: api, forced: true, handled: map[string]time.Time{}}
	for ctx.Err() == nil {
		began := time.Now()
		errs := l.pass(ctx)
		if len(errs) == 0 {
			l.forced = false
		}
		if l.hostsStale && !slices.Contains(c.Disable, "coredns") {
			// k3s does this outside the loop, so a failure is retried and fails no pass.
			l.hostsStale = api.writeNodeHosts(ctx) != nil
		}
		if c.OnPass != nil && ctx.Err() == nil {
			c.OnPass(began, errs)
		}
		select {
		case <-ctx.Done():
		case <-time.After(c.Poll):
		}
	}
	return nil
}

// pass works from one listing taken at its start, so files can change under it.
func (l *loop) pass(ctx context.Context) []error {
	mtimes, err := listFiles(l.manifests())
	if err != nil {
		return []error{err}
	}
	skipped := map[string]bool{}
	for name := range mtimes {
		if hidden, ok := strings.CutSuffix(path.Base(name), ".skip"); ok {
			skipped[hidden] = true
		}
	}

	var errs []error
	for _, name := range slices.Sorted(maps.Keys(mtimes)) {
		base, file := path.Base(name), filepath.Join(l.manifests(), name)
		switch {
		case l.inDisabledDir(name), isManifest(base) && slices.Contains(l.Disable, withoutExtension(base)):
			if err := l.api.remove(ctx, file); err != nil {
				errs = append(errs, fmt.Errorf("delete %s: %w", file, err))
			}
		case skipped[base], strings.HasPrefix(base, "."), !isManifest(base):
		case l.forced || l.changed(name, mtimes[name]):
			l.hostsStale = true
			if err := l.api.deploy(ctx, file, l.forced); err != nil {
				errs = append(errs, fmt.Errorf("deploy %s: %w", file, err))
				continue
			}
			l.handled[name] = mtimes[name]
		}
	}
	return errs
}

// changed distrusts the Unix epoch, which read-only stores give to every file.
func (l *loop) changed(name string, mtime time.Time) bool {
	return !mtime.Equal(l.handled[name]) || mtime.Equal(time.Unix(0, 0))
}

func isManifest(base string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(base)))
}

// listFiles maps the slash path of each file under dir to its mtime.
// Unlike k3s, it does not descend into a link to a directory.
func listFiles(dir string) (map[string]time.Time, error) {
	mtimes := map[string]time.Time{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		// A dangling link fails the whole pass.
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mtimes[name] = info.ModTime()
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", dir, err)
	}
	return mtimes, nil
}
