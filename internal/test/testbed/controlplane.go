package testbed

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/discovery"
)

type controlPlane struct {
	t           testing.TB // the test that holds it
	dir         string
	address     string
	datastore   datastore
	storeURL    string
	apiFlags    []string
	store       *child
	api         *child // nil while stopped
	controllers []*child
	claims      []io.Closer // on its ports
	pristine    inventory   // nil unless it may be shared
}

func (p *controlPlane) boot() {
	p.t.Helper()
	var err error
	// Not t.TempDir, since the plane may outlive the test.
	p.dir, err = os.MkdirTemp("", "k3s-budget-plane-")
	failOn(p.t, "make a directory", err)
	p.address, p.storeURL = p.reserveAddress(), "http://"+p.reserveAddress()
	p.store = p.startStore()
	p.writeStableCredentials()
	p.writeAdminCredentials()
	p.await(string(p.datastore), func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(p.storeURL, "http://"))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	p.start()
}

// destroy also clears up after a boot that failed halfway.
func (p *controlPlane) destroy() error {
	p.stop()
	if p.store != nil {
		p.store.kill()
	}
	for _, claim := range p.claims {
		_ = claim.Close() // nothing was written to it
	}
	return os.RemoveAll(p.dir)
}

func (p *controlPlane) path(name string) string { return filepath.Join(p.dir, name) }

// start runs the API server and its controllers. They come and go together, as
// in k3s's one process, which also spares tests the controllers' long backoff.
func (p *controlPlane) start() {
	p.t.Helper()
	if p.api != nil {
		return
	}
	host, port, err := net.SplitHostPort(p.address)
	failOn(p.t, "read the API's address", err)
	p.api = startChild(p.t, p.dir, "kube-apiserver", slices.Concat([]string{
		"--etcd-servers=" + p.storeURL,
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
		"--endpoint-reconciler-type=none", // Endpoints may not name loopback
		"--service-cluster-ip-range=10.43.0.0/16",
		"--authorization-mode=RBAC",
		// As in k3s, so that a certificate that is no longer trusted gets 401 and not 403.
		"--anonymous-auth=false",
		"--allow-privileged",
		// Simulated nodes have no address of this type, so a request for their kubelets dials nothing.
		"--kubelet-preferred-address-types=ExternalIP",
		"--client-ca-file=" + p.path("clients.crt"),
		"--tls-cert-file=" + p.path("admin.crt"), "--tls-private-key-file=" + p.path("admin.key"),
		"--tls-sni-cert-key=" + p.path("stable.crt") + "," + p.path("stable.key") + ":" + stableServerName,
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + p.path("stable.key"),
		"--service-account-signing-key-file=" + p.path("stable.key"),
		// No node lifecycle controller runs to lift the not-ready taint.
		"--disable-admission-plugins=TaintNodesByCondition",
		"--enable-priority-and-fairness=false",
		"--profiling=false",
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
	}, p.apiFlags)...)
	client, err := discovery.NewDiscoveryClientForConfig(loadRESTConfig(p.t, p.path(stableKubeconfigFile)))
	failOn(p.t, "make a client", err)
	p.await("the API server", func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})

	shared := []string{
		"--kubeconfig=" + p.path(stableKubeconfigFile),
		"--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=1000", "--kube-api-burst=1000",
	}
	p.controllers = append(p.controllers, startChild(p.t, p.dir, "kube-scheduler", shared...))
	p.controllers = append(p.controllers, startChild(p.t, p.dir, "kube-controller-manager", append(shared,
		"--controllers=deployment,replicaset,daemonset,statefulset,job,serviceaccount,garbagecollector,namespace,resourcequota",
		"--flex-volume-plugin-dir="+p.path("flex"), // the default is created under /usr
	)...))
}

func (p *controlPlane) stop() {
	for _, controller := range p.controllers {
		controller.kill()
	}
	if p.api != nil {
		p.api.kill()
	}
	p.api, p.controllers = nil, nil
}

// await waits for check to pass. If a program dies or time runs out, it fails
// the test with the end of every log.
func (p *controlPlane) await(what string, check func(context.Context) error) {
	p.t.Helper()
	children := append([]*child{p.store}, p.controllers...)
	if p.api != nil {
		children = append(children, p.api)
	}
	var err error
	holdsInTime(func() bool {
		ctx, cancel := context.WithTimeout(p.t.Context(), 10*time.Second)
		defer cancel()
		err = check(ctx)
		return err == nil || slices.ContainsFunc(children, func(c *child) bool { return !c.running() })
	})
	if err == nil {
		return
	}
	var logs strings.Builder
	for _, c := range children {
		logs.WriteString(c.logTail())
	}
	p.t.Fatalf("wait for %s: %v\n%s", what, err, logs.String())
}
