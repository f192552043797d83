// Package kube reads, writes and watches the Kubernetes API. It speaks REST
// with the API's own types, since the typed clientset alone would add 10 MiB
// to the agent.
package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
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
	// Source is what the client was made from.
	Source Source

	kubeconfig *clientcmdapi.Config
	rest       *rest.RESTClient
}

// Source says where a cluster is and how to sign in: a File, or Local.
type Source interface {
	fmt.Stringer
	read() (*clientcmdapi.Config, error)
}

// File is a kubeconfig that the operator has named. It is used as kubectl would use it.
type File string

// ConnectTo reads the source and checks that the cluster answers.
func ConnectTo(ctx context.Context, source Source) (*Client, error) {
	kubeconfig, config, err := load(source)
	if err != nil {
		return nil, err
	}
	c, err := newClient(config)
	if err != nil {
		return nil, unusable(source.String())
	}
	c.Source, c.kubeconfig = source, kubeconfig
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

// KubeconfigIn returns a kubeconfig with which another program reaches the
// same cluster in the same way. It may write one into dir, which must be private.
func (c *Client) KubeconfigIn(dir string) (string, error) {
	if file, named := c.Source.(File); named {
		return string(file), nil
	}
	path := filepath.Join(dir, "kubeconfig")
	return path, clientcmd.WriteToFile(*c.kubeconfig, path)
}

// Unrelated reports whether two sources plainly name different clusters.
func Unrelated(a, b Source) bool {
	_, first, errA := load(a)
	_, second, errB := load(b)
	return errA == nil && errB == nil && first.Host != second.Host &&
		len(first.CAData) > 0 && len(second.CAData) > 0 && !bytes.Equal(first.CAData, second.CAData)
}

func load(source Source) (*clientcmdapi.Config, *rest.Config, error) {
	file, err := source.read()
	if err != nil {
		return nil, nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	// The library shares connections by the names of certificate files, and would go on with what they once held.
	if err != nil || rest.LoadTLSFiles(config) != nil {
		return nil, nil, unusable(source.String())
	}
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	return file, config, nil
}

func (f File) String() string { return string(f) }

func (f File) read() (*clientcmdapi.Config, error) {
	file, err := f.parse()
	if err == nil && clientcmd.ResolveLocalPaths(file) != nil {
		return nil, unusable(string(f))
	}
	return file, err
}

func (f File) parse() (*clientcmdapi.Config, error) {
	file, err := clientcmd.LoadFromFile(string(f))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: %w at %s", ErrAway, errNoKubeconfig, f)
	case errors.Is(err, fs.ErrPermission):
		return nil, hint.With(fmt.Errorf("cannot read %s: %w", f, fs.ErrPermission), "run this with sudo")
	case err != nil || clientcmdapi.IsConfigEmpty(file):
		return nil, unusable(string(f))
	}
	return file, nil
}

var errNoKubeconfig = errors.New("there is no kubeconfig")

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
