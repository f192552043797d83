package kube

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// The numbers are those of k8s.io/api/core/v1/generated.proto.
var (
	// All that is bulky but resources (8) and resizePolicy (23).
	leanContainer = dropping(2, 3, 4, 6, 7, 9, 10, 11, 12, 13, 14, 15, 19, 20, 21, 22)
	// The image, the IDs, the mounts and the user.
	leanStatus = dropping(6, 7, 8, 12, 13)
	leanPod    = sieve{
		1: dropping(17),                                  // metadata: managedFields
		2: {1: nil, 2: leanContainer, 20: leanContainer}, // spec: volumes, containers, initContainers
		3: {8: leanStatus, 10: leanStatus},               // status: containerStatuses, initContainerStatuses
	}
)

// EachPod visits the pods that have not finished, a page at a time. They come
// as protobuf, which decodes several times faster than JSON.
func (c *Client) EachPod(ctx context.Context, namespace, labels string, visit func(*corev1.Pod)) error {
	return c.eachPod(ctx, namespace, labels, nil, visit)
}

// EachLeanPod is EachPod for the whole cluster, less most of what has no bearing on scheduling.
func (c *Client) EachLeanPod(ctx context.Context, visit func(*corev1.Pod)) error {
	return c.eachPod(ctx, "", "", leanPod, visit)
}

func (c *Client) eachPod(ctx context.Context, namespace, labels string, filter sieve, visit func(*corev1.Pod)) error {
	selector := Selector{Labels: labels, Fields: "status.phase!=Succeeded,status.phase!=Failed"}
	// Each page is decoded as it arrives, while the server prepares the next.
	var decoding errgroup.Group
	decoding.SetLimit(1)
	err := c.pages(Pods.In(namespace), selector, runtime.ContentTypeProtobuf, func(request *rest.Request) (string, error) {
		page, err := openPage(ctx, request)
		if err != nil {
			return "", err
		}
		decoding.Go(func() error {
			defer page.close()
			return decodePods(page, filter, visit)
		})
		return page.Continue, nil
	})
	return cmp.Or(err, decoding.Wait())
}

func decodePods(page *page, filter sieve, visit func(*corev1.Pod)) error {
	var kept []byte
	for page.more() {
		item, err := page.next(listItem)
		pod := new(corev1.Pod)
		if err == nil {
			kept, err = filter.sift(kept[:0], item)
		}
		if err == nil {
			err = pod.Unmarshal(kept)
		}
		if err != nil {
			return fmt.Errorf("read a pod: %w", err)
		}
		visit(pod)
	}
	return nil
}
