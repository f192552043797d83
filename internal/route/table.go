// Package route is the one table of routes. Each route is a package below it.
package route

import (
	"slices"

	"github.com/k3s-budget/k3s-budget/internal/plan"
	"github.com/k3s-budget/k3s-budget/internal/route/absent"
	"github.com/k3s-budget/k3s-budget/internal/route/addon"
	"github.com/k3s-budget/k3s-budget/internal/route/helm"
	"github.com/k3s-budget/k3s-budget/internal/route/helmchart"
	"github.com/k3s-budget/k3s-budget/internal/route/helmrelease"
	"github.com/k3s-budget/k3s-budget/internal/route/kubelet"
	"github.com/k3s-budget/k3s-budget/internal/route/manual"
	"github.com/k3s-budget/k3s-budget/internal/route/patch"
	"github.com/k3s-budget/k3s-budget/internal/route/pods"
)

// Row is a route, under the name that the record knows it by.
type Row struct {
	Name string
	plan.Route
}

// Table is the routes, in the order in which they are asked to claim a target.
type Table struct {
	rows     []Row
	releases *helm.Cache
}

// New returns the routes of one host and cluster.
func New(env plan.Env) *Table {
	releases := new(helm.Cache)
	return &Table{releases: releases, rows: []Row{
		{"pods", pods.Route{Env: env}},
		{"patch", patch.Route{API: env.API}},
		{"addon", &addon.Route{Env: env}},
		{"kubelet", kubelet.Route{Env: env}},
		{"helmchart", helmchart.Route{Env: env, Releases: releases}},
		{"helmrelease", helmrelease.Route{Env: env, Releases: releases}},
		{"absent", absent.Route{Env: env}},
		{"manual", manual.Route{}},
	}}
}

// For returns the first route that claims a target. The last one claims all.
func (t *Table) For(target plan.Target) Row {
	return t.rows[slices.IndexFunc(t.rows, func(row Row) bool { return row.Claims(target) })]
}

// Has reports whether there is a route of that name.
func (t *Table) Has(name string) bool {
	return slices.ContainsFunc(t.rows, func(row Row) bool { return row.Name == name })
}

// OnDisk reports whether an entry is a file on this server, and so is known by its name alone.
func (t *Table) OnDisk(name string) bool {
	_, ok := t.For(plan.Target{Name: name}).Route.(plan.OnDisk)
	return ok
}

// Refresh makes the routes read again what they keep for the length of one look.
func (t *Table) Refresh() { t.releases.ForgetDrift() }

// With lists the routes that have an ability, such as plan.OnDisk.
func With[Ability any](t *Table) []Ability {
	var able []Ability
	for _, row := range t.rows {
		if route, ok := row.Route.(Ability); ok {
			able = append(able, route)
		}
	}
	return able
}
