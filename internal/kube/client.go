// Package kube reads, writes and watches the Kubernetes API. It speaks REST
// with the API's own types, since the typed clientset alone would add 10 MiB
// to the agent.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

// Manager is the field manager of every write.
const Manager = "k3s-budget"

const (
	connectTimeout = 5 * time.Second
	requestTimeout = 10 * time.Second
	retries        = 2
)

func init() { klog.SetLogger(logr.Discard()) }

// Client is a connection to one cluster.
type Client struct {
	// ID is the UID of kube-system, which differs in a reinstalled cluster.
	ID string
	// Kubeconfig is the file that the client was made from.
	Kubeconfig string

	rest *rest.RESTClient
}

// Connect reads the kubeconfig and checks that the cluster answers.
func Connect(ctx context.Context, kubeconfig string) (*Client, error) {
	config, err := load(kubeconfig)
	if err != nil {
		return nil, err
	}
	c, err := newClient(config)
	if err != nil {
		return nil, unusable(kubeconfig)
	}
	c.Kubeconfig = kubeconfig
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ns, err := Get[metav1.PartialObjectMetadata](ctx, c, Namespaces.Named("", metav1.NamespaceSystem))
	if err != nil {
		return nil, err
	}
	if ns == nil {
		return nil, fmt.Errorf("%w: it is still starting", ErrAway)
	}
	c.ID = string(ns.UID)
	return c, nil
}

func newClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = Manager
	config.WarningHandler = rest.NoWarnings{}
	config.QPS = -1
	config.DisableCompression = true
	client, err := rest.UnversionedRESTClientFor(config)
	return &Client{rest: client}, err
}

// Unrelated reports whether two kubeconfigs plainly name different clusters.
func Unrelated(a, b string) bool {
	first, errA := load(a)
	second, errB := load(b)
	return errA == nil && errB == nil && first.Host != second.Host &&
		len(first.CAData) > 0 && len(second.CAData) > 0 && string(first.CAData) != string(second.CAData)
}

func load(kubeconfig string) (*rest.Config, error) {
	file, err := clientcmd.LoadFromFile(kubeconfig)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: there is no kubeconfig at %s", ErrAway, kubeconfig)
	case errors.Is(err, fs.ErrPermission):
		return nil, hint.With(fmt.Errorf("cannot read %s: %w", kubeconfig, fs.ErrPermission), "run this with sudo")
	case err != nil || clientcmdapi.IsConfigEmpty(file) || clientcmd.ResolveLocalPaths(file) != nil:
		return nil, unusable(kubeconfig)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, unusable(kubeconfig)
	}
	return config, nil
}

// unusable leaves the cause out, as the library's errors quote the file. It
// counts as away, because k3s rewrites the file in place at every start.
func unusable(kubeconfig string) error {
	return fmt.Errorf("%w: %s is not a usable kubeconfig", ErrAway, kubeconfig)
}

func (c *Client) do(ctx context.Context, request *rest.Request) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.MaxRetries(retries).Do(limited)
	if err := result.Error(); err != nil {
		return nil, c.classify(ctx, err)
	}
	return result.Raw()
}
