// Package engine picks each entry's route, builds a plan, checks it and runs
// it. Commands and the agent take the same steps, so either can finish what
// the other began.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/k3s"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
	"github.com/k3s-budget/k3s-budget/internal/route/kubelet"
)

// Options are the flags that every command takes.
type Options struct {
	Root, DataDir, Kubeconfig string
	// Budget is the file as typed, or "" for the default.
	Budget  string
	Offline bool
}

// BudgetPath is the budget file, which need not exist.
func (o Options) BudgetPath() string {
	if o.Budget != "" {
		return o.Budget
	}
	return filepath.Join(o.Root, "/etc/k3s-budget/budget.yaml")
}

// Engine works on this host's k3s and its cluster.
type Engine struct {
	// Host is nil on a workstation.
	Host *k3s.Host
	// API is nil without a cluster, and Away then says why.
	API  *kube.Client
	Away error

	options  Options
	state    state.Dir
	warnings []error
	releases helm.Cache
	// private, if set, stands in for the record.
	private *record.Snapshot
}

// Open finds k3s and connects to the cluster. An absent cluster is no error on a server.
func Open(ctx context.Context, options Options) (*Engine, error) {
	e := &Engine{options: options}
	host, err := k3s.Find(k3s.Options{Root: options.Root, DataDir: options.DataDir})
	kubeconfig := options.Kubeconfig
	switch remote := kubeconfig != "" && !options.Offline; {
	case remote && (errors.Is(err, k3s.ErrAbsent) || errors.Is(err, k3s.ErrAgentOnly)):
	case err != nil:
		return nil, err
	case options.DataDir != "" && !exists(options.DataDir):
		return nil, hint.With(fmt.Errorf("%w: there is no %s", k3s.ErrAbsent, options.DataDir), "check --data-dir, or leave it out to use k3s's own setting")
	case remote && kube.Unrelated(kubeconfig, host.Kubeconfig):
		e.warnings = append(e.warnings, fmt.Errorf("%s is not for this host's k3s, so the files here are left out", kubeconfig))
	default:
		e.Host, e.state = host, state.Under(options.Root)
		if kubeconfig == "" {
			kubeconfig = host.Kubeconfig
		}
	}
	if options.Kubeconfig != "" && !options.Offline && !exists(kubeconfig) {
		return nil, hint.With(fmt.Errorf("%w: there is no kubeconfig at %s", kube.ErrAway, kubeconfig), "check --kubeconfig")
	}
	if options.Offline {
		e.Away = errors.New("--offline was given")
		return e, nil
	}
	e.API, e.Away = kube.Connect(ctx, kubeconfig)
	if e.Away != nil && (e.Host == nil || !errors.Is(e.Away, kube.ErrAway)) {
		return nil, e.Away
	}
	return e, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// reconnect takes up new certificates, if the same cluster answers to them.
func (e *Engine) reconnect(ctx context.Context) {
	if api, err := kube.Connect(ctx, e.API.Kubeconfig); err == nil && api.ID == e.API.ID {
		e.API = api
	}
}

// needCluster refuses to go on without a cluster, unless that was asked for.
func (e *Engine) needCluster() error {
	if e.API != nil || e.options.Offline {
		return nil
	}
	return hint.With(e.Away, "start k3s, or pass --offline to work on the files alone")
}

func (e *Engine) store() record.Store { return record.Store{API: e.API, Dir: string(e.state)} }

// Record reads what is applied. Where the record has lost an entry, our file on
// disk says what is in force.
func (e *Engine) Record(ctx context.Context) (*record.Snapshot, error) {
	if e.private != nil {
		return e.private, nil
	}
	snap, err := e.store().Load(ctx)
	if err != nil || e.Host == nil {
		return snap, err
	}
	if e.API == nil && !exists(e.Host.DataDir) {
		// k3s has yet to start, so what is known of a cluster is of an earlier one.
		snap.ForgetCluster()
	}
	held := e.manifests().Held()
	if reserved := kubelet.Held(e.Host); reserved != nil {
		held[budget.Reserved] = reserved
	}
	for name, entry := range held {
		if snap.Items[name] == nil {
			snap.Items[name] = &record.Item{Applied: record.To(entry)}
		}
	}
	return snap, nil
}

// Files lists the files and folders whose change can alter what the engine does.
func (e *Engine) Files() []string {
	if e.Host == nil {
		return []string{e.options.Kubeconfig}
	}
	return append([]string{e.Host.Manifests, kubelet.Dir(e.Host), e.Host.Kubeconfig, e.store().CachePath(), e.state.Path("stock")}, e.Host.Sources...)
}

func (e *Engine) lock(ctx context.Context) (unlock func(), err error) {
	if e.Host == nil {
		return func() {}, nil
	}
	return e.state.Lock(ctx)
}

func (e *Engine) locked(ctx context.Context, do func(context.Context) error) error {
	unlock, err := e.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return do(ctx)
}

// update changes the record, starting over when another server gets in first.
func (e *Engine) update(ctx context.Context, change func(*record.Snapshot) error) error {
	unlock, err := e.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	for {
		snap, err := e.Record(ctx)
		if err == nil {
			err = change(snap)
		}
		if err == nil {
			err = snap.Save(ctx)
		}
		if !errors.Is(err, kube.ErrStale) {
			return err
		}
	}
}
