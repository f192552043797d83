package kube

import (
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestPageOfPodsIsDecodedWholeOrNotAtAll(t *testing.T) {
	pod := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Ports: []corev1.ContainerPort{{HostPort: 80}}}}}}
	sent := &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "more"}, Items: []corev1.Pod{pod, pod}}
	var body bytes.Buffer
	if err := protobuf.NewSerializer(nil, nil).Encode(sent, &body); err != nil {
		t.Fatal(err)
	}
	got := new(corev1.PodList)
	if err := decodePods(body.Bytes(), got); err != nil || !equality.Semantic.DeepEqual(got, sent) {
		t.Errorf("got %v and %v, want %v", got, err, sent)
	}
	for name, broken := range map[string][]byte{"is empty": nil, "breaks off": body.Bytes()[:body.Len()/2], "is JSON": []byte(`{"items": []}`)} {
		if err := decodePods(broken, new(corev1.PodList)); err == nil {
			t.Errorf("an answer that %s was accepted", name)
		}
	}
}
