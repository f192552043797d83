package budget

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// YAML returns a budget of the one entry, under a section such as addons.
func (e *Entry) YAML(section, name string) ([]byte, error) {
	type resources map[string]map[corev1.ResourceName]string
	type patch struct {
		Target Target `json:"target"`
		Patch  string `json:"patch"`
	}
	var entry struct {
		Replicas   *int32                         `json:"replicas,omitempty"`
		Rollout    Rollout                        `json:"rollout,omitempty"`
		Containers map[string]resources           `json:"containers,omitempty"`
		Requests   map[corev1.ResourceName]string `json:"requests,omitempty"`
		Limits     map[corev1.ResourceName]string `json:"limits,omitempty"`
		Patches    []patch                        `json:"patches,omitempty"`
	}
	entry.Containers = map[string]resources{}
	for field, value := range e.Values {
		part, resource := field.Key.Resource()
		if part == "" {
			entry.Replicas = new(value.Int32())
			continue
		}
		if entry.Containers[field.Container] == nil {
			entry.Containers[field.Container] = resources{}
		}
		of := entry.Containers[field.Container]
		if of[part] == nil {
			of[part] = map[corev1.ResourceName]string{}
		}
		of[part][resource] = value.String()
	}
	entry.Requests, entry.Limits = entry.Containers[""]["requests"], entry.Containers[""]["limits"]
	if delete(entry.Containers, ""); e.Rollout != addons[name].rollout {
		entry.Rollout = e.Rollout
	}
	for _, p := range e.Patches {
		text, err := yaml.JSONToYAML(p.Body)
		if err != nil {
			return nil, err
		}
		entry.Patches = append(entry.Patches, patch{p.Target, string(text)})
	}
	text, err := json.Marshal(entry)
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(map[string]map[string]json.RawMessage{section: {name: text}})
}
