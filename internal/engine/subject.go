package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/owner"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/addon"
)

// parallel is how many entries are looked at together.
const parallel = 4

// subject is a goal with what the search for its workload came to.
type subject struct {
	plan.Goal
	// scaler is the owner of the workload's autoscaler, if the goal has to do with that.
	scaler  owner.Owner
	refusal error
}

// idle reports whether the entry was handed back long ago.
func (s *subject) idle() bool { return s.Entry == nil && !s.Moving }

// split reports whether the autoscaler takes another route than the workload.
func (s *subject) split() bool { return s.scaler != owner.Owner{} && s.scaler != s.Owner }

func (s *subject) ofOwner() plan.Goal {
	return s.Only(func(f budget.Field) bool { return f.Key != budget.MaxReplicas || !s.split() })
}

func (s *subject) ofScaler() plan.Goal {
	goal := s.Only(func(f budget.Field) bool { return f.Key == budget.MaxReplicas })
	goal.Owner, goal.Peers = s.scaler, nil
	return goal
}

// lookAt finds each goal's workload and owner, and has its route look at it.
func (e *Engine) lookAt(ctx context.Context, snap *record.Snapshot, goals ...plan.Goal) ([]*plan.Change, error) {
	e.releases.ForgetDrift()
	subjects, err := each(ctx, goals, e.find)
	if err == nil {
		err = e.addPeers(ctx, snap, subjects)
	}
	if err != nil {
		return nil, err
	}
	for i, s := range subjects {
		if s.refusal == nil {
			s.refusal = twice(s, subjects[:i], snap)
		}
	}
	return each(ctx, subjects, func(ctx context.Context, s *subject) (*plan.Change, error) {
		c, err := e.look(ctx, s, snap.Relief.Lasts())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
		return c, nil
	})
}

func each[In, Out any](ctx context.Context, items []In, do func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, item := range items {
		group.Go(func() (err error) { results[i], err = do(ctx, item); return err })
	}
	return results, group.Wait()
}

func (e *Engine) find(ctx context.Context, goal plan.Goal) (s *subject, err error) {
	s = &subject{Goal: goal}
	address, ok := budget.AddressOf(goal.Name)
	if !ok || addon.Takes(goal.Name) || s.idle() || e.API == nil {
		return s, nil
	}
	if goal.Origin != nil {
		s.Live, err = owner.Find(ctx, e.API, budget.Address{Namespace: address.Namespace, Kind: goal.Origin.Kind, Name: address.Name})
	}
	if s.Live == nil && err == nil {
		s.Live, err = owner.Find(ctx, e.API, address)
	}
	if errors.Is(err, owner.ErrAmbiguous) {
		s.refusal, err = err, nil
	}
	if batch := goal.Origin.Clone().Batch; s.Live == nil && err == nil && batch.Kind == owner.HelmChart {
		// A chart that is being reinstalled has no workload, and still has our keys.
		var chart *metav1.PartialObjectMetadata
		if chart, err = kube.Get[metav1.PartialObjectMetadata](ctx, e.API, kube.HelmCharts.Named(batch.Namespace, batch.Name)); chart != nil {
			s.Owner = batch
		}
	}
	if s.Live == nil || err != nil {
		return s, err
	}
	if s.Owner, err = owner.Of(ctx, e.API, &s.Live.ObjectMeta); err == nil && s.Live.HPA != nil && goal.Has(budget.Field{Key: budget.MaxReplicas}) {
		s.scaler, err = owner.Of(ctx, e.API, &s.Live.HPA.ObjectMeta)
	}
	return s, err
}

// addPeers tells each subject of the others in its batch, those of the record included.
func (e *Engine) addPeers(ctx context.Context, snap *record.Snapshot, subjects []*subject) error {
	var rest []plan.Goal
	for _, name := range snap.Held() {
		shares := func(s *subject) bool { return slices.Contains(snap.Batch(s.Owner.Batch()), name) }
		if slices.ContainsFunc(subjects, shares) && !slices.ContainsFunc(subjects, func(s *subject) bool { return s.Name == name }) {
			rest = append(rest, goalOf(name, snap.Items[name]))
		}
	}
	recorded, err := each(ctx, rest, e.find)
	if err != nil {
		return err
	}
	for _, s := range subjects {
		for _, other := range slices.Concat(subjects, recorded) {
			if other != s && other.Owner == s.Owner && s.Owner.Batch() != (owner.Owner{}) {
				peer := other.ofOwner()
				peer.Peers = nil
				s.Peers = append(s.Peers, peer)
			}
		}
	}
	return nil
}

// twice refuses a second name for one workload, as the two entries would fight.
func twice(s *subject, earlier []*subject, snap *record.Snapshot) error {
	if s.Live == nil || s.Entry == nil || s.Origin != nil {
		return nil
	}
	for _, name := range snap.Held() {
		a, _ := budget.AddressOf(name)
		if o := snap.Items[name].Origin; o != nil && o.Kind == s.Live.Kind && a.Namespace == s.Live.Namespace && a.Name == s.Live.Name {
			return hint.With(fmt.Errorf("%s is already budgeted as %s", s.Live.Ref(), name), "keep that name alone, or run k3s-budget revert "+name+" first")
		}
	}
	for _, other := range earlier {
		if other.Live != nil && other.Live.UID == s.Live.UID {
			return errTwice(other.Name)
		}
	}
	return nil
}

func errTwice(first string) error {
	return hint.With(errors.New("the budget also has this workload as "+first), "join the two entries into one")
}

// asAddons renames the workloads entries that stand for k3s's packaged addons,
// and the names typed for them.
func (e *Engine) asAddons(ctx context.Context, request Request) (Request, error) {
	request.Names = slices.Clone(request.Names)
	for _, addon := range addon.Names() {
		for _, name := range []string{"kube-system/" + addon, "kube-system/deployment/" + addon} {
			i := slices.IndexFunc(request.Names, func(typed string) bool { return budget.Canonical(typed) == name })
			inBudget := request.Budget != nil && request.Budget.Entry(name) != nil
			if i < 0 && !inBudget {
				continue
			}
			if packaged, err := e.manifests().Packaged(ctx, addon); err != nil {
				return request, err
			} else if !packaged {
				continue
			}
			if i >= 0 {
				request.Names[i] = addon
			}
			if !inBudget {
				continue
			}
			if request.Budget.Entry(addon) != nil {
				return request, fmt.Errorf("%s: %w", name, errTwice(addon))
			}
			var err error
			if request.Budget, err = request.Budget.AsAddon(name, addon); err != nil {
				return request, err
			}
		}
	}
	return request, nil
}
