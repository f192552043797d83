package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube"
	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/record"
	"github.com/k3s-budget/k3s-budget/internal/route/patch"
)

// longestUpgrade is how long a repair waits for someone's helm, which may have been killed.
const longestUpgrade = 10 * time.Minute

// Patch fills in the first step of a release's workload, which is to patch it.
// That needs no key, chart or helm, but must not fall in the middle of an upgrade.
func Patch(ctx context.Context, env plan.Env, c *plan.Change, namespace, name string) error {
	if (patch.Route{API: env.API}).Write(c); !c.Due() {
		return nil
	}
	latest, _, err := Latest(ctx, env.API, namespace, name)
	switch release := "Helm release " + namespace + "/" + name; {
	case apierrors.IsForbidden(err):
	case err != nil || latest.Number == 0 || !latest.Busy() || latest.Ours:
		return err
	case c.Goal.Interactive && c.Goal.Entry != nil:
		c.Refuse(hint.With(fmt.Errorf("revision %d of %s is %s", latest.Number, release, latest.Status),
			fmt.Sprintf("wait for that helm to end; if it was killed, run helm rollback %s -n %s", name, namespace)))
	case !c.Goal.InProgress && env.Clock.Age(release, strconv.Itoa(latest.Number)) < longestUpgrade:
		c.Next, c.Watch = nil, append(c.Watch, secrets.In(namespace))
		c.WaitFor("helm to finish with " + release)
	}
	return nil
}

// Latest returns a release's newest revision and its labels, without reading the release. Its Number is 0 if there is none.
func Latest(ctx context.Context, api *kube.Client, namespace, name string) (latest Revision, labels map[string]string, err error) {
	revisions, err := api.Metadata(ctx, secrets.In(namespace), revisionsOf(name))
	for _, secret := range revisions {
		if r := revisionOf(&secret.ObjectMeta); r.Number > latest.Number {
			latest, labels = r, secret.Labels
		}
	}
	return latest, labels, err
}

// Unavailable reports whether an error of Cache.Read means only that the values cannot be stored.
func Unavailable(err error) bool {
	return errors.Is(err, ErrNoRelease) || errors.Is(err, ErrUnreadable) || apierrors.IsForbidden(err)
}

// Describe says in the change what holds its values, once it is done. why is why the owner's values cannot.
func Describe(c *plan.Change, stored bool, why error) {
	switch {
	case c.Goal.Entry == nil && why != nil:
		c.Store.Obstacle = hint.With(fmt.Errorf("the budget stays in the values of %s: %w", c.Owner, why), "take it out there yourself: "+keyNames(c.Goal.Origin))
		if c.Goal.Planning {
			c.Warnings = append(c.Warnings, c.Store.Obstacle)
		}
	case c.Goal.Entry == nil:
	case stored:
		c.HeldBy, c.Note = plan.ByValues, "in the values of "+c.Owner.String()
	case why != nil:
		c.HeldBy, c.Note, c.Store.Obstacle = plan.ByAgent, "kept applied only by the agent: "+why.Error(), why
	default:
		c.HeldBy, c.Note = plan.ByAgent, "kept applied only by the agent, as it is not in the values of "+c.Owner.String()
	}
}

func keyNames(origin *record.Origin) string {
	var names []string
	for _, key := range Keys(origin) {
		names = append(names, key.Path.String())
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
