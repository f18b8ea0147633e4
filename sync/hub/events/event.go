// Package events tells a billing system what has happened: a client has passed a threshold, spent its credit, or been banned.
//
// A [Detector] looks at every settled report before it is acknowledged, and appends to a [Log] in Redis, which keeps
// each event once. Commands [Read] it by cursor, and a [Webhook] delivers it. Any number of workers may do all three.
//
//	log := events.NewLog(client, prefix, free)
//	store = events.NewDetector(log.Append).Store(store)
//	go webhook.Run(ctx, log)
package events

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/hub/usage"
)

// A Type says what has happened.
type Type string

// The types.
const (
	QuotaThreshold  Type = "quota.threshold"
	CreditExhausted Type = "credit.exhausted"
	ClientBanned    Type = "client.banned"
)

// An Event is as readers get it, and as it is stored.
type Event struct {
	// ID depends only on what has happened, so whoever notices it again gives it the same one.
	ID   string    `json:"id"`
	Type Type      `json:"type"`
	Time time.Time `json:"time"`
	Rule string    `json:"rule"`
	// Attributes pick the bucket. A sensitive or long value is a prefix and a hash.
	Attributes map[string]string `json:"attributes"`
	// Threshold is a percentage of Limit, in a quota.threshold.
	Threshold int `json:"threshold,omitempty"`
	// Used and Limit are the bucket's, or the last grant's, when the event was raised.
	Used  int64 `json:"used,omitempty"`
	Limit int64 `json:"limit,omitempty"`
	// ResetsAt is the end of a quota.threshold's period, and Until that of a ban.
	ResetsAt time.Time `json:"resets_at,omitzero"`
	Until    time.Time `json:"until,omitzero"`
	// Cursor is the event's place in the log. Only a reader is given it.
	Cursor string `json:"cursor,omitempty"`
}

// An Entry is an event on its way into the log.
type Entry struct {
	Event
	// Remember is until when a repeat must be recognised, even if the log has dropped the event by then.
	Remember bucket.Micros
}

// An identity is all that makes an event unique. Its id is stored and sent, so it must never change.
type identity struct {
	kind Type
	key  string
	// at is the end of a threshold's period, or the start of a ban.
	at        bucket.Micros
	threshold int
}

// event names the key's values by attributes, which are joined by commas.
func (i identity) event(now bucket.Micros, attributes string) Event {
	digest := sha256.Sum256(fmt.Appendf(nil, "%s %d %d %s", i.kind, i.at, i.threshold, i.key))
	return Event{
		ID: fmt.Sprintf("evt_%x", digest[:16]), Type: i.kind, Time: date(now), Threshold: i.threshold,
		Rule: usage.Unescape(bucket.RuleOfKey(i.key)), Attributes: attributesOf(i.key, attributes),
	}
}

// Ban returns the event of a bucket's ban. by is the ban's [bucket.Ban.By].
func Ban(key, by string, from, until bucket.Micros) Entry {
	event := identity{kind: ClientBanned, key: key, at: from}.event(from, by)
	event.Until = date(until)
	return Entry{Event: event}
}

func date(t bucket.Micros) time.Time { return time.UnixMilli(int64(t / bucket.Millisecond)).UTC() }

func attributesOf(key, joined string) map[string]string {
	plain, _ := bucket.CutAnchor(key)
	values := strings.Split(plain, ":")
	values = values[min(2, len(values)):]
	names := strings.FieldsFunc(joined, func(r rune) bool { return r == ',' })
	if bucket.IsCreditKey(key) && len(values) == 4 {
		names, values = []string{usage.Unescape(values[1])}, values[2:3]
	}
	if len(names) != len(values) { // an agent of the last release names none
		return map[string]string{"#bucket": key}
	}
	attributes := make(map[string]string, len(names))
	for i, name := range names {
		attributes[name] = usage.Unescape(values[i])
	}
	return attributes
}
