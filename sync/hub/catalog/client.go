package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// inFlight chunks, 4 MiB, are on their way at once: 22 MiB/s at a round trip of 180 ms.
	inFlight = 32
	// chunkTimeout leaves room for all that are in flight on a slow link.
	chunkTimeout = 20 * time.Second
	// askTimeout bounds any other request.
	askTimeout = 5 * time.Second
	// putsPerRound chunks are uploaded before asking what is still missing, so that
	// agents that restore a store at the same time share the work.
	putsPerRound = 64
)

// errChunkGone means that a head is out of date, or that Redis lost a part of it.
var errChunkGone = errors.New("the ledger no longer has it")

// A Requester sends one request through NATS and returns the answer.
type Requester interface {
	Request(ctx context.Context, subject string, data []byte) ([]byte, error)
}

// A Client talks to a Service.
type Client struct {
	link     bus.Ask
	subjects string
	// sealing is what the last check-in said.
	sealing atomic.Bool
	// outlined is the version of the last outline that was sent.
	outlined atomic.Value
	// Shared may be replaced before the first use, by one that other clients of the same hub have.
	Shared *Shared
	// Serial has chunks sent and fetched one at a time, and so in an order that a simulation can repeat.
	Serial bool
	// OnProgress, if set, is told as the chunks of a change are uploaded. Calls do not overlap.
	OnProgress func(done, total int)
}

// NewAdmin returns a client for commands, whose subjects all lie under the prefix's Admin.
func NewAdmin(link Requester, prefix wire.Prefix) *Client {
	return &Client{link: link.Request, subjects: adminSubjects(prefix), Shared: NewShared()}
}

// NewAgent returns a client for an agent, which cannot commit. link is given whole subjects.
func NewAgent(link bus.Ask, prefix wire.Prefix) *Client {
	return &Client{link: link, subjects: prefix.CatalogAsk(""), Shared: NewShared()}
}

func (c *Client) ask(ctx context.Context, v verb, r request) (a answer, err error) {
	timeout := askTimeout
	if v == verbGet || v == verbPut {
		timeout = chunkTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r.Layered = true
	return bus.Call[answer](ctx, c.link, c.subjects+string(v), &r)
}

// View returns the head and the agents.
func (c *Client) View(ctx context.Context) (View, error) { return c.look(ctx, true) }

// CheckIn returns the ledger's time and head. The head may have only its
// Mark if that is the agent's, and has a Seal if the agent should replace its own.
// outline is called if the ledger lacks that of the agent's own rules.
func (c *Client) CheckIn(ctx context.Context, self Entry, outline func() []byte) (Head, time.Time, error) {
	a, err := c.ask(ctx, verbCheckIn, request{Entry: self})
	if err == nil {
		c.sealing.Store(a.Sealing)
	}
	// The one that the ledger has may be an earlier release's, with less in it.
	if version := self.Agent.OwnRules; err == nil && version != "" && (a.WantOutline || c.outlined.Load() != version) {
		// Without it commands know fewer plans, which is no reason to stop following.
		if _, err := c.ask(ctx, verbOutline, request{Chunk: chunkRef{Name: version}, Data: outline()}); err == nil {
			c.outlined.Store(version)
		}
	}
	return a.Head, a.Now, err
}

// Offer puts a snapshot back into a store that has lost it. Any other store ignores it.
func (c *Client) Offer(ctx context.Context, agent Agent, s *Snapshot) error {
	v := verbOffer
	if c.sealing.Load() {
		v = verbRestore
	}
	_, err := c.send(ctx, v, request{Entry: Entry{Agent: agent}, Head: s.Head.inForce()}, s.parts.contents())
	if v == verbOffer && errors.Is(err, nats.ErrPermissionViolation) {
		return fmt.Errorf("agents may put back only what is sealed, and the ledger has no --seal-key-file: %w", err)
	}
	return err
}

// send repeats a commit or an offer until the ledger has all of its chunks.
func (c *Client) send(ctx context.Context, v verb, r request, contents map[string]content) (answer, error) {
	chunks := map[chunkRef][]byte{}
	for slot, held := range contents {
		for i, data := range slices.Collect(slices.Chunk(held.data, chunkSize)) {
			chunks[chunkRef{slot, held.Chunks[i]}] = data
		}
	}
	// More rounds than this mean that the store drops what it is given.
	for range 3 + 2*len(chunks)/putsPerRound {
		a, err := c.ask(ctx, v, r)
		r.Chunks = nil
		if c.OnProgress != nil && err == nil && !a.Conflict {
			c.OnProgress(len(chunks)-len(a.Missing), len(chunks))
		}
		if err != nil || len(a.Missing) == 0 {
			return a, err
		}
		rand.Shuffle(len(a.Missing), func(i, j int) { a.Missing[i], a.Missing[j] = a.Missing[j], a.Missing[i] })
		if err := c.inParallel(min(len(a.Missing), putsPerRound), func(i int) error {
			_, err := c.ask(ctx, verbPut, request{Chunk: a.Missing[i], Data: chunks[a.Missing[i]]})
			return err
		}); err != nil {
			return answer{}, err
		}
	}
	return answer{}, errors.New("the ledger does not keep what it is sent: is Redis out of memory?")
}

// fetch adds to into each of the head's slots that it lacks, or holds in another state.
// What was fetched before an error stays, so that the next attempt has less to do.
func (c *Client) fetch(ctx context.Context, head Head, slots []string, into map[string]content) error {
	var wanted []chunkRef
	for _, slot := range slots {
		if p := head.Parts[slot]; into[slot].id() != p.id() {
			delete(into, slot)
			for _, name := range p.Chunks {
				wanted = append(wanted, chunkRef{slot, name})
			}
		}
	}
	chunks := make([][]byte, len(wanted))
	err := c.inParallel(len(wanted), func(i int) error {
		a, err := c.ask(ctx, verbGet, request{Chunk: wanted[i]})
		if err == nil && chunkName(a.Data) != wanted[i].Name {
			return fmt.Errorf("fetch %s: %w", wanted[i].Slot, errChunkGone)
		}
		chunks[i] = a.Data
		return err
	})
	for i := 0; i < len(wanted); {
		p := head.Parts[wanted[i].Slot]
		if own := chunks[i : i+len(p.Chunks)]; !slices.ContainsFunc(own, func(data []byte) bool { return data == nil }) {
			into[wanted[i].Slot] = content{p, slices.Concat(own...)}
		}
		i += len(p.Chunks)
	}
	return err
}

// inParallel calls do for each number below count, until one fails.
func (c *Client) inParallel(count int, do func(i int) error) error {
	var next atomic.Int64
	var failure atomic.Pointer[error]
	var workers sync.WaitGroup
	lanes := min(count, inFlight)
	if c.Serial {
		lanes = 1
	}
	for range lanes {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count && failure.Load() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	workers.Wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}
