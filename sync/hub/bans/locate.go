package bans

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

// Only agents are sure to have the rules, so a command asks them which buckets some attributes pick.

const (
	// askAgainAfter is also how long a command waits for an agent with other rules, once one has found nothing.
	askAgainAfter = 500 * time.Millisecond
	// maxPlaces keeps an answer within one message.
	maxPlaces = 100
	// MaxDenying buckets are returned by a Search. Further ones are left out.
	MaxDenying = 32
	// maxUnread bounds the questions, or answers, that wait to be read. Beyond it they are dropped.
	maxUnread      = 64
	maxUnreadBytes = 8 << 20
)

type question struct {
	bus.Header
	ID int64 `json:"id"`
	Search
}

type whereabouts struct {
	bus.Header
	Error string `json:"error,omitempty"`
	Found
	// MeterZone is the time zone of the rule that was named, if that is metered.
	MeterZone string `json:"meter_zone,omitempty"`
	// Complete means that no agent can have any Denying.
	Complete bool `json:"complete,omitempty"`
}

func locateSubject(prefix wire.Prefix) string { return string(prefix) + ".locate" }

func locatedSubject(prefix wire.Prefix, id int64) string {
	return string(prefix) + ".located." + strconv.FormatInt(id, 36)
}

// Locator returns an agent's subscription to the questions of [Search.Among]. It is silent while it has no rules.
// denied returns a few keys that fit the patterns, of those that the agent has denied of late.
func Locator(prefix wire.Prefix, current func() *rules.Set, denied func(patterns []string) []string, publish bus.Publisher) bus.Subscription {
	return bus.Subscription{Subject: locateSubject(prefix), MaxMessages: maxUnread, MaxBytes: maxUnreadBytes, Hear: func(data []byte) error {
		var q question
		if err := bus.Decode(data, &q); err != nil {
			return err
		}
		set := current()
		if set == nil {
			return nil
		}
		var answer whereabouts
		if zone := set.MeterZone(q.Rule); zone != nil {
			answer.MeterZone = zone.String()
		}
		found, err := q.In(set)
		answer.Found = found
		if err != nil {
			answer.Error = err.Error()
		}
		patterns := set.KeyPatterns(q.Rule, q.Attributes, false)
		answer.Complete = len(patterns) == 0
		for _, key := range denied(patterns) {
			if child, known := set.ChildAt(key, q.Attributes); known {
				answer.Denying = append(answer.Denying, child)
			}
		}
		_ = publish(locatedSubject(prefix, q.ID), bus.Encode(&answer)) // the command asks again
		return nil
	}}
}

// MeterZones returns the time zones in which agents meter a rule. Those of an earlier release do not say.
func MeterZones(ctx context.Context, session *bus.Session, rule string) (zones []*time.Location, err error) {
	names := map[string]bool{}
	err = askAgents(ctx, session, question{Search: Search{Rule: rule}}, func(answer whereabouts) bool {
		names[answer.MeterZone] = true
		return false
	})
	// Each zone is read from disk once, however many agents name it.
	for name := range names {
		if zone, err := time.LoadLocation(name); err == nil && name != "" {
			zones = append(zones, zone)
		}
	}
	return zones, err
}

// askAgents passes on answers until one is enough, or until all agents have had time to answer and one has.
func askAgents(ctx context.Context, session *bus.Session, q question, enough func(whereabouts) bool) error {
	return session.OnNATS(func(session *bus.Session) error { return broadcast(ctx, session, q, enough) })
}

func broadcast(ctx context.Context, session *bus.Session, q question, enough func(whereabouts) bool) error {
	q.ID = rand.Int64N(wire.MaxID)
	prefix, answers := session.Prefix(), make(chan whereabouts, maxUnread)
	subscription, err := session.Conn().Subscribe(locatedSubject(prefix, q.ID), func(msg *nats.Msg) {
		var answer whereabouts
		if bus.Decode(msg.Data, &answer) == nil && len(answers) < cap(answers) {
			answers <- answer
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }() // it fails only with the connection
	for heard, next := false, time.After(0); ; {
		select {
		case answer := <-answers:
			heard = true
			if done := enough(answer); done {
				return nil
			}
		case <-next:
			if heard {
				return nil
			}
			if err := session.Conn().Publish(locateSubject(prefix), bus.Encode(&q)); err != nil {
				return fmt.Errorf("ask the agents: %w", err)
			}
			next = time.After(askAgainAfter)
		case <-session.Refused().Done():
			return fmt.Errorf("ask the agents: %w", context.Cause(session.Refused()))
		case <-ctx.Done():
			if heard {
				return nil
			}
			return errors.New("no agent with rules answered: is one running with this --nats and --prefix?")
		}
	}
}
