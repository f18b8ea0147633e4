package control

import (
	"context"
	"fmt"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/bans"
)

// resetSpread covers an idle agent's pause between heartbeats, and two round trips to a far region.
const resetSpread = 1200 * time.Millisecond

// A Bucket is one rule's bucket for a client, as Inspect found it or as it was before a Reset.
type Bucket struct {
	Rule   string `json:"rule"`
	Key    string `json:"key,omitempty"`
	Limit  string `json:"limit"`
	Burst  int64  `json:"burst,omitempty"`
	Source string `json:"source"`
	Shadow bool   `json:"shadow,omitempty"`
	// Unlimited means that the bucket only counts. It has no Burst, and Remaining is -1.
	Unlimited bool `json:"unlimited,omitempty"`
	// Concurrent means that Burst, Held and Remaining count slots.
	Concurrent bool `json:"concurrent,omitempty"`
	// Attributes are set for a bucket that was found as it has been denying. They pick it, with those that were given.
	Attributes map[string]string `json:"attributes,omitempty"`
	bans.Standing
}

// Buckets are the result of Inspect or Reset. With an error, Done has those that were dealt with before it.
type Buckets struct {
	Done []Bucket `json:"buckets"`
	// Denying are the client's buckets that need further attributes and have been denying: at most bans.MaxDenying.
	Denying []rules.Child `json:"-"`
}

// Inspect reads the buckets that are picked, and then those that are Denying. It changes nothing.
func (s *Session) Inspect(ctx context.Context, pick Selector) (Buckets, error) {
	picked, denying, err := s.locate(ctx, pick)
	if err != nil && len(denying) == 0 {
		return Buckets{}, err
	}
	done, err := visitBuckets(append(picked, denying...), func(place *rules.Place) (bans.Standing, error) { return bans.Inspect(ctx, s.ask, place) })
	return Buckets{done, denying}, err
}

// Reset refills the buckets that are picked, lifts their bans, or both, in every region.
// It returns them as they were, and leaves alone those that are Denying.
func (s *Session) Reset(ctx context.Context, pick Selector, refill, liftBan bool) (Buckets, error) {
	picked, denying, err := s.locate(ctx, pick)
	if err != nil {
		return Buckets{Denying: denying}, err
	}
	done, err := visitBuckets(picked, func(place *rules.Place) (bans.Standing, error) { return bans.Clear(ctx, s.ask, place, refill, liftBan) })
	return Buckets{done, denying}, err
}

// AwaitReset follows a Reset. Agents fetch resets with their heartbeats and do not confirm them, so it
// waits until each has been heard resetSpread later, or for patience.
func (s *Session) AwaitReset(ctx context.Context, patience time.Duration) (*Delivery, error) {
	view, err := s.client.View(ctx)
	due, last := view.Now.Add(resetSpread), view.Now.Add(patience)
	for pause := resetSpread; err == nil; pause = resetSpread / 10 {
		d := &Delivery{UpToDate: view.Unlisted, Lagging: []string{}, FollowFile: []string{}, Refusing: []string{}}
		for _, agent := range view.Agents {
			if agent.HeardAt.Before(due) {
				d.Lagging = append(d.Lagging, fmt.Sprintf("%s (last heard %v ago)", agent, view.Now.Sub(agent.HeardAt).Round(time.Second)))
			} else {
				d.UpToDate++
			}
		}
		if len(d.Lagging) == 0 || !view.Now.Before(last) {
			return d, nil
		}
		bus.Pause(ctx, pause) // if ctx ends, the view fails
		view, err = s.client.View(ctx)
	}
	return nil, fmt.Errorf("the reset was made, but the wait for the agents failed: %w", err)
}

// visitBuckets asks the ledger about each bucket that has a limit or a count.
func visitBuckets(found []rules.Child, ask func(*rules.Place) (bans.Standing, error)) (buckets []Bucket, err error) {
	for _, f := range found {
		b := Bucket{Rule: f.Rule, Key: f.Key, Limit: f.Limit, Source: f.Source, Shadow: f.Shadow, Attributes: f.Attributes}
		if f.Policy != nil {
			if b.Standing, err = ask(&f.Place); err != nil {
				return buckets, fmt.Errorf("rule %q: %w", f.Rule, err)
			}
			b.applyTerms(f.Policy)
		}
		buckets = append(buckets, b)
	}
	return buckets, nil
}

func (b *Bucket) applyTerms(terms *rules.Terms) {
	if !terms.CountOnly {
		b.Burst, b.Concurrent = int64(terms.Burst), terms.Slots
		return
	}
	b.Unlimited, b.Ban = true, nil // a ban does not bind it
	if b.Balance != nil {
		b.Remaining, b.Regions = -1, []bans.Region{}
	}
}
