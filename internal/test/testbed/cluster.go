// Package testbed boots real Kubernetes control planes for tests, and gives
// them nodes and stand-ins for k3s servers. Everything it starts is stopped
// when the test ends, except the control planes that SharePlanes keeps.
package testbed

import (
	"sync"
	"testing"

	"github.com/k3s-io/api/pkg/crds"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Cluster is a running Kubernetes API with k3s's Addon type installed.
type Cluster struct {
	// Kubeconfig is the path of an admin's kubeconfig. RotateCertificates rewrites it.
	Kubeconfig string
	// Config, Client and Dynamic are an admin's too, and outlive a rotation.
	Config  *rest.Config
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	t                testing.TB
	stableKubeconfig string // the file behind Config
	kubectlCache     string
	plane            *controlPlane // nil if someone else booted the API

	mu        sync.Mutex
	servers   []*Server
	simulated map[string]bool // names of the nodes that AddNode made
}

// NewCluster gives the test sole use of kine on SQLite, an API server, a controller manager
// and a scheduler on loopback. The cluster has no nodes yet, and nothing that an
// earlier test made. Any flags go to the API server, which costs a boot.
func NewCluster(t testing.TB, apiFlags ...string) *Cluster {
	t.Helper()
	return newCluster(t, kine, apiFlags)
}

// NewEtcdCluster is NewCluster on etcd, for a cluster of several servers.
func NewEtcdCluster(t testing.TB) *Cluster {
	t.Helper()
	return newCluster(t, etcd, nil)
}

func newCluster(t testing.TB, store datastore, apiFlags []string) *Cluster {
	t.Helper()
	Tool(t, string(store))
	// A benchmark's figures must not depend on what ran before it.
	_, benchmark := t.(*testing.B)
	if benchmark || len(apiFlags) > 0 {
		return new(pool).lease(t, store, apiFlags)
	}
	return planes.lease(t, store, nil)
}

// attach joins an API server that is already running.
func attach(t testing.TB, kubeconfig string) *Cluster {
	t.Helper()
	c := &Cluster{
		Kubeconfig:       kubeconfig,
		Config:           loadRESTConfig(t, kubeconfig),
		t:                t,
		stableKubeconfig: kubeconfig,
		kubectlCache:     t.TempDir(),
		simulated:        map[string]bool{},
	}
	var err error
	c.Client, err = kubernetes.NewForConfig(c.Config)
	failOn(t, "make a client", err)
	c.Dynamic, err = dynamic.NewForConfig(c.Config)
	failOn(t, "make a dynamic client", err)
	c.installAddonType()
	return c
}

func loadRESTConfig(t testing.TB, kubeconfig string) *rest.Config {
	t.Helper()
	// Reading the file ourselves rules out any fallback to another cluster.
	file, err := clientcmd.LoadFromFile(kubeconfig)
	failOn(t, "load the kubeconfig", err)
	failOn(t, "resolve the kubeconfig's paths", clientcmd.ResolveLocalPaths(file))
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	failOn(t, "read the kubeconfig", err)
	config.QPS, config.Burst = 1000, 1000
	config.UserAgent = "testbed"
	config.WarningHandler = rest.NoWarnings{}
	return config
}

func (c *Cluster) installAddonType() {
	c.t.Helper()
	definitions, err := crds.List()
	failOn(c.t, "read k3s's CRDs", err)
	client, err := apiextensions.NewForConfig(c.Config)
	failOn(c.t, "make a CRD client", err)
	for _, definition := range definitions {
		if definition.Spec.Names.Kind != "Addon" {
			continue
		}
		_, err := client.CustomResourceDefinitions().Create(c.t.Context(), definition, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			failOn(c.t, "install the Addon CRD", err)
		}
	}
	addons := c.Dynamic.Resource(schema.GroupVersionResource{Group: "k3s.cattle.io", Version: "v1", Resource: "addons"})
	Eventually(c.t, "the API to serve Addons", func() bool {
		_, err := addons.List(c.t.Context(), metav1.ListOptions{})
		return err == nil
	})
}
