package helm

import (
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/budget"
)

// Under returns t with a higher layer of values over it, as helm joins values
// files: tables merge, and all else replaces.
func (t Tree) Under(high Tree) Tree {
	merged := t.clone()
	for key, value := range high {
		if merged[key] = value; table(value) != nil {
			merged[key] = map[string]any(table(t[key]).Under(table(value)))
		}
	}
	return merged
}

// Decides returns how far down a path the tree has its say on it: the whole
// way, as far as a part that is no table, or 0 if it has none.
func (t Tree) Decides(path Path) int {
	value, depth := t.reach(path)
	if depth < len(path) && (depth == 0 || table(value) != nil) {
		return 0
	}
	return depth
}

// Quantity returns what the tree sets a key to. A null at the key, or above it, sets it to none.
func (t Tree) Quantity(path Path) (value budget.Value, ok bool) {
	scalar, depth := t.reach(path)
	if scalar == nil || depth < len(path) {
		return value, scalar == nil
	}
	err := value.UnmarshalText(fmt.Append(nil, scalar))
	return value, err == nil
}
