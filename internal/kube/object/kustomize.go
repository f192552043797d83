package object

import (
	"encoding/json"
	"errors"
	"slices"

	kjson "sigs.k8s.io/json"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// Kustomize is Merge as kustomize does it, which differs in two ways: a part
// that replaces nothing is added, and the items that a patch names go first in their list.
func Kustomize(kind kube.Kind, original, patch json.RawMessage) (json.RawMessage, error) {
	var changes, before, after map[string]any
	if err := errors.Join(kjson.UnmarshalCaseSensitivePreserveInts(patch, &changes), json.Unmarshal(original, &before)); err != nil {
		return nil, err
	}
	alongside(changes, before, func(part, was map[string]any) {
		if was == nil && part["$patch"] == "replace" {
			delete(part, "$patch")
		}
	})
	patch, _ = json.Marshal(changes) // It was JSON a moment ago.
	merged, err := Merge(kind, original, patch)
	if err == nil {
		err = kjson.UnmarshalCaseSensitivePreserveInts(merged, &after)
	}
	if err != nil {
		return nil, err
	}
	alongside(changes, after, func(part, now map[string]any) {
		for key, keys := range mergeKeys {
			named, _ := part[key].([]any)
			items, _ := now[key].([]any)
			rank := func(item any) int {
				if i := slices.IndexFunc(named, func(n any) bool { _, same := counterpart(n, []any{item}, keys); return same != nil }); i >= 0 {
					return i
				}
				return len(named)
			}
			slices.SortStableFunc(items, func(a, b any) int { return rank(a) - rank(b) })
		}
	})
	return json.Marshal(after)
}

// alongside visits each map of a patch with its counterpart in an object, which may be nil.
func alongside(patch, object map[string]any, visit func(part, counterpart map[string]any)) {
	visit(patch, object)
	for key, value := range patch {
		switch value := value.(type) {
		case map[string]any:
			fields, _ := object[key].(map[string]any)
			alongside(value, fields, visit)
		case []any:
			items, _ := object[key].([]any)
			for _, item := range value {
				// An item that is only a directive is about the list.
				if part, ok := item.(map[string]any); ok && mergeKeys[key] != nil && len(part) > 1 {
					_, other := counterpart(item, items, mergeKeys[key])
					fields, _ := other.(map[string]any)
					alongside(part, fields, visit)
				}
			}
		}
	}
}
