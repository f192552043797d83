package helm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// ErrNoHelm marks a host that has no helm to run.
var ErrNoHelm = errors.New("there is no helm on the PATH")

// Patience is how long one run of helm may take. No run waits for a pod or a hook.
const Patience = time.Minute

type rendering struct {
	manifest *Manifest
	err      error
}

// Render returns the manifest that an upgrade to these values would install.
// It is a dry run against the cluster, as helm template knows neither the
// cluster's APIs nor what a chart looks up. Each is made once.
func (r *Release) Render(ctx context.Context, values Values) (*Manifest, error) {
	text, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	key := disk.Sum(text)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if known, ok := r.renders[key]; ok {
		return known.manifest, known.err
	}
	var out bytes.Buffer
	var manifest *Manifest
	if err = r.upgrade(ctx, values, &out, "--dry-run=server", "--output=json"); err == nil {
		var s stored
		if err = decodeJSON(&out, &s); err == nil {
			manifest, err = s.manifest(r.Namespace)
		}
		if err != nil {
			err = fmt.Errorf("%w: its dry run printed no release", ErrFailed)
		}
	}
	if err == nil || errors.Is(err, ErrFailed) {
		r.renders[key] = rendering{manifest, err}
	}
	return manifest, err
}

// Upgrade gives the release these values, and runs no hook. It overwrites
// whatever Drift lists. It fails with kube.ErrStale if the release has
// changed since it was read.
func (r *Release) Upgrade(ctx context.Context, api *kube.Client, values Values) error {
	next := r.Latest.Number + 1
	flags := []string{"--history-max=0", "--description=k3s-budget", fmt.Sprintf("--labels=%s=%d", ourLabel, next)}
	if r.serverSide {
		// Helm 4 would otherwise stop halfway, at the first field that someone else has set.
		var version bytes.Buffer
		if err := run(ctx, nil, &version, func(string) ([]string, error) { return []string{"version", "--short"}, nil }); err != nil {
			return err
		}
		if !strings.HasPrefix(version.String(), "v3.") {
			flags = append(flags, "--force-conflicts")
		}
	}
	if _, state, err := list(ctx, api, r.Namespace, r.Name); err != nil {
		return err
	} else if state != r.state {
		return fmt.Errorf("%s: %w", r, kube.ErrStale)
	}
	// An upgrade that has begun is better finished than left half done.
	ctx = context.WithoutCancel(ctx)
	err := r.upgrade(ctx, values, nil, flags...)
	if errors.Is(err, errKilled) {
		if now, _ := new(Cache).Read(ctx, api, r.Namespace, r.Name); now != nil && now.Latest.Number == next && now.Latest.Ours && now.Latest.Busy() {
			// Where this fails, the revision is found abandoned later.
			_ = now.Abandon(ctx, api)
		}
	}
	return err
}

// upgrade passes all values anew, since --reuse-values brings back keys that the operator has nulled.
func (r *Release) upgrade(ctx context.Context, values Values, stdout io.Writer, flags ...string) error {
	user, err := json.Marshal(values.User)
	if err != nil {
		return err
	}
	chart, err := r.chart.archive(values.Defaults)
	if err != nil {
		return fmt.Errorf("rebuild the chart: %w", err)
	}
	return run(ctx, user, stdout, func(dir string) ([]string, error) {
		kubeconfig, err := r.kubeconfigIn(dir)
		if err != nil {
			return nil, err
		}
		path := filepath.Join(dir, "chart.tgz")
		args := []string{"upgrade", "--kubeconfig=" + kubeconfig, "--namespace=" + r.Namespace, "--reset-values", "--no-hooks", "--values=-"}
		return slices.Concat(args, flags, []string{"--", r.Name, path}), os.WriteFile(path, chart, 0o600)
	})
}

// run gives helm a private folder for all its state, which prepare may add to.
func run(ctx context.Context, stdin []byte, stdout io.Writer, prepare func(dir string) (args []string, err error)) error {
	program, err := exec.LookPath("helm")
	if err != nil {
		return hint.With(ErrNoHelm, "install helm 3.13 or later")
	}
	dir, err := os.MkdirTemp("", "k3s-budget-helm-")
	if err != nil {
		return fmt.Errorf("make a folder for helm: %w", err)
	}
	defer os.RemoveAll(dir)
	args, err := prepare(dir)
	if err != nil {
		return err
	}
	// Pipes would break if we were killed: helm would read no values, or die at its next warning.
	in, err := nameless(dir, stdin)
	if err != nil {
		return err
	}
	defer in.Close()
	said, err := nameless(dir, nil)
	if err != nil {
		return err
	}
	defer said.Close()

	limited, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	cmd := exec.CommandContext(limited, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = in, stdout, said, environment(dir)
	// In a group of its own, helm is out of reach of the terminal's Ctrl-C.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	var exit *exec.ExitError
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		return nil
	case !errors.As(err, &exit):
		return fmt.Errorf("%w: %w", ErrFailed, err)
	case limited.Err() != nil:
		return fmt.Errorf("%w after %s without a result", errKilled, Patience)
	case !exit.Exited():
		return errKilled
	}
	text, err := io.ReadAll(io.NewSectionReader(said, 0, 1<<20))
	if err != nil {
		return err
	}
	return fault(string(text))
}

// nameless returns a file that holds data and vanishes once closed.
func nameless(dir string, data []byte) (*os.File, error) {
	f, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(f.Name()); err == nil {
		_, err = f.WriteAt(data, 0)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// environment drops every setting that could lead helm to another cluster,
// store or plugin. The rest stays, for the kubeconfig's credential helpers.
func environment(dir string) []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HELM_") || strings.HasPrefix(v, "KUBE") })
	for _, name := range []string{"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"} {
		env = append(env, name+"="+dir)
	}
	return env
}
