package review

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/usage"
)

// Order is a value of the --sort flag.
type Order string

// ByUnused puts first what requests the most beyond its use.
const ByUnused Order = "unused"

// weights gives the figure that each order sorts by, largest first. Ties go by name.
var weights = map[Order]func(usage.Row, usage.Resource) float64{
	ByUnused: func(row usage.Row, r usage.Resource) float64 {
		if row.Request == nil || row.Use[r].Seen == 0 {
			return math.Inf(-1)
		}
		return float64(r.Of(*row.Request)) - row.Use[r].Need(r)
	},
	"request": func(row usage.Row, r usage.Resource) float64 {
		if row.Request == nil {
			return math.Inf(-1)
		}
		return float64(r.Of(*row.Request))
	},
	"p95":  func(row usage.Row, r usage.Resource) float64 { return row.Use[r].P95 },
	"peak": func(row usage.Row, r usage.Resource) float64 { return row.Use[r].Peak },
	"name": func(usage.Row, usage.Resource) float64 { return 0 },
}

// OrderNames lists them all.
func OrderNames() (all []string) {
	for _, order := range slices.Sorted(maps.Keys(weights)) {
		all = append(all, string(order))
	}
	return all
}

// Orders lists them for a message.
func Orders() string { return "one of: " + strings.Join(OrderNames(), ", ") }

func (o Order) String() string { return string(o) }

// Set reads an order.
func (o *Order) Set(text string) error {
	if weights[Order(text)] == nil {
		return errors.New("use " + Orders())
	}
	*o = Order(text)
	return nil
}

// Type names the flag's value.
func (*Order) Type() string { return "ORDER" }

// Sorted returns the containers in the query's order, by their figures for one resource.
func (r *Review) Sorted(resource usage.Resource) []usage.Row {
	weigh := weights[cmp.Or(r.order, ByUnused)]
	return slices.SortedFunc(slices.Values(r.Containers), func(a, b usage.Row) int {
		return cmp.Or(cmp.Compare(weigh(b, resource), weigh(a, resource)), a.Compare(b.Key))
	})
}
