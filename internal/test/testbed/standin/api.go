package standin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k3s-io/api/pkg/generated/clientset/versioned/scheme"
	k3sclient "github.com/k3s-io/api/pkg/generated/clientset/versioned/typed/k3s.cattle.io/v1"
	"github.com/rancher/wrangler/v3/pkg/apply"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
)

// Tests poll far faster than k3s's 15 s, and wrangler shares its limiters among
// all clusters in a process, so the stock rate limits would stall them.
const unthrottled = 1000

type api struct {
	node        string
	core        coreclient.CoreV1Interface
	addons      k3sclient.AddonInterface
	cache       *addonCache
	discovery   discovery.DiscoveryInterface
	apply       apply.Apply
	broadcaster record.EventBroadcaster
	events      record.EventRecorder
}

func connect(ctx context.Context, c Config) (*api, error) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", c.Kubeconfig, err)
	}
	// The API server takes the field manager from the user agent, up to the slash.
	config.UserAgent = "deploy@" + c.Node + "/standin"
	config.QPS, config.Burst = unthrottled, unthrottled
	config.Timeout = 30 * time.Second
	config.WarningHandler = rest.NoWarnings{}

	core, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	k3s, err := k3sclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	kinds, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: unthrottled}))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: core.Events(metav1.NamespaceSystem)})
	return &api{
		node:        c.Node,
		core:        core,
		addons:      k3s.Addons(metav1.NamespaceSystem),
		cache:       &addonCache{client: k3s.Addons(metav1.NamespaceSystem), paused: c.CachePaused},
		discovery:   kinds,
		apply:       apply.New(kinds, apply.NewClientFactory(config)).WithDynamicLookup().WithRateLimiting(unthrottled).WithContext(ctx),
		broadcaster: broadcaster,
		events:      broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "deploy", Host: c.Node}),
	}, nil
}

// writeNodeHosts keeps a key that is in no manifest in the coredns ConfigMap.
// The coredns pod cannot mount its volume without it.
func (a *api) writeNodeHosts(ctx context.Context) error {
	configMaps := a.core.ConfigMaps(metav1.NamespaceSystem)
	configMap, err := configMaps.Get(ctx, "coredns", metav1.GetOptions{})
	if err != nil {
		return err
	}
	nodes, err := a.core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var lines []string
	for _, node := range nodes.Items {
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP {
				lines = append(lines, address.Address+" "+node.Name+"\n")
			}
		}
	}
	slices.Sort(lines)
	hosts := strings.Join(lines, "")
	if present, ok := configMap.Data["NodeHosts"]; ok && present == hosts {
		return nil
	}
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	configMap.Data["NodeHosts"] = hosts
	_, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{FieldManager: "k3s-supervisor@" + a.node})
	return err
}
