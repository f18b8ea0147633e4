package gossip

import (
	"context"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// rejoinInterval spaces the rounds of an agent that is alone, or has just lost a member.
	rejoinInterval = 500 * time.Millisecond
	// quietInterval spaces them otherwise. It is shorter than it takes to declare a restarted seed dead.
	quietInterval  = 2 * time.Second
	resolveTimeout = 5 * time.Second
	// slowRejoinInterval is for addresses that are unlikely to bring news: members lost over
	// freshLoss ago, and seeds that answer under another address than they advertise.
	slowRejoinInterval = 5 * time.Second
	freshLoss          = time.Minute
	// turnsPerRound is how many agents of a pool, on average, do a round's work. If all did, a seed would be
	// pinged by each, an agent that came back would be sent the pool's state by each, and DNS would list the pool to each.
	turnsPerRound = 4
	// maxSeedAddrs bounds the addresses used of one host name. A random few find the pool as well as all.
	maxSeedAddrs = 16
)

// A joiner keeps trying the addresses where a member should be. memberlist itself joins only
// once, and so would stay split after a partition.
type joiner struct {
	pool  *Membership
	seeds []seed

	mu       sync.Mutex
	lookups  []lookup // by seed
	contacts map[netip.AddrPort]*contact
}

// A lookup is the state of the resolving of one seed. After a failure its last addresses stay.
type lookup struct {
	busy    bool
	failing bool
	addrs   []netip.AddrPort
}

// A contact is the state of the attempts at one address.
type contact struct {
	busy    bool
	failing bool
	tried   time.Time
}

func newJoiner(pool *Membership, seeds []seed) *joiner {
	return &joiner{pool: pool, seeds: seeds, lookups: make([]lookup, len(seeds)), contacts: map[netip.AddrPort]*contact{}}
}

// trySeeds waits up to firstJoinWait for a first attempt at every seed.
func (j *joiner) trySeeds(ctx context.Context) {
	var attempts sync.WaitGroup
	for i := range j.seeds {
		attempts.Go(func() {
			j.resolve(ctx, i)
			j.round(ctx, time.Now()).Wait()
		})
	}
	awaitFirst(ctx, &attempts)
}

// awaitFirst waits for the attempts of a start, but no longer than firstJoinWait.
func awaitFirst(ctx context.Context, attempts *sync.WaitGroup) {
	waiting, done := context.WithTimeout(ctx, firstJoinWait)
	go func() {
		attempts.Wait()
		done()
	}()
	<-waiting.Done()
}

// interval is the time between rounds.
func (j *joiner) interval(now time.Time) time.Duration {
	alone := j.pool.table.size() == 1 && len(j.seeds) > 0
	if alone || slices.ContainsFunc(j.pool.table.losses(now), func(l loss) bool { return now.Sub(l.at) < freshLoss }) {
		return rejoinInterval
	}
	return quietInterval
}

// hasTurn draws a lot. An agent that is alone, or nearly so, always wins.
func (j *joiner) hasTurn() bool { return rand.IntN(j.pool.table.size()) < turnsPerRound }

// refreshSeeds resolves the seeds for a later round, each in the background so that none waits for another.
func (j *joiner) refreshSeeds(ctx context.Context) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range j.lookups {
		if !j.lookups[i].busy {
			j.lookups[i].busy = true
			go j.resolve(ctx, i)
		}
	}
}

func (j *joiner) resolve(ctx context.Context, i int) {
	bounded, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupNetIP(bounded, "ip", j.seeds[i].host)
	j.mu.Lock()
	defer j.mu.Unlock()
	l := &j.lookups[i]
	if err != nil && !l.failing && ctx.Err() == nil {
		j.pool.log.Warn("cannot resolve a gossip seed; will keep trying", "seed", j.seeds[i].host, "error", err)
	}
	l.busy, l.failing = false, err != nil
	if err != nil {
		return
	}
	l.addrs = nil
	for _, k := range rand.Perm(len(ips))[:min(len(ips), maxSeedAddrs)] {
		l.addrs = append(l.addrs, netip.AddrPortFrom(ips[k].Unmap(), j.seeds[i].port))
	}
}

// round starts the attempts that are due, one at most for each address. Close does not wait for
// them, since memberlist cannot cancel a join.
func (j *joiner) round(ctx context.Context, now time.Time) *sync.WaitGroup {
	table := j.pool.table
	j.mu.Lock()
	defer j.mu.Unlock()

	var seeds []netip.AddrPort
	for _, l := range j.lookups {
		seeds = append(seeds, l.addrs...)
	}
	urgent := map[netip.AddrPort]bool{} // holds every address worth trying
	for _, l := range table.losses(now) {
		urgent[l.addr] = now.Sub(l.at) < freshLoss
	}
	pinged := false // one of the seeds that are members
	for _, k := range rand.Perm(len(seeds)) {
		addr := seeds[k]
		if table.idAt(addr) == "" {
			urgent[addr] = urgent[addr] || j.contacts[addr] == nil || j.contacts[addr].failing
		} else if addr != j.pool.addr && !pinged {
			urgent[addr], pinged = true, true
		}
	}
	maps.DeleteFunc(j.contacts, func(addr netip.AddrPort, c *contact) bool {
		_, wanted := urgent[addr]
		return !wanted && !c.busy
	})

	attempts := new(sync.WaitGroup)
	for addr, everyRound := range urgent {
		c := j.contacts[addr]
		if c == nil {
			c = new(contact)
			j.contacts[addr] = c
		}
		if c.busy || !everyRound && now.Sub(c.tried) < slowRejoinInterval {
			continue
		}
		c.busy, c.tried = true, now
		attempts.Go(func() {
			err := j.attempt(ctx, addr, table.idAt(addr))
			j.mu.Lock()
			defer j.mu.Unlock()
			if err != nil && !c.failing && ctx.Err() == nil && slices.Contains(seeds, addr) {
				j.pool.log.Warn("cannot reach a gossip seed; will keep trying", "seed", addr, "error", err)
			}
			c.busy, c.failing = false, err != nil
		})
	}
	return attempts
}

// attempt joins addr, unless the member believed to be there answers to its name. A seed that has
// restarted does not, and is so found before its old start is declared dead.
func (j *joiner) attempt(ctx context.Context, addr netip.AddrPort, memberID string) error {
	if memberID != "" {
		if _, err := j.pool.list.Ping(memberID, net.UDPAddrFromAddrPort(addr)); err == nil {
			return nil
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := j.pool.list.Join([]string{addr.String()})
	return err
}
