package testbed

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// simDelay is how long a simulated kubelet takes to react. Stopping a pod takes two.
const simDelay = 100 * time.Millisecond

// AddNode adds a Ready node whose kubelet is simulated: it runs no containers,
// but reports pods, in-place resizes and deletions as a kubelet does. A pod with
// "broken" in an image never starts.
func (c *Cluster) AddNode(name, cpu, memory string) {
	c.t.Helper()
	c.mu.Lock()
	c.simulated[name] = true
	number := len(c.simulated)
	c.mu.Unlock()

	size := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(cpu),
		corev1.ResourceMemory: resource.MustParse(memory),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	k := &simKubelet{
		core: c.Client.CoreV1(), node: name, address: fmt.Sprintf("192.0.2.%d", number),
		changed: make(chan struct{}, 1), stopping: map[types.UID]bool{},
	}
	_, err := k.core.Nodes().Create(c.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", "beta.kubernetes.io/os": "linux",
		}},
		Status: corev1.NodeStatus{
			Capacity: size, Allocatable: size,
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: k.address}, {Type: corev1.NodeHostName, Address: name}},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
				LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
			}},
			NodeInfo: corev1.NodeSystemInfo{KubeletVersion: sampleVersion, OperatingSystem: "linux"},
		},
	}, metav1.CreateOptions{})
	failOn(c.t, "add node "+name, err)

	// Cleanups that a test registers later may still need pods to come and go.
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, k.watch, simDelay) })
	running.Go(func() { k.serve(ctx) })
	c.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

type simKubelet struct {
	core          coreclient.CoreV1Interface
	node, address string
	changed       chan struct{}
	stopping      map[types.UID]bool
}

func (k *simKubelet) bound() metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "spec.nodeName=" + k.node}
}

func (k *simKubelet) wake() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// watch misses nothing across an outage: a new watch starts with every pod.
func (k *simKubelet) watch(ctx context.Context) {
	options := k.bound()
	options.ResourceVersion = "0"
	watch, err := k.core.Pods("").Watch(ctx, options)
	if err != nil {
		return
	}
	defer watch.Stop()
	for range watch.ResultChan() {
		k.wake()
	}
}

func (k *simKubelet) serve(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-k.changed:
			time.Sleep(simDelay)
			if !k.sync(ctx) {
				k.wake()
			}
		}
	}
}

// sync reports whether every pod is settled. Conflicts and outages are routine
// here, so an error only means another try.
func (k *simKubelet) sync(ctx context.Context) bool {
	node, err := k.core.Nodes().Get(ctx, k.node, metav1.GetOptions{})
	if err != nil {
		return false
	}
	list, err := k.core.Pods("").List(ctx, k.bound())
	if err != nil {
		return false
	}
	settled := true
	for i := range list.Items {
		pod := &list.Items[i]
		switch {
		case nodeLost(node):
			settled = markUnready(ctx, k.core, pod) == nil && settled
		case pod.DeletionTimestamp != nil:
			settled = k.stopPod(ctx, pod) && settled
		case !podEnded(pod):
			settled = k.runPod(ctx, pod, hasRoom(node, list.Items, pod)) == nil && settled
		}
	}
	return settled
}

func (k *simKubelet) runPod(ctx context.Context, pod *corev1.Pod, room bool) error {
	next := pod.DeepCopy()
	simulateStatus(next, k.address, room)
	if equality.Semantic.DeepEqual(pod.Status, next.Status) {
		return nil
	}
	if image := brokenImage(pod); image != "" && pod.Status.StartTime == nil {
		if err := k.warn(ctx, pod, pullFailure(image)); err != nil {
			return err
		}
	}
	if _, err := k.core.Pods(pod.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{FieldManager: "kubelet"}); err != nil {
		return err
	}
	// The pods after this one must see the room that it took.
	pod.Status = next.Status
	return nil
}

func (k *simKubelet) stopPod(ctx context.Context, pod *corev1.Pod) (done bool) {
	if !k.stopping[pod.UID] {
		k.stopping[pod.UID] = true
		return false
	}
	pods := k.core.Pods(pod.Namespace)
	// The Job controller holds its finalizer until the pod has ended.
	if len(pod.Finalizers) > 0 && !podEnded(pod) {
		pod.Status.Phase = corev1.PodFailed
		setPodCondition(pod, corev1.PodReady, false, "PodFailed")
		if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"}); err != nil {
			return false
		}
	}
	now := metav1.NewDeleteOptions(0)
	now.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	return pods.Delete(ctx, pod.Name, *now) == nil
}

func (k *simKubelet) warn(ctx context.Context, pod *corev1.Pod, message string) error {
	_, err := k.core.Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Source:         corev1.EventSource{Component: "kubelet", Host: k.node},
		Type:           corev1.EventTypeWarning, Reason: "Failed", Message: message,
		Count: 1, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
	return err
}
