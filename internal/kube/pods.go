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
	return c.pages(Pods.In(""), Selector{Fields: unfinished}, watchPage, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", func(request *rest.Request) (string, error) {
		page, err := readPage[metav1.PartialObjectMetadata](ctx, c, request)
		for i := range page.Items {
			visit(&page.Items[i].ObjectMeta)
		}
		return page.Metadata.Continue, err
	})
}

// EachPod visits the pods that have not finished, a page at a time. They come
// as protobuf, which decodes several times faster than JSON.
func (c *Client) EachPod(ctx context.Context, namespace, labels string, visit func(*corev1.Pod)) error {
	selector := Selector{Labels: labels, Fields: unfinished}
	return c.pages(Pods.In(namespace), selector, pageSize, runtime.ContentTypeProtobuf, func(request *rest.Request) (string, error) {
		body, err := c.do(ctx, request)
		if err != nil {
			return "", err
		}
		page, err := decodePods(body)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		return page.Continue, nil
	})
}

func decodePods(body []byte) (*corev1.PodList, error) {
	// The serializer needs no registered types to fill an object that it is given.
	scheme, page := runtime.NewScheme(), new(corev1.PodList)
	if _, _, err := protobuf.NewSerializer(scheme, scheme).Decode(body, nil, page); err != nil {
		return nil, fmt.Errorf("decode pods: %w", err)
	}
	return page, nil
}
