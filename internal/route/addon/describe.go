package addon

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/k3s-budget/k3s-budget/addons"
	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/kube/object"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
	"github.com/k3s-budget/k3s-budget/internal/plan"
)

// declared is a manifest, decoded. Its workload is nil if it lacks the Deployment.
type declared struct {
	objects  object.Objects
	workload *workload.Workload
}

// decode is object.Decode, once for each content: stock is often also the file that k3s last applied.
func (l *look) decode(file []byte) (objects object.Objects, err error) {
	if objects = l.decoded[string(file)]; objects == nil {
		objects, err = object.Decode(file)
		l.decoded[string(file)] = objects
	}
	return objects, err
}

// declare decodes what it can: a damaged file declares nothing.
func (l *look) declare(file []byte) declared {
	var d declared
	d.objects, _ = l.decode(file)
	d.workload, _ = workload.Decode(d.objects.Find(l.deployment()))
	return d
}

// describe says what reaching the target would change.
func (l *look) describe(ctx context.Context) error {
	l.listFiles()
	target := l.declare(l.target)
	if target.workload == nil {
		return fmt.Errorf("%s has no %s", l.tree.stock.Path, l.deployment())
	}
	l.Check = func(ctx context.Context) error { return l.check(ctx, target) }
	budgeted, err := target.workload.Resolve(l.entry)
	if err != nil {
		return err
	}
	fields := maps.Clone(budgeted)
	if !l.acknowledged() {
		for _, earlier := range []*budget.Entry{l.Goal.Previous, l.tree.header.Entry} {
			// An earlier budget may no longer suit stock; its rows are then left out.
			dropped, _ := target.workload.Resolve(earlier)
			maps.Copy(fields, dropped)
		}
	}
	l.Wanted, l.restored = target.workload.Values(fields), l.handSet(target.workload)
	maps.Copy(l.Wanted, l.restored)
	if fields = l.Wanted; l.acknowledged() && l.Live != nil && l.Live.Values(fields).Equal(l.Wanted) {
		l.Now, l.Planned = l.Wanted, l.Live
		return nil
	}

	before := l.lastApplied()
	if l.ack == nil {
		l.Live = before.workload
	}
	if l.Live != nil {
		// k3s merges, so a limit that was added by hand stays.
		if _, err := l.Live.With(l.Wanted).Resolve(l.entry); err != nil {
			return err
		}
		// k3s sets all that the file declares, and removes what the last one declared and this does not.
		declared := budget.Values{}
		if before.workload != nil {
			for field := range workload.Resources(&before.workload.Spec.Template.Spec) {
				declared[field] = budget.Value{}
			}
		}
		maps.Copy(declared, workload.Resources(&target.workload.Spec.Template.Spec))
		maps.Copy(declared, l.Wanted)
		l.Now, l.Planned = l.Live.Values(fields), l.Live.With(declared)
		if l.entry != nil || !l.tree.surges() {
			// A revert rolls with the surge strategy still in force.
			l.Planned.Spec.Strategy = target.workload.Spec.Strategy
		}
		l.Planned.Spec.Template.Spec.TopologySpreadConstraints = target.workload.Spec.Template.Spec.TopologySpreadConstraints
		l.Restarts = !workload.SameTemplate(l.Live, l.Live.With(l.Wanted)) || before.workload != nil && !workload.SameTemplate(before.workload, target.workload)
	}
	if l.ack == nil || before.workload == nil {
		return nil
	}
	if err := l.checkRemovable(before.workload, budgeted); err != nil {
		return err
	}
	l.noteHandSet(before.workload, budgeted)
	return l.findEdits(ctx, before, target)
}

func (l *look) listFiles() {
	t := l.tree
	var marker, owned []byte
	if l.entry != nil {
		marker, owned = []byte(addons.Marker), l.target
	}
	if t.marker.Exists != (l.entry != nil) {
		l.Files = append(l.Files, plan.File{Path: t.marker.Path, Old: t.marker.Data, New: marker})
	}
	if t.copy.Exists != (l.entry != nil) || !bytes.Equal(t.copy.Data, owned) {
		l.Files = append(l.Files, plan.File{Path: t.copy.Path, Old: t.copy.Data, New: owned, Stock: t.stock})
	}
}

