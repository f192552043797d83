package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Catalog reads objects of any kind, by asking the API for each kind's plural and scope.
type Catalog struct {
	API    *Client
	groups map[string]*metav1.APIResourceList
}

// Get returns an object's JSON, or nil if there is none. The address comes
// back without its namespace if the kind is cluster-wide.
func (c *Catalog) Get(ctx context.Context, ref Ref) (Ref, json.RawMessage, error) {
	root := path.Dir(Kind{ref.Type.APIVersion, "Any"}.In("").path())
	if c.groups[root] == nil {
		group := new(metav1.APIResourceList)
		body, err := c.API.do(ctx, c.API.rest.Get().AbsPath(root))
		if err == nil {
			err = json.Unmarshal(body, group)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return ref, nil, fmt.Errorf("list the kinds of %s: %w", ref.Type.APIVersion, err)
		}
		if c.groups == nil {
			c.groups = map[string]*metav1.APIResourceList{}
		}
		c.groups[root] = group
	}
	for _, resource := range c.groups[root].APIResources {
		if resource.Kind != ref.Type.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		if !resource.Namespaced {
			ref.Namespace = ""
		}
		body, err := c.API.do(ctx, c.API.rest.Get().AbsPath(path.Dir(ref.Type.In(ref.Namespace).path()), resource.Name, ref.Name))
		if err != nil && !apierrors.IsNotFound(err) {
			return ref, nil, fmt.Errorf("read %s: %w", ref, err)
		}
		return ref, body, nil
	}
	return ref, nil, nil
}
