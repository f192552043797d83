package plan

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
)

// Holder says what keeps an entry's values in place. The words appear in JSON output.
type Holder string

// The holders of the routes that have a choice.
const (
	ByValues Holder = "values"
	ByAgent  Holder = "agent"
	ByPolicy Holder = "policy"
)

// Store is the second step of a route that patches the live workload first,
// and then tells its owner. The change has succeeded before it, and does
// not fail with it: the agent holds whatever is not stored.
type Store struct {
	// Next is the write, if one is due, and Job a pod that the owner runs for it.
	Next *Action
	Job  *corev1.Pod
	// Waiting says what the owner has yet to do, as the object of "waiting for".
	Waiting string
	// Failure says that the owner has failed to take what was written.
	Failure error
	// Obstacle says why the owner's values cannot be brought to the goal.
	Obstacle error
	// Values are the keys of the owner's values that are proved to give the budget.
	Values []Setting
}

// Setting is one key of a chart's values.
type Setting struct {
	Path  []string
	Key   budget.Key
	Value budget.Value
}

// Due reports whether there is anything to write or wait for. A nil Store has nothing.
func (s *Store) Due() bool { return s != nil && (s.Next != nil || s.Waiting != "") }
