// Package agent is the daemon that holds the applied budget. It has no logic
// for single events: any change on disk or in the cluster only means "look at
// everything again, once it is quiet".
package agent

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/engine"
	"github.com/k3s-budget/k3s-budget/internal/host/state"
	"github.com/k3s-budget/k3s-budget/internal/relief"
)

// Mode is how much the agent may do.
type Mode string

const (
	// Hold restores what was applied, and only logs edits of the budget file.
	Hold Mode = state.Hold
	// Apply also applies each edit of the budget file, once.
	Apply Mode = state.Apply
	// DryRun writes nothing.
	DryRun Mode = state.DryRun
)

// Config is what Run needs.
type Config struct {
	Options engine.Options
	Mode    Mode
	Log     *slog.Logger
	// Supervisor, if set, is kept informed.
	Supervisor Supervisor
	// Reload asks for a pass at once, with all that stands logged afresh and any back-off ended.
	Reload <-chan os.Signal
	// Measure turns the sampling of use on.
	Measure bool
	// Listen is the address at which to serve metrics, or "" for none.
	Listen string
}

// Supervisor is the service manager. Only the loop that does the work calls
// it, so a loop that hangs falls silent.
type Supervisor interface {
	// Ready is called once, before the first pass, whether or not k3s is there.
	Ready()
	// Alive is called at least every 10 s while idle, and between the steps of a pass.
	Alive()
	// Status says in one line what is held or pending.
	Status(line string)
}

type unsupervised struct{}

func (unsupervised) Ready()        {}
func (unsupervised) Alive()        {}
func (unsupervised) Status(string) {}

const (
	// resync catches whatever no watch reports.
	resync = 5 * time.Minute
	// busy is the pace while a change is under way, as rollouts are not watched.
	busy = time.Second
	// A burst of events has ended after a pause of quiet, or after burst at the latest.
	quiet, burst = 50 * time.Millisecond, 500 * time.Millisecond
	// maxRetry is the slowest pace while k3s or its API is away.
	maxRetry  = 10 * time.Second
	heartbeat = 10 * time.Second
)

type agent struct {
	Config
	state   state.Dir
	kicks   chan struct{}
	files   *fileWatch
	objects *objectWatch
	journal *journal
	fights  map[string]*fight
	churn   relief.Churn
	// retry is the present pace of trying again, and zero while all is well.
	retry time.Duration
}

// Run holds the budget until ctx ends.
func Run(ctx context.Context, config Config) error {
	a := &agent{
		Config: config, state: state.Under(config.Options.Root), kicks: make(chan struct{}, 1),
		journal: &journal{log: config.Log}, fights: map[string]*fight{},
	}
	release, err := a.state.ClaimAgent(ctx, string(a.Mode))
	if err != nil {
		return err
	}
	defer release()
	if a.files, err = watchFiles(a.kick); err != nil {
		return err
	}
	defer a.files.close()
	a.objects = &objectWatch{kick: a.kick}
	defer a.objects.close()
	stopMeasuring, err := a.measure(ctx)
	if err != nil {
		return err
	}
	defer stopMeasuring()

	a.Log.Info("started", "mode", a.Mode, "budget", a.Options.BudgetPath())
	if a.Supervisor == nil {
		a.Supervisor = unsupervised{}
	}
	a.Supervisor.Ready()
	for ctx.Err() == nil {
		a.sleep(ctx, a.pass(ctx))
	}
	return nil
}

func (a *agent) kick() {
	select {
	case a.kicks <- struct{}{}:
	default:
	}
}

// sleep returns when the next pass is due.
func (a *agent) sleep(ctx context.Context, longest time.Duration) {
	for due := time.After(longest); ; {
		a.Supervisor.Alive()
		select {
		case <-time.After(heartbeat):
			continue
		case <-a.kicks:
			a.settle()
		case <-a.Reload:
			a.Log.Info("reloading")
			a.journal, a.fights = &journal{log: a.Log}, map[string]*fight{}
		case <-due:
		case <-ctx.Done():
		}
		return
	}
}

// settle waits for a burst of events to end.
func (a *agent) settle() {
	for limit := time.After(burst); ; {
		select {
		case <-a.kicks:
		case <-time.After(quiet):
			return
		case <-limit:
			return
		}
	}
}
