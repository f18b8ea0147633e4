package audit

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// clockSlack is how far an agent's clock may run ahead of JetStream's before Since misses its decisions.
	clockSlack = 5 * time.Minute
	// redialEvery separates a follower's attempts to connect.
	redialEvery = 500 * time.Millisecond
)

// A Query selects decisions. What it leaves zero selects all.
type Query struct {
	Attributes   map[string]string
	Rule, Region string
	CallID       string
	DeniedOnly   bool
	Since, Until time.Time
	// From is the first sequence to read.
	From uint64
}

// A Listener hears what a search finds.
type Listener struct {
	// Found gets one batch's records, oldest first. They include each gap that might have held a match.
	Found func([]Record) error
	// Warn hears why the answer may be incomplete, or of a lost connection.
	Warn func(string)
}

// ErrDamaged ends a search that had to pass over some batches.
var ErrDamaged = errors.New("some batches cannot be read, so this is incomplete; run 'quotasync audit verify'")

// Search reads what is stored, in the order in which it was stored.
func (t *Trail) Search(ctx context.Context, q Query, l Listener) error {
	info, err := t.info(ctx)
	if err != nil {
		return err
	}
	s := newSearch(q, l)
	s.warnOfExpiry(&info.State)
	if err = t.read(ctx, s.reading(info.State.LastSeq), s.visit); err == nil && s.damaged {
		return ErrDamaged
	}
	return err
}

// Follow reads from the query's start, or else from now, until ctx ends. It outlasts any outage.
func (t *Trail) Follow(ctx context.Context, q Query, l Listener) error {
	info, err := t.info(ctx)
	if err != nil {
		return err
	}
	s := newSearch(q, l)
	s.warnOfExpiry(&info.State)
	if q.From == 0 && q.Since.IsZero() {
		s.From = info.State.LastSeq + 1
	} else if q.From > info.State.LastSeq+1 {
		return fmt.Errorf("cannot resume at sequence %d, as the stream ends at %d: is it a new one?", q.From, info.State.LastSeq)
	}
	for {
		err := t.follow(ctx, s, info.Created)
		if s.failed != nil {
			return s.failed
		}
		if ctx.Err() == nil && !errors.Is(err, errStalled) {
			l.Warn(fmt.Sprintf("%v; reconnecting", err))
		}
		for created := info.Created; err != nil; {
			if !bus.Pause(ctx, redialEvery) {
				return nil
			}
			if err = t.connect(); err == nil {
				info, err = t.info(ctx)
			}
			if err == nil && !info.Created.Equal(created) {
				l.Warn("the stream is a new one; reading it from its start")
				s.From, s.started = 1, false
			}
		}
	}
}

// follow reads until something is amiss.
func (t *Trail) follow(ctx context.Context, s *search, created time.Time) error {
	r := s.reading(0)
	r.idle = func() error {
		info, err := t.info(ctx)
		if err == nil && (!info.Created.Equal(created) || s.From > 0 && info.State.Msgs > 0 && info.State.LastSeq >= s.From) {
			return errStalled
		}
		return err
	}
	return t.read(ctx, r, s.visit)
}

type search struct {
	Query
	Listener
	wanted []wanted
	// callIDs are the spellings of CallID, if there is one.
	callIDs []string
	// Once started, From is the sequence that should come next.
	started bool
	damaged bool
	// failed is Found's error.
	failed error
}

// wanted is an attribute with any of some values, or an address in a network.
type wanted struct {
	name      string
	spellings []string
	network   netip.Prefix
	// lowered is the spellings of the value in lower case, until a record with one has been warned of.
	lowered []string
}

func newSearch(q Query, l Listener) *search {
	s := &search{Query: q, Listener: l}
	if q.CallID != "" {
		s.callIDs = []string{q.CallID, string(Digest(bucket.IDOf([]byte(q.CallID))))}
	}
	for name, value := range q.Attributes {
		network, _ := netip.ParsePrefix(value) // one that is not valid contains nothing
		s.wanted = append(s.wanted, wanted{name, rules.Spellings(name, value), network, rules.Spellings(name, strings.ToLower(value))})
	}
	return s
}

