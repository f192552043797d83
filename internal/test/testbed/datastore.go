package testbed

import "strings"

// datastore is the program that keeps a control plane's objects.
type datastore string

const (
	// kine on SQLite is k3s's default.
	kine datastore = "kine"
	// etcd is what k3s embeds when it has several servers.
	etcd datastore = "etcd"
)

// startStore starts the plane's datastore. Neither waits for the disk.
func (p *controlPlane) startStore() *child {
	p.t.Helper()
	if p.datastore == kine {
		return startChild(p.t, p.dir, "kine", "-listen="+strings.TrimPrefix(p.storeURL, "http://"), "-db="+p.path("state.db"))
	}
	peerURL := "http://" + p.reserveAddress()
	return startChild(p.t, p.dir, "etcd",
		"--data-dir="+p.path("etcd"),
		"--unsafe-no-fsync",
		"--heartbeat-interval=50", "--election-timeout=250", // a lone member still waits out one election
		"--listen-client-urls="+p.storeURL, "--advertise-client-urls="+p.storeURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL,
		"--initial-cluster=default="+peerURL,
	)
}
