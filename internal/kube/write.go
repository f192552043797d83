package kube

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Write is one request that changes an object. Body is encoded as JSON.
type Write[T any] struct {
	Ref  Ref
	Body T
	// Subresource, if set, is what Patch addresses.
	Subresource string
	// DryRun runs validation and admission, and stores nothing.
	DryRun bool
	// Force lets a server-side apply take fields from their other managers.
	Force bool
}

// Create makes the object and returns it as stored.
func (w Write[T]) Create(ctx context.Context, c *Client) ([]byte, error) {
	return w.send(ctx, c, c.rest.Post().AbsPath(w.Ref.Type.In(w.Ref.Namespace).path()).SetHeader("Content-Type", "application/json"))
}

// Replace puts the body in the object's place and returns it as stored.
func (w Write[T]) Replace(ctx context.Context, c *Client) ([]byte, error) {
	return w.send(ctx, c, c.rest.Put().AbsPath(w.Ref.path()).SetHeader("Content-Type", "application/json"))
}

// Patch sends the body as a patch and returns the object as stored.
func (w Write[T]) Patch(ctx context.Context, c *Client, kind types.PatchType) ([]byte, error) {
	return w.send(ctx, c, c.rest.Patch(kind).AbsPath(w.Ref.path(), w.Subresource))
}

func (w Write[T]) send(ctx context.Context, c *Client, request *rest.Request) ([]byte, error) {
	body, err := json.Marshal(w.Body)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", w.Ref, err)
	}
	request.Param("fieldManager", Manager).Body(body)
	if w.DryRun {
		request.Param("dryRun", "All")
	}
	if w.Force {
		request.Param("force", "true")
	}
	stored, err := c.do(ctx, request)
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return nil, fmt.Errorf("write %s: %w", w.Ref, ErrStale)
	case err != nil:
		return nil, fmt.Errorf("write %s: %w", w.Ref, err)
	}
	return stored, nil
}

// Delete removes the object with that UID, and no later one of its name.
func (c *Client) Delete(ctx context.Context, ref Ref, uid types.UID) error {
	write := Write[*metav1.DeleteOptions]{Ref: ref, Body: metav1.NewPreconditionDeleteOptions(string(uid))}
	if _, err := write.send(ctx, c, c.rest.Delete().AbsPath(ref.path()).SetHeader("Content-Type", "application/json")); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
