package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"
)

const unfinished = "status.phase!=Succeeded,status.phase!=Failed"

// EachPodMetadata visits the metadata of every pod that has not finished, and holds few at a time.
func (c *Client) EachPodMetadata(ctx context.Context, visit func(*metav1.ObjectMeta)) error {
	accept := runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	return c.pages(Pods.In(""), Selector{Fields: unfinished}, watchPage, accept, func(request *rest.Request) (string, error) {
		var page metav1.PartialObjectMetadataList
		if err := c.readPods(ctx, request, &page); err != nil {
			return "", err
		}
		for i := range page.Items {
			visit(&page.Items[i].ObjectMeta)
		}
		return page.Continue, nil
	})
}

// EachPod visits the pods that have not finished, a page at a time.
func (c *Client) EachPod(ctx context.Context, namespace, labels string, visit func(*corev1.Pod)) error {
	selector := Selector{Labels: labels, Fields: unfinished}
	return c.pages(Pods.In(namespace), selector, pageSize, runtime.ContentTypeProtobuf, func(request *rest.Request) (string, error) {
		var page corev1.PodList
		if err := c.readPods(ctx, request, &page); err != nil {
			return "", err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		return page.Continue, nil
	})
}

// readPods reads a page as protobuf, which decodes several times faster than JSON.
func (c *Client) readPods(ctx context.Context, request *rest.Request, page runtime.Object) error {
	body, err := c.do(ctx, request)
	if err != nil {
		return err
	}
	return decodePods(body, page)
}

func decodePods(body []byte, page runtime.Object) error {
	// The serializer needs no registered types to fill an object that it is given.
	scheme := runtime.NewScheme()
	if _, _, err := protobuf.NewSerializer(scheme, scheme).Decode(body, nil, page); err != nil {
		return fmt.Errorf("decode pods: %w", err)
	}
	return nil
}
