package workload

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAQuotaCountsTheOldPodOnlyWhereItOverlapsTheNew(t *testing.T) {
	const recreate = "strategy: {type: Recreate}, "
	for name, c := range map[string]struct {
		spec, cpu, quota string
		old              int
		refused          bool
	}{
		"a surge with room":            {"", "10m", "{status: {hard: {cpu: 110m}, used: {cpu: 100m}}}", 1, false},
		"a surge with none":            {"", "10m", "{status: {hard: {requests.cpu: 100m}, used: {requests.cpu: 100m}}}", 1, true},
		"Recreate frees the old first": {recreate, "10m", "{status: {hard: {cpu: 100m, pods: 1}, used: {cpu: 100m, pods: 1}}}", 1, false},
		"a raise past the quota":       {recreate, "101m", "{status: {hard: {cpu: 100m}, used: {cpu: 100m}}}", 1, true},
		"a quota that is over already": {recreate, "10m", "{status: {hard: {cpu: 100m}, used: {cpu: 300m}}}", 1, true},
		"only the last pod is over":    {"replicas: 3, ", "200m", "{status: {hard: {cpu: 650m}, used: {cpu: 300m}}}", 3, true},
		"another priority class":       {"", "10m", "{spec: {scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}]}}, status: {hard: {pods: 0}}}", 1, false},
		"only BestEffort pods":         {"", "10m", "{spec: {scopes: [BestEffort]}, status: {hard: {pods: 0}}}", 1, false},
	} {
		var w Workload
		var quota corev1.ResourceQuota
		text := "{kind: Deployment, spec: {" + c.spec + "template: {spec: {containers: [{name: app, resources: {requests: {cpu: " + c.cpu + "}}}]}}}}"
		if err := errors.Join(yaml.Unmarshal([]byte(text), &w), yaml.Unmarshal([]byte(c.quota), &quota)); err != nil {
			t.Fatal(err)
		}
		if err := w.CheckQuotas([]corev1.ResourceQuota{quota}, pods(slices.Repeat([]string{"old"}, c.old)...), true); (err != nil) != c.refused {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestACronJobsPodMustFitAnEmptyQuota(t *testing.T) {
	for cpu, refused := range map[string]bool{"100m": false, "101m": true} {
		var w Workload
		var quota corev1.ResourceQuota
		text := "{kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: app, resources: {requests: {cpu: " + cpu + "}}}]}}}}}}"
		if err := errors.Join(yaml.Unmarshal([]byte(text), &w), yaml.Unmarshal([]byte("{status: {hard: {cpu: 100m}, used: {cpu: 100m}}}"), &quota)); err != nil {
			t.Fatal(err)
		}
		if err := w.CheckQuotas([]corev1.ResourceQuota{quota}, nil, true); (err != nil) != refused {
			t.Errorf("%s: got %v", cpu, err)
		}
	}
}
