package gossip

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"strconv"
	"sync"
	"syscall"
)

// maxIntroductions is how many members an agent that takes over tells of itself directly. Gossip tells the rest.
const maxIntroductions = 16

// Port returns the port that the agent gossips on.
func (m *Membership) Port() uint16 { return m.port }

// Neighbours returns the gossip addresses of some other members, those of this region first.
func (m *Membership) Neighbours() []string {
	var near, far []string
	m.table.mu.Lock()
	defer m.table.mu.Unlock()
	for _, nodes := range m.table.byAgent {
		switch n := nodes[0]; {
		case n.Region != m.self.Region:
			far = append(far, n.addr.String())
		case n.Name != m.self.Name:
			near = append(near, n.addr.String())
		}
	}
	near = append(near, far...)
	return near[:min(len(near), maxIntroductions)]
}

// Yield stops without a goodbye, for an agent that has been taken over. The others then go from this
// start straight to the next, and move none of its buckets in between.
func (m *Membership) Yield() { m.end(false) }

// Check returns what would make Start fail, but for its port being taken if that is the one which is to be yielded.
func Check(config Config, yielded uint16) error {
	if _, err := parseSeeds(config.Seeds); err != nil {
		return err
	}
	host, port, _ := splitHostPort(config.Bind) // listen reports a malformed one
	transport, bound, err := listen(config.Bind, log.New(io.Discard, "", 0))
	if err == nil {
		_ = transport.Shutdown()
	} else if port != yielded || !isTaken(host, port) {
		return err
	}
	_, err = advertisedAddr(bound, config.Advertise)
	return err
}

// isTaken asks again, as memberlist's errors do not wrap their cause.
func isTaken(host string, port uint16) bool {
	probe, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	if err == nil {
		_ = probe.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

// introduce joins members directly, and waits for that as long as for seeds.
func (m *Membership) introduce(ctx context.Context, addrs []string) {
	var attempts sync.WaitGroup
	for _, addr := range addrs {
		attempts.Go(func() { _, _ = m.list.Join([]string{addr}) }) // gossip reaches one that is missed
	}
	awaitFirst(ctx, &attempts)
}