func (s *search) warnOfExpiry(state *jetstream.StreamState) {
	switch {
	case state.FirstSeq <= 1:
	case s.From > 0 && s.From < state.FirstSeq:
		s.Warn(fmt.Sprintf("sequences %d to %d have aged out", s.From, state.FirstSeq-1))
	case s.Since.IsZero():
	case state.Msgs == 0:
		s.Warn("all that was stored has aged out")
	case s.Since.Before(state.FirstTime):
		s.Warn(fmt.Sprintf("what was stored before %s has aged out", state.FirstTime.UTC().Format(time.RFC3339)))
	}
}

func (s *search) reading(through uint64) reading {
	r := reading{from: s.From, through: through}
	if !s.Since.IsZero() {
		r.since = s.Since.Add(-clockSlack)
	}
	return r
}

func (s *search) visit(m message) error {
	if m.sequence < s.From {
		return nil
	}
	if s.started && m.sequence > s.From {
		s.Warn(fmt.Sprintf("sequences %d to %d are gone", s.From, m.sequence-1))
	}
	s.From, s.started = m.sequence+1, true
	records, err := s.find(m)
	if err != nil {
		s.damaged = true
		s.Warn(fmt.Sprintf("passing over the batch at sequence %d: %v", m.sequence, err))
	} else if len(records) > 0 {
		s.failed = s.Found(records)
	}
	return s.failed
}

func (s *search) find(m message) (records []Record, err error) {
	b, err := unseal(m.data)
	if err != nil || s.Region != "" && b.Region != s.Region {
		return nil, err
	}
	if s.overlaps(b.Gap) {
		gap := b.record(m.sequence, 0, "gap", b.Gap.First, b.Gap.Count)
		gap.Until = timeOf(b.Gap.Last)
		records = append(records, gap)
	}
	if s.overlaps(b.Decisions) {
		index := 0
		err = b.each(func(d *Decision) {
			index++
			if s.matches(d) {
				record := b.record(m.sequence, index, d.Kind.name(), d.At, d.Count)
				record.Verdict = d.verdict()
				records = append(records, record)
			}
		})
	}
	slices.SortStableFunc(records, func(a, b Record) int { return a.Time.Compare(b.Time) })
	return records, err
}

func (s *search) overlaps(p span) bool {
	return p.Count > 0 && !timeOf(p.Last).Before(s.Since) && (s.Until.IsZero() || timeOf(p.First).Before(s.Until))
}

func (s *search) matches(d *Decision) bool {
	if s.DeniedOnly && d.Allowed || s.Rule != "" && d.Rule != s.Rule && d.Shadow != s.Rule || !s.overlaps(span{1, d.At, d.At}) {
		return false
	}
	if s.callIDs != nil && !slices.Contains(s.callIDs, string(d.CallID)) {
		return false
	}
	for i := range s.wanted {
		if !slices.ContainsFunc(d.Attributes, s.wanted[i].fits) {
			s.warnOfCase(&s.wanted[i], d)
			return false
		}
	}
	return true
}

// warnOfCase says once that the trail has a value in lower case. The search has no rules to tell it whether that is the same client.
func (s *search) warnOfCase(w *wanted, d *Decision) {
	if slices.ContainsFunc(d.Attributes, (&wanted{name: w.name, spellings: w.lowered}).fits) {
		s.Warn(fmt.Sprintf("some records have this %s in lower case, and are left out; if the rules list it under `lowercase`, search for that", w.name))
		w.lowered = nil
	}
}

func (w *wanted) fits(a rules.Attribute) bool {
	if string(a.Name) != w.name {
		return false
	}
	if w.network.IsValid() {
		if address, err := netip.ParseAddr(string(a.Value)); err == nil {
			return w.network.Contains(address)
		}
	}
	return slices.ContainsFunc(w.spellings, func(spelling string) bool { return string(a.Value) == spelling })
}
