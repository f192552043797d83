package owner

import (
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/test/cannedapi"
)

func TestAnOperatorsWorkloadsAreFoundInOneListOfPods(t *testing.T) {
	pod := func(kind, name string, deleted *metav1.Time) corev1.Pod {
		owner := metav1.OwnerReference{Kind: kind, Name: name, Controller: new(true)}
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "db", OwnerReferences: []metav1.OwnerReference{owner}, DeletionTimestamp: deleted}}
	}
	pods := &corev1.PodList{Items: []corev1.Pod{
		pod("Cluster", "two", nil), pod("Cluster", "two", nil), pod("Cluster", "one", nil),
		pod("Pooler", "one", nil), pod("Cluster", "leaving", new(metav1.Now())), {},
	}}
	var lists atomic.Int32
	api := cannedapi.Answers(nil)
	api.HandleFunc("/api/v1/namespaces/db/pods", func(w http.ResponseWriter, _ *http.Request) {
		lists.Add(1)
		if err := protobuf.NewSerializer(nil, nil).Encode(pods, w); err != nil {
			t.Error(err)
		}
	})
	finder := &Finder{API: cannedapi.Connect(t, api)}
	for name, want := range map[string]int32{"two": 2, "one": 1, "leaving": 0, "absent": 0} {
		w, err := finder.Find(t.Context(), budget.Address{Namespace: "db", Kind: "cluster", Name: name})
		if err != nil || (w == nil) != (want == 0) || w != nil && (w.Replicas() != want || w.Name != name) {
			t.Errorf("%s: got %+v and %v, want %d pods", name, w, err, want)
		}
	}
	if lists.Load() != 1 {
		t.Errorf("the pods were listed %d times", lists.Load())
	}
}
