// Command kine serves etcd's API from SQLite, as k3s does by default. The test
// bed runs its API servers on it.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// etcdVersion is too old for the API server to serve consistent lists from its
// cache, so they come from SQLite. With kine's default, a list that follows a
// write waits up to 100 ms for the cache.
const etcdVersion = "3.5.12"

func main() {
	address := flag.String("listen", "127.0.0.1:2379", "the address to serve on")
	file := flag.String("db", "state.db", "the SQLite file")
	flag.Parse()
	log.Fatal(serve(context.Background(), *address, *file))
}

// serve has kine's own defaults, but never waits for the disk: a test may kill the process, and not the machine.
func serve(ctx context.Context, address, file string) error {
	_, backend, err := sqlite.New(ctx, new(sync.WaitGroup), &drivers.Config{
		DataSourceName:       file + "?" + strings.Replace(sqlite.DefaultParams, "_synchronous=NORMAL", "_synchronous=OFF", 1),
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 20},
		CompactTimeout:       5 * time.Second,
		CompactMinRetain:     1000,
		CompactBatchSize:     1000,
		PollBatchSize:        500,
		PollInterval:         time.Second,
	})
	if err != nil {
		return err
	}
	if err := backend.Start(ctx); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	// gRPC's default would hang up on the API server for its pings.
	rpc := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	server.New(backend, "http", 5*time.Second, etcdVersion).Register(rpc)
	return rpc.Serve(listener)
}
