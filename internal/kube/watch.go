package kube

import (
	"context"
	"encoding/json"
	"hash/maphash"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Watch calls changed for each object that ref covers, and again whenever one
// is deleted or its spec or data changes. Status alone is no change, as some
// controllers rewrite it every few seconds.
//
// It returns when the stream ends. Every call starts from the present state,
// so there is no resource version that could expire.
func (c *Client) Watch(ctx context.Context, ref Ref, changed func()) error {
	var selector Selector
	if ref.Name != "" {
		selector.Fields = "metadata.name=" + ref.Name
	}
	request := selector.on(c.rest.Get().AbsPath(ref.Type.In(ref.Namespace).path())).Param("watch", "true")
	// With no version, the API waits for its cache to reach the store's newest
	// revision, and gives up after 3 s on a store that reports no progress.
	stream, err := request.Param("resourceVersion", "0").Stream(ctx)
	if err != nil {
		return classify(err)
	}
	defer stream.Close()

	seed, seen := maphash.MakeSeed(), map[types.UID]uint64{}
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object struct {
				Metadata   struct{ UID types.UID }
				Spec, Data json.RawMessage
			}
		}
		if err := events.Decode(&event); err != nil {
			return classify(err)
		}
		uid := event.Object.Metadata.UID
		sum := maphash.Bytes(seed, append(event.Object.Spec, event.Object.Data...))
		switch {
		case event.Type == watch.Error:
			return ErrAway
		case event.Type == watch.Deleted:
			delete(seen, uid)
			changed()
		case seen[uid] != sum:
			seen[uid] = sum
			changed()
		}
	}
}