// lastApplied returns the file that the live objects came from, if it is one
// that this server knows.
func (l *look) lastApplied() declared {
	if l.ack == nil {
		return l.declare(l.active().Data)
	}
	for _, file := range [][]byte{l.target, l.tree.copy.Data, l.tree.stock.Data, l.tree.trusted.Data} {
		if disk.Sum(file) == l.ack.checksum {
			return l.declare(file)
		}
	}
	if l.Goal.Previous != nil {
		if made, err := l.addon.Copy(l.base, l.Goal.Previous); err == nil && disk.Sum(made) == l.ack.checksum {
			return l.declare(made)
		}
	}
	return declared{}
}

// checkRemovable refuses a none that k3s would not carry out: it removes only
// what an earlier file of the addon had set.
func (l *look) checkRemovable(before *workload.Workload, budgeted budget.Values) error {
	set := before.Values(budgeted)
	for _, field := range budgeted.Fields() {
		if budgeted[field].None() && set[field].None() && !l.Now[field].None() {
			return hint.With(fmt.Errorf("%s was set to %s by hand, and k3s will not remove it", field.Key, l.Now[field]),
				"remove it with kubectl -n kube-system edit deployment "+l.addon.Name)
		}
	}
	return nil
}

// findEdits names the live fields that match neither the file that k3s last
// applied nor the target. k3s sets every field that a file declares.
func (l *look) findEdits(ctx context.Context, before, target declared) error {
	var budgeted []string
	for field := range l.Wanted {
		budgeted = append(budgeted, target.workload.Path(field))
	}
	objects := slices.DeleteFunc(slices.Clone(target.objects), func(o object.Object) bool { return l.Goal.SkipEditCheck || before.objects.Find(o.Ref) == nil })
	lives := make([]*json.RawMessage, len(objects))
	group, ctx := errgroup.WithContext(ctx)
	for i, o := range objects {
		group.Go(func() (err error) { lives[i], err = kube.Get[json.RawMessage](ctx, l.API, o.Ref); return err })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, o := range objects {
		old, live := before.objects.Find(o.Ref), lives[i]
		if live == nil {
			l.Edits = append(l.Edits, o.Ref.String()+": deleted")
			continue
		}
		edited, err := object.Mismatches(old, *live)
		if err != nil {
			return err
		}
		if len(edited) == 0 {
			continue
		}
		overwritten, err := object.Mismatches(o.JSON, *live)
		if err != nil {
			return err
		}
		for _, path := range overwritten {
			if slices.Contains(edited, path) && (o.Ref != l.deployment() || !slices.Contains(budgeted, path)) {
				l.Edits = append(l.Edits, o.Ref.String()+": "+path)
				l.Restarts = l.Restarts || strings.HasPrefix(path, "spec.template.")
			}
		}
	}
	return nil
}

// check tries the change. A copy that the API rejects would make k3s apply
// every manifest again at every poll.
func (l *look) check(ctx context.Context, target declared) error {
	if len(l.Files) == 0 {
		return nil
	}
	if err := unix.Access(filepath.Dir(l.tree.stock.Path), unix.W_OK); err != nil {
		return hint.With(fmt.Errorf("cannot write in %s: %w", l.Host.Manifests, err), "run this as root, with the disk mounted read-write")
	}
	if l.API == nil || l.entry == nil {
		return nil
	}
	write := kube.Write[json.RawMessage]{Ref: l.deployment(), Body: target.objects.Find(l.deployment()), DryRun: true}
	send := write.Replace
	if l.Live == nil {
		send = write.Create
	}
	if _, err := send(ctx, l.API); err != nil {
		return plan.DryRunFailed(err)
	}
	return nil
}
