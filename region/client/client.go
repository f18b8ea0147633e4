// Package client asks a quotasync agent whether requests may pass. It imports only the standard library.
//
//	limiter, err := client.New(client.Options{Socket: "/run/quotasync/quotasync.sock"})
//	...
//	defer limiter.Close()
//	answer, err := limiter.Check(1, "ip", "192.0.2.1")
//
// [Client.Middleware] does the same for net/http. [Client.Hold] and [Client.HoldMiddleware]
// are for requests whose cost is known only at their end, or that take a slot until then.
//
// A key is a cost and a list of attributes. A quiet key is put to the agent each
// time. A busy one is decided in this process, from short leases of the agent's tokens.
package client

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// The defaults of [Options].
const (
	defaultSocket = "/run/quotasync/quotasync.sock"
	// defaultTimeout outlasts a strict rule's default wait, which must not be taken for a failure.
	defaultTimeout = time.Second
)

// ErrUnavailable is wrapped by the error of a call, such as [Client.Adjust], that the agent did not answer.
var ErrUnavailable = errors.New("the agent is unavailable")

// Options configure a [Client]. The zero value is usable.
type Options struct {
	// Socket is the agent's Unix socket. The default is /run/quotasync/quotasync.sock.
	Socket string
	// Timeout bounds a call. The default is one second. Keep it above the wait of any strict rule.
	Timeout time.Duration
	// OnFailure decides requests while the agent is gone, frozen or without rules.
	OnFailure FailureMode
	// Local is the limit of [FailLocal].
	Local LocalLimit
	// Logger is told when the agent is lost and when it is back. The default is slog.Default.
	Logger *slog.Logger
}

// A Client is safe for concurrent use. A process needs only one.
type Client struct {
	agent    *agent
	leases   *leases
	fallback *fallback
	// retrying has a place for each end of a hold that the middleware retries in the background.
	retrying chan struct{}
	closing  sync.Once
}

// New returns a client. It connects when first used, so the agent may start later.
func New(options Options) (*Client, error) {
	if options.Timeout < 0 {
		return nil, fmt.Errorf("quotasync: Timeout is %v, want more than 0", options.Timeout)
	}
	fallback, err := newFallback(options.OnFailure, options.Local)
	if err != nil {
		return nil, fmt.Errorf("quotasync: %w", err)
	}
	agent := newAgent(cmp.Or(options.Socket, defaultSocket), cmp.Or(options.Timeout, defaultTimeout), cmp.Or(options.Logger, slog.Default()))
	return &Client{agent: agent, leases: newLeases(agent), fallback: fallback, retrying: make(chan struct{}, maxRetrying)}, nil
}

// Check charges cost to every rule that applies, or to none if one denies.
// Cost 0 peeks, and a negative cost refunds. The attributes are names and values in turn.
//
// An absent agent is no error: Options.OnFailure then gives the answer. An error
// means that the request itself cannot be decided, and comes with a denial.
func (c *Client) Check(cost int64, attributes ...string) (answer Answer, err error) {
	now := clock()
	decided, ask := c.leases.take(now, cost, attributes, &answer)
	if decided {
		if ask != nil {
			go c.leases.renew(ask)
		}
		return answer, nil
	}
	if ask != nil {
		answer, err = c.leases.ask(ask, true)
	} else {
		answer, err = c.agent.decide([]string{"QS.CHECK"}, cost, attributes)
	}
	return c.conclude(answer, err, cost, attributes)
}

// conclude answers for an agent that has not.
func (c *Client) conclude(answer Answer, err error, cost int64, attributes []string) (Answer, error) {
	switch {
	case err == nil:
		return answer, nil
	case errors.Is(err, ErrUnavailable):
		return c.fallback.decide(clock(), cost, attributes), nil
	case errors.Is(err, ErrConflict):
		return refusal(""), fmt.Errorf("quotasync: %w", err)
	case errors.Is(err, errAmbiguous):
		return refusal(ReasonMissingAttribute), fmt.Errorf("quotasync: %w", err)
	}
	return refusal(ReasonCostTooLarge), fmt.Errorf("quotasync: %w", err)
}

// Adjust charges delta to one rule, or refunds if it is negative. It may leave debt
// and is never denied. After [ErrUnavailable] the charge may or may not have been
// made; [Client.AdjustOnce] is safe to repeat.
func (c *Client) Adjust(rule string, delta int64, attributes ...string) (Answer, error) {
	answer, err := c.agent.decide([]string{"QS.ADJUST", rule}, delta, attributes)
	if err != nil {
		return Answer{}, fmt.Errorf("quotasync: adjust %q: %w", rule, err)
	}
	return answer, nil
}

// Close hands back the unused part of every lease, and disconnects. Later calls
// find the agent unavailable. An error means that some leases will count in full.
// It first waits, for up to ten seconds, for commits that [Client.HoldMiddleware] is retrying.
func (c *Client) Close() (err error) {
	c.closing.Do(func() {
		for range maxRetrying {
			c.retrying <- struct{}{}
		}
		if err = c.leases.close(); err != nil {
			err = fmt.Errorf("quotasync: settle leases: %w", err)
		}
		c.agent.close()
	})
	return err
}

var started = time.Now()

// clock reads only the monotonic clock, which costs half as much as time.Now.
func clock() time.Duration { return time.Since(started) }
