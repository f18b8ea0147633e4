package ledger

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// waitingLanes keeps batches that wait for a far replica from holding up the rest. A lane that waits has no connection.
	waitingLanes = 512
	// A worker is near a primary once any call to it has come back within nearWithin. Load slows the others.
	nearWithin = 10 * time.Millisecond
)

// unconfirmed are the commands that acknowledge no change, and come by the hundred. The commit that names a chunk covers it.
var unconfirmed = []string{".catalog.get", ".catalog.put", ".usage.read", ".inspect"}

// Replicas holds acknowledgements back until enough of Redis's replicas have what they are about.
// A nil one waits for nothing.
type Replicas struct {
	client redis.UniversalClient
	prefix wire.Prefix

	mu  sync.Mutex
	err error
	// checked is the primary of the last check, and near the last that answered within nearWithin.
	checked, near tenure
}

// A tenure names one primary server.
type tenure struct {
	*primary
	term int64
}

// NewReplicas must come before any use of the client. It returns nil for a count of 0.
func NewReplicas(client redis.UniversalClient, prefix wire.Prefix, count int) *Replicas {
	if count == 0 {
		return nil
	}
	watch := func(server *redis.Client) {
		options := server.Options()
		p := &primary{client: server, replicas: count, sentinel: options.Addr == "FailoverClient", fences: make(chan struct{}, maxFences)}
		options.OnConnect = p.onConnect // given to the constructor, it would run on the Sentinels too
		server.AddHook(visitHook{p, prefix})
	}
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.OnNewNode(watch)
	} else {
		watch(client.(*redis.Client))
	}
	return &Replicas{client: client, prefix: prefix, err: errNotAsked}
}

// Run checks the primary that has the heartbeats, until ctx ends.
func (r *Replicas) Run(ctx context.Context) {
	for wait := time.Duration(0); r != nil && bus.Pause(ctx, wait); {
		wait = probeEvery
		if r.check(ctx) != nil {
			wait = reprobeEvery
		}
	}
}

func (r *Replicas) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	ctx, visited := withVisits(ctx)
	asked := time.Now()
	err := r.client.Exists(ctx, string(r.prefix)+":{fleet}:v1:check:none").Err()
	near := err == nil && time.Since(asked) <= nearWithin
	if err == nil {
		err = visited.confirm(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for p, v := range visited.made {
		r.checked = tenure{p, v.term}
	}
	r.err = err
	if near {
		r.near = r.checked
	}
	return err
}

// standing returns what the last checks found.
func (r *Replicas) standing() (far bool, problem error) {
	if r == nil {
		return false, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checked != r.near, r.err
}

// Lanes returns a [WorkerConfig]'s.
func (r *Replicas) Lanes() int {
	if r == nil {
		return lanes
	}
	return waitingLanes
}

func errUnconfirmed(cause error) error {
	return fmt.Errorf("a failover could still undo this, so repeat it: %w", withAdvice(cause))
}

// Confirm does some work, and fails unless the replicas have all that it wrote or read.
func (r *Replicas) Confirm(ctx context.Context, work func(context.Context) error) error {
	if r == nil {
		return work(ctx)
	}
	ctx, visited := withVisits(ctx)
	if err := work(ctx); err != nil {
		return err
	}
	return visited.confirm(ctx)
}

// Handler answers with an error unless the replicas have all that serve wrote or read. Reads count
// because the repeat of a change finds it made, and writes nothing.
func (r *Replicas) Handler(serve bus.Handler) bus.Handler {
	if r == nil {
		return serve
	}
	return func(ctx context.Context, msg *nats.Msg) ([]byte, error) {
		ctx, visited := withVisits(ctx)
		answer, err := serve(ctx, msg)
		if err != nil || answer == nil || slices.ContainsFunc(unconfirmed, func(end string) bool { return strings.HasSuffix(msg.Subject, end) }) {
			return answer, err
		}
		if err := visited.confirm(ctx); err != nil {
			return bus.Encode(&bus.Header{Error: errUnconfirmed(err).Error()}), err
		}
		return answer, nil
	}
}

// Routes puts each route behind Handler.
func (r *Replicas) Routes(routes bus.Routes) bus.Routes {
	for subject, serve := range routes {
		routes[subject] = r.Handler(serve)
	}
	return routes
}

// Store makes drains and strict grants wait. Heartbeats, and batches that win no strict lease, do not.
func (r *Replicas) Store(store Store) Store {
	if r == nil {
		return store
	}
	return replicatedStore{store}
}

type replicatedStore struct{ Store }

// Settle fails only the strict grants if the replicas lack them. To their homes that is a lost reply.
func (s replicatedStore) Settle(ctx context.Context, now bucket.Micros, round *Round) ([]Verdict, error) {
	ctx, visited := withVisits(ctx)
	verdicts, err := s.Store.Settle(ctx, now, round)
	confirm := sync.OnceValue(func() error { return visited.confirm(ctx) })
	for i := range verdicts {
		if verdicts[i].Grant.Lease <= 0 || !round.Batch.Reports[i].Flags.Has(wire.Strict) {
			continue
		}
		if err := confirm(); err != nil {
			verdicts[i] = Verdict{Grant: wire.Grant{Status: wire.Failed}, Problem: err.Error()}
		}
	}
	return verdicts, err
}

func (s replicatedStore) Drain(ctx context.Context, region string, drained bool) ([]wire.Region, error) {
	ctx, visited := withVisits(ctx)
	regions, err := s.Store.Drain(ctx, region, drained)
	if err != nil {
		return nil, err
	}
	if err := visited.confirm(ctx); err != nil {
		return nil, errUnconfirmed(err)
	}
	return regions, nil
}
