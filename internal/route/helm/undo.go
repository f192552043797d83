package helm

import (
	"maps"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/record"
)

// Key is one key of a chart's values that we set, and what stood there before.
// Its JSON form is a stored format.
type Key struct {
	Path Path `json:"path"`
	// User is the operator's value, and Default the chart's.
	User    Earlier `json:"user,omitzero"`
	Default Earlier `json:"default,omitzero"`
	// Ours are the values that we have put there, which tells them from the operator's later ones.
	Ours []budget.Value `json:"ours,omitempty"`
}

// Earlier is what one layer of a chart's values had on the way to a key.
type Earlier struct {
	// Depth is how many parts of the path existed.
	Depth int `json:"depth"`
	// JSON is the quantity or null that stood there, and empty for a table.
	JSON string `json:"json,omitempty"`
}

// Keys returns the keys that an origin has recorded, by field, less any that make no sense.
func Keys(origin *record.Origin) map[budget.Field]Key {
	keys := record.Undo[Key](origin)
	maps.DeleteFunc(keys, func(_ budget.Field, k Key) bool {
		return len(k.Path) == 0 || min(k.User.Depth, k.Default.Depth) < 0 || max(k.User.Depth, k.Default.Depth) > len(k.Path)
	})
	return keys
}
