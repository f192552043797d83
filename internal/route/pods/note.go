package pods

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/kube/resize"
	"github.com/k3s-budget/k3s-budget/internal/kube/workload"
)

// A pod whose requests we have set has a note of its owner's, such as
// "1 app=100m,64Mi proxy=none,none". It is a stored format, simple enough for CEL to write.
const noteAnnotation, noteFormat = "k3s-budget/owner-requests", "1"

var requestKeys = []budget.Key{budget.RequestsCPU, budget.RequestsMemory}

// noted returns the owner's requests, and whether the pod has a note of them.
func noted(pod *corev1.Pod) (budget.Values, bool) {
	words := strings.Fields(pod.Annotations[noteAnnotation])
	if len(words) == 0 || words[0] != noteFormat {
		return nil, false
	}
	values := budget.Values{}
	for _, word := range words[1:] {
		container, requests, _ := strings.Cut(word, "=")
		for i, text := range strings.SplitN(requests, ",", len(requestKeys)) {
			var value budget.Value
			if value.UnmarshalText([]byte(text)) == nil {
				values[budget.Field{Container: container, Key: requestKeys[i]}] = value
			}
		}
	}
	return values, true
}

// newerNote reports whether a pod's note is in a format that must be left alone.
func newerNote(pod *corev1.Pod) bool {
	_, ours := noted(pod)
	return !ours && pod.Annotations[noteAnnotation] != ""
}

// requests returns all of a pod's CPU and memory requests, as they are without relief.
func requests(pod *corev1.Pod) budget.Values {
	like := budget.Values{}
	for _, c := range workload.Containers(&pod.Spec) {
		for _, key := range requestKeys {
			like[budget.Field{Container: c.Name, Key: key}] = budget.Value{}
		}
	}
	return workload.PodValues(&resize.Original(pod).Spec, like)
}

// ownersRequests returns the requests that the pod would have without us.
func ownersRequests(pod *corev1.Pod) budget.Values {
	values := requests(pod)
	note, _ := noted(pod)
	for field, value := range note {
		if values.Has(field) {
			values[field] = value
		}
	}
	return values
}

func noteOf(pod *corev1.Pod) string {
	text, values := noteFormat, requests(pod)
	for _, c := range workload.Containers(&pod.Spec) {
		text += fmt.Sprintf(" %s=%s,%s", c.Name, values[budget.Field{Container: c.Name, Key: budget.RequestsCPU}], values[budget.Field{Container: c.Name, Key: budget.RequestsMemory}])
	}
	return text
}
