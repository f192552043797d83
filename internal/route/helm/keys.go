package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// ErrNoKey marks a field that the chart's values were not found to set.
var ErrNoKey = errors.New("no usable key in the chart's values")

// mark is a value that no other key is given, so that it can be told in a manifest.
type mark struct {
	path  Path
	key   budget.Key
	value budget.Value
}

// FindKey finds the key of the values that sets a field of a workload, such as
// webhook.resources.requests.cpu. The field's container must be named. One dry
// run with a mark under every likely key serves all the workloads of a release.
func (r *Release) FindKey(ctx context.Context, w *workload.Workload, entry *budget.Entry, field budget.Field) (Path, error) {
	given := givenPath(entry, field)
	var marks []mark
	switch section, _ := field.Key.Resource(); {
	case section == "":
		for _, path := range r.Values.counts() {
			marks = append(marks, mark{path, field.Key, budget.Count(int32(101 + len(marks)))})
		}
	case given != nil:
		marks = resourceMarks([]Path{given})
	default:
		marks = resourceMarks(r.Values.resources())
	}
	path, err := r.trace(ctx, marks, w, field)
	switch {
	case path != nil || err != nil:
		return path, err
	case field.Container == "":
		return nil, fmt.Errorf("%w: none sets the %s of %s", ErrNoKey, field.Key, w.Ref())
	case given != nil:
		return nil, hint.With(fmt.Errorf("%w: valuesPath %s does not reach container %s of %s", ErrNoKey, given, field.Container, w.Ref()),
			"name the key that holds the container's requests and limits, or leave valuesPath out")
	}
	return nil, hint.With(fmt.Errorf("%w: none sets %s of container %s in %s", ErrNoKey, field.Key, field.Container, w.Ref()),
		"if the chart has such a key, name it with valuesPath")
}

func givenPath(entry *budget.Entry, field budget.Field) Path {
	if entry == nil || field.Container == "" || entry.ValuesPath(field.Container) == "" {
		return nil
	}
	return strings.Split(entry.ValuesPath(field.Container), ".")
}

func leaf(table Path, key budget.Key) Path { return table.with(strings.Split(string(key), ".")...) }

func resourceMarks(tables []Path) []mark {
	var marks []mark
	for _, path := range tables {
		// Limits come last, and so stay above the requests for a chart that checks.
		for _, key := range budget.ResourceKeys {
			unit := "m"
			if _, name := key.Resource(); name == "memory" {
				unit = "Mi"
			}
			marks = append(marks, mark{leaf(path, key), key, budget.Of(resource.MustParse(fmt.Sprint(70001+len(marks), unit)))})
		}
	}
	return marks
}

// trace returns the path of the mark that arrives in a field, or nil. Where the
// chart rejects some mark, it tries the halves.
func (r *Release) trace(ctx context.Context, marks []mark, w *workload.Workload, field budget.Field) (Path, error) {
	if !slices.ContainsFunc(marks, func(m mark) bool { return m.key == field.Key }) {
		return nil, nil
	}
	values := r.Values.Clone()
	for _, m := range marks {
		values.Set(m.path, m.key, m.value)
	}
	manifest, err := r.Render(ctx, values)
	if err == nil {
		arrived := manifest.Values(w, budget.Values{field: {}})[field]
		if i := slices.IndexFunc(marks, func(m mark) bool { return m.key == field.Key && m.value.Equal(arrived) }); i >= 0 {
			return marks[i].path, nil
		}
		return nil, nil
	}
	if !errors.Is(err, ErrFailed) {
		return nil, err
	}
	if _, err := r.Render(ctx, r.Values); err != nil || len(marks) == 1 {
		return nil, err
	}
	if path, err := r.trace(ctx, marks[:len(marks)/2], w, field); path != nil || err != nil {
		return path, err
	}
	return r.trace(ctx, marks[len(marks)/2:], w, field)
}

// resources lists the keys that may hold a container's requests and limits.
// Only keys that exist are tried, as a chart's schema rejects any other.
func (v Values) resources() []Path {
	return v.find(func(name string, value any) bool {
		fields := table(value)
		return strings.HasSuffix(name, "resources") && (value == nil || fields != nil) || table(fields["requests"]) != nil || table(fields["limits"]) != nil
	})
}

// counts lists the keys that may hold replicas or an autoscaler's ceiling.
func (v Values) counts() []Path {
	return v.find(func(name string, value any) bool {
		_, number := quantityOf(value)
		return number && strings.Contains(name, "replica") && !strings.HasPrefix(name, "min")
	})
}

func (v Values) find(likely func(lowerName string, value any) bool) []Path {
	var paths []Path
	for _, layer := range []Tree{v.Defaults, v.User} {
		layer.walk(nil, func(path Path, value any) {
			if likely(strings.ToLower(path[len(path)-1]), value) {
				paths = append(paths, path)
			}
		})
	}
	slices.SortFunc(paths, slices.Compare)
	return slices.CompactFunc(paths, slices.Equal)
}
