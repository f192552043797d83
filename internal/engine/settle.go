package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// settle moves a pending change on in the record: to its next stage, to its
// end, or into a rollback.
func (e *Engine) settle(ctx context.Context, snap *record.Snapshot, step *Step, stance Stance) error {
	c := step.Change
	item := snap.Items[c.Goal.Name]
	step.Waiting = lacking(c)
	switch {
	case item.Pending.Stage == record.Room && c.Refusal == nil && c.Writable():
		if len(c.Edits) > 0 && !item.Pending.OverwriteEdits && item.Failure == "" {
			// The plan was checked before the entries ahead of this one rolled, which can take minutes.
			return e.fail(ctx, snap, step, editsLost(c))
		}
		return e.makeRoom(ctx, snap, step)
	case step.Waiting == "":
		return e.proceed(ctx, snap, step)
	case c.Failure != nil:
		return e.fail(ctx, snap, step, c.Failure)
	case stance.insist && (c.Refusal != nil && !Passing(c.Refusal) || !c.Writable()):
		return e.fail(ctx, snap, step, errors.Join(c.Refusal, c.Skipped, c.Manual))
	case time.Now().After(item.Pending.Deadline):
		return e.fail(ctx, snap, step, e.timedOut(ctx, step, item.Pending))
	case item.Failure != "" && c.Next == nil && c.Waiting == "" && c.Live != nil && c.Live.Kind == kube.StatefulSets.Kind:
		return e.unstick(ctx, step)
	case c.Goal.Parting && c.Next == nil && c.Waiting == "" && c.Live != nil:
		why, err := e.stuck(ctx, c.Live)
		if why == "" || err != nil {
			return err
		}
		step.Problems = append(step.Problems, fmt.Errorf("the new pod cannot start beside the old one, so handing back at once, with a short gap: %s", why))
		return e.proceed(ctx, snap, step)
	}
	return nil
}

// lacking says what a change still waits for, or "" once it is live.
func lacking(c *plan.Change) string {
	switch {
	case c.Refusal != nil || !c.Writable():
		return "a server that can make the change"
	case c.Waiting != "":
		return c.Waiting
	case c.Next != nil || len(c.Files) > 0:
		return "the change to be written"
	case c.Planned == nil:
		// The route has no workload to bring anywhere.
		return ""
	case !c.Now.Equal(c.Wanted):
		return c.Live.Ref().String() + " to carry the new values"
	}
	return c.Live.Rolling()
}

// stuck returns the scheduler's reason if a pod has no place and nothing is making way for it.
func (e *Engine) stuck(ctx context.Context, w *workload.Workload) (string, error) {
	pods, err := w.Pods(ctx, e.API)
	if err != nil || slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || p.Status.NominatedNodeName != "" }) {
		return "", err
	}
	for _, pod := range pods {
		if why := workload.Unschedulable(&pod); why != "" {
			return why, nil
		}
	}
	return "", nil
}

// unstick deletes the pod that a StatefulSet's failed rollout has left. Its
// controller waits for that pod to be ready even after the template is put back.
func (e *Engine) unstick(ctx context.Context, step *Step) error {
	c := step.Change
	if c.Live.Status.ObservedGeneration < c.Live.Generation {
		return nil
	}
	pods, err := c.Live.Pods(ctx, e.API)
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && !workload.Ready(&pod) && pod.Labels[appsv1.StatefulSetRevisionLabel] != c.Live.Status.UpdateRevision &&
			pod.Labels[appsv1.StatefulSetRevisionLabel] != c.Live.Status.CurrentRevision {
			step.Did = "deleted pod " + pod.Name + ", which never became ready"
			return e.API.Delete(ctx, kube.Pods.Named(pod.Namespace, pod.Name), pod.UID)
		}
	}
	return err
}

func (e *Engine) timedOut(ctx context.Context, step *Step, pending *record.Pending) error {
	err := fmt.Errorf("gave up after %s of waiting for %s", pending.Timeout(), step.Waiting)
	c := step.Change
	if c.Refusal != nil {
		return fmt.Errorf("%w: %w", err, c.Refusal)
	}
	if c.Live != nil && c.Waiting == "" {
		// The time limit is reason enough if the events cannot be read.
		if why, _ := c.Live.Trouble(ctx, e.API); why != "" {
			return fmt.Errorf("%w: %s", err, why)
		}
	}
	return err
}

// undoing reports whether a pending change leads back to what was applied.
func undoing(item *record.Item) bool { return item.Pending.Target.Entry.Equal(item.Applied.Entry) }

// enter starts a stage for an entry and for those that go in the same write.
func (e *Engine) enter(ctx context.Context, snap *record.Snapshot, step *Step, stage record.Stage) error {
	for _, name := range snap.Moving(step.Change.Goal.Name) {
		snap.Change(name).Pending.Enter(stage, time.Now())
	}
	step.Moved = true
	return snap.Save(ctx)
}

func (e *Engine) proceed(ctx context.Context, snap *record.Snapshot, step *Step) error {
	if step.Change.Goal.Parting {
		return e.enter(ctx, snap, step, record.Release)
	}
	if err := e.unshrink(ctx, step.Change.Live); away(err) {
		return err
	} else if err != nil {
		step.Problems = append(step.Problems, hint.With(fmt.Errorf("a pod that made room stays lowered: %w", err), "delete it, and its replacement has the right requests"))
	}
	item := snap.Change(step.Change.Goal.Name)
	item.Applied, item.Pending, step.Moved = item.Pending.Target, nil, true
	if c := step.Change; step.Waiting == "" && (c.Live != nil || c.Goal.Entry == nil) {
		// What the entry no longer sets is the owner's again.
		item.Origin = item.Origin.Only(c.Live.Named(c.Goal.Entry).Has)
	}
	return snap.Save(ctx)
}

const unfinished = "; the rollback did not finish either: "

// fail turns a pending change into its rollback. A rollback that fails in turn
// ends there, and the agent goes on holding what was applied.
func (e *Engine) fail(ctx context.Context, snap *record.Snapshot, step *Step, why error) error {
	item := snap.Items[step.Change.Goal.Name]
	switch {
	case !undoing(item):
		step.Problems = append(step.Problems, fmt.Errorf("rolling back: %w", why))
		for _, name := range snap.Moving(step.Change.Goal.Name) {
			item := snap.Items[name]
			item.Failure, item.Pending.Target = why.Error(), item.Applied
		}
		return e.enter(ctx, snap, step, record.Room)
	case step.Change.Goal.Parting:
	case item.Failure != "":
		item.Failure += unfinished + why.Error()
	default:
		item.Failure = why.Error()
	}
	return e.proceed(ctx, snap, step)
}
