package testbed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// QueryDNS asks the cluster's DNS Service for the API server's address,
// perSecond times a second until stop is called. Every query has its own socket
// and one second to be answered correctly, so a lost one delays no other.
func (n *Node) QueryDNS(perSecond int) (stop func() (sent, lost int)) {
	n.tb.Helper()
	// Each query in flight holds a thread or a socket.
	if perSecond < 1 || perSecond > 1000 {
		n.tb.Fatalf("QueryDNS takes 1 to 1000 queries a second, not %d", perSecond)
	}
	var (
		queries           sync.WaitGroup
		asked, unanswered atomic.Int64
	)
	done := make(chan struct{})
	queries.Go(func() {
		tick := time.NewTicker(time.Second / time.Duration(perSecond))
		defer tick.Stop()
		for {
			asked.Add(1)
			queries.Go(func() {
				if n.lookUp(context.Background()) != nil {
					unanswered.Add(1)
				}
			})
			select {
			case <-done:
				return
			case <-tick.C:
			}
		}
	})
	stop = sync.OnceValues(func() (int, int) {
		close(done)
		queries.Wait()
		return int(asked.Load()), int(unanswered.Load())
	})
	n.tb.Cleanup(func() { stop() })
	return stop
}

// AwaitDNS returns once the cluster's DNS Service answers, which is a moment
// after its pod is ready: kube-proxy has yet to route to it.
func (n *Node) AwaitDNS() {
	n.tb.Helper()
	n.await("cluster DNS to answer", n.lookUp)
}

// lookUp sends exactly one packet. net.Resolver would retry and hide a loss.
func (n *Node) lookUp(ctx context.Context) error {
	query := dnsmessage.Message{
		Header: dnsmessage.Header{ID: rand.N[uint16](0xffff)},
		Questions: []dnsmessage.Question{{
			Name:  dnsmessage.MustNewName("kubernetes.default.svc.cluster.local."),
			Type:  dnsmessage.TypeA,
			Class: dnsmessage.ClassINET,
		}},
	}
	packet, err := query.Pack()
	if err != nil {
		return err
	}
	conn, err := n.Dial(ctx, "udp", "10.43.0.10:53")
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := conn.Write(packet); err != nil {
		return err
	}
	packet = make([]byte, 512)
	size, err := conn.Read(packet)
	if err != nil {
		return err
	}
	var reply dnsmessage.Message
	if err := reply.Unpack(packet[:size]); err != nil {
		return err
	}
	for _, answer := range reply.Answers {
		if a, ok := answer.Body.(*dnsmessage.AResource); ok && reply.ID == query.ID && a.A == [4]byte{10, 43, 0, 1} {
			return nil
		}
	}
	return fmt.Errorf("the reply (%v) lacks the API server's address", reply.RCode)
}
