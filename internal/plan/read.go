package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// Writable reports whether the goal is ours to reach.
func (c *Change) Writable() bool { return c.Skipped == nil && c.Manual == nil }

// Due reports whether a write that matters is due.
func (c *Change) Due() bool { return c.Next != nil && c.Next.Purpose != Tidy }

// Differs reports whether the workload, its files or its record differ from the goal.
func (c *Change) Differs() bool {
	if !c.Writable() {
		return !c.Now.Equal(c.Wanted)
	}
	return c.Unrecorded || c.Due() || c.Waiting != "" || len(c.Files) > 0 || !c.Now.Equal(c.Wanted)
}

// About puts the entry's name before an error, unless the error already opens
// with the place of one of the entry's fields.
func (c *Change) About(err error) error {
	if entry := c.Goal.Entry; entry != nil {
		for field := range entry.Values {
			if strings.HasPrefix(err.Error(), entry.Place(field)) {
				return err
			}
		}
	}
	return fmt.Errorf("%s: %w", c.Goal.Name, err)
}

// Row is one budgeted field.
type Row struct {
	Field budget.Field
	// Label is the field, with its container only if the pod has several.
	Label       string
	Now, Wanted budget.Value
}

// Differs reports whether the field is to change.
func (r Row) Differs() bool { return !r.Now.Equal(r.Wanted) }

// Rows lists the budgeted fields.
func (c *Change) Rows() []Row {
	several := c.Live != nil && len(workload.Containers(&c.Live.Spec.Template.Spec)) > 1
	var rows []Row
	for _, field := range c.Wanted.Fields() {
		row := Row{field, string(field.Key), c.Now[field], c.Wanted[field]}
		if several {
			row.Label = field.String()
		}
		rows = append(rows, row)
	}
	return rows
}

// AllWarnings returns the plan's warnings and those of its changes.
func (p *Plan) AllWarnings() []error {
	all := append([]error(nil), p.Warnings...)
	for _, c := range p.Changes {
		for _, warning := range append([]error{c.Rival}, c.Warnings...) {
			if warning != nil {
				all = append(all, c.About(warning))
			}
		}
	}
	return all
}

// Differs reports whether any change does.
func (p *Plan) Differs() bool {
	for _, c := range p.Changes {
		if c.Differs() {
			return true
		}
	}
	return false
}

// Net returns by how much the plan changes requests, in millicores and bytes.
func (p *Plan) Net() (cpu, memory int64) {
	for _, c := range p.Changes {
		if c.Live != nil && c.Planned != nil && c.Writable() {
			cpuBefore, memoryBefore := c.Live.Requests()
			cpuAfter, memoryAfter := c.Planned.Requests()
			cpu, memory = cpu+cpuAfter-cpuBefore, memory+memoryAfter-memoryBefore
		}
	}
	return cpu, memory
}

// Batch returns a change and, after it, the others that the same write makes.
func (p *Plan) Batch(c *Change) []*Change {
	batch := []*Change{c}
	for _, other := range p.Changes {
		if other != c && slices.ContainsFunc(c.Goal.Peers, func(peer Goal) bool { return peer.Name == other.Goal.Name }) {
			batch = append(batch, other)
		}
	}
	return batch
}
