package testbed

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"

	"k8s.io/client-go/tools/clientcmd"
)

// sandboxAPI is where the API server listens inside the sandbox.
const sandboxAPI = "127.0.0.1:6443"

// Dial connects from inside the sandbox's network, to an IP address and port.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	// A name would be resolved and dialled on other threads, outside the sandbox.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %s: need an IP address and port: %w", address, err)
	}
	inside, err := os.Open("/proc/" + n.pid + "/ns/net")
	if err != nil {
		return nil, err
	}
	defer inside.Close()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	outside, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer outside.Close()
	if err := enterNetwork(inside); err != nil {
		return nil, fmt.Errorf("enter the sandbox's network: %w", err)
	}
	// The thread is brought back, not discarded: its end would also kill any
	// child process that it once started with a parent-death signal.
	defer func() {
		if err := enterNetwork(outside); err != nil {
			panic(fmt.Errorf("leave the sandbox's network: %w", err))
		}
	}()
	return new(net.Dialer).DialContext(ctx, network, address)
}

// exposeAPI relays a loopback port to the API server, so that the host needs
// no interface or route, and returns the path of a kubeconfig for that port.
func (n *Node) exposeAPI() string {
	t := n.tb
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go n.relayToAPI(client)
		}
	}()

	config, err := clientcmd.LoadFromFile(filepath.Join(n.state, "kubeconfig"))
	if err != nil {
		t.Fatal(err)
	}
	config.Clusters["default"].Server = "https://" + listener.Addr().String()
	path := filepath.Join(n.state, "kubeconfig-outside")
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		t.Fatal(err)
	}
	return path
}

// relayToAPI passes on any failure by hanging up, which the client reports.
func (n *Node) relayToAPI(client net.Conn) {
	defer client.Close()
	server, err := n.Dial(context.Background(), "tcp", sandboxAPI)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
