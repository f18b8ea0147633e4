package usage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// Reading has a subject of its own, so that NATS can let a billing job do nothing else.
	readCommand    = "usage.read"
	importCommand  = "usage.import"
	dismissCommand = "usage.dismiss"

	// upkeepEvery is the time between upkeeps in the whole deployment, and upkeepPoll how often a server tries for its turn.
	upkeepEvery = time.Hour
	upkeepPoll  = time.Minute
)

// A query asks for a piece, or names a run to dismiss.
type query struct {
	bus.Header
	// Kind is marks, runs, pages or cells.
	Kind   string `json:"kind,omitempty"`
	Page   page   `json:"page,omitzero"`
	Cursor uint64 `json:"cursor,omitempty"`
	Run    string `json:"run,omitempty"`
	// Select lets the answer leave out other cells, and go on to the rule's Later days. Regions are those of the runs.
	// An earlier release ignores all three.
	Select  selection `json:"select,omitempty"`
	Regions []string  `json:"regions,omitempty"`
	Later   []Day     `json:"later,omitempty"`
}

// A Server stores agents' usage, and answers commands about it. Any number may run.
type Server struct {
	// Memory, if it is set before the first batch, keeps usage from filling Redis.
	Memory Memory

	store *store
	heard heardRuns
}

// NewServer does not touch Redis.
func NewServer(client redis.UniversalClient, prefix wire.Prefix) *Server {
	return &Server{store: newStore(client, prefix)}
}

// Commands returns the routes of usage, backup and restore.
func (s *Server) Commands() bus.Routes {
	admin := s.store.prefix.Admin
	return bus.Routes{
		admin(readCommand):    bus.Answer(s.read),
		admin(importCommand):  bus.Answer(func(ctx context.Context, p *piece) (piece, error) { return piece{}, s.store.merge(ctx, p) }),
		admin(dismissCommand): bus.Answer(func(ctx context.Context, q *query) (piece, error) { return piece{}, s.store.dismiss(ctx, q.Run) }),
	}
}

// ServeBatch is the [bus.Handler] of agents' batches.
func (s *Server) ServeBatch(ctx context.Context, msg *nats.Msg) ([]byte, error) {
	b, err := readBatch(msg.Data)
	if err != nil {
		return nil, err
	}
	var crowded []string
	stored, err := s.store.record(ctx, b, func(p page, g growth) {
		if !s.mayGrow(g) {
			crowded = append(crowded, p.Rule)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("store a batch of usage: %w", err)
	}
	stored.Crowded, stored.Credit = crowded, s.credit(s.heard.note(b))
	if b.Claims != nil {
		if err := s.judge(ctx, b, &stored); err != nil {
			return nil, fmt.Errorf("judge the ids in a batch of usage: %w", err)
		}
	}
	return bus.Encode(&stored), nil
}

func readBatch(data []byte) (*batch, error) {
	var b batch
	if err := bus.Decode(data, &b); err != nil {
		return nil, fmt.Errorf("read a batch of usage: %w", err)
	}
	if !b.valid() {
		return nil, bus.Bad(errors.New("a batch has a malformed total or claim"))
	}
	return &b, nil
}

func (b *batch) valid() bool {
	for _, t := range b.Totals {
		if min(t.Incarnation, int64(t.Used), int64(t.Refunded)) < 0 || max(t.Incarnation, int64(t.Used), int64(t.Refunded)) > wire.MaxID ||
			strings.Contains(t.Key, " ") || !strings.Contains(t.Key, ":") ||
			slices.ContainsFunc(t.Parts, func(p part) bool { return !p.valid() }) {
			return false
		}
	}
	return b.Run.Boot > 0 && b.Run.Boot <= wire.MaxID && (b.Claims == nil || b.Claims.valid())
}

func (s *Server) read(ctx context.Context, q *query) (piece, error) {
	if q.Kind == "marks" { // which every reader asks for first
		if err := s.recall(ctx); err != nil {
			return piece{}, err
		}
	}
	return s.store.read(ctx, q)
}

// KeepUp compacts old usage, in turn with other servers, until ctx ends.
func (s *Server) KeepUp(ctx context.Context, logger *slog.Logger) {
	for bus.Pause(ctx, upkeepPoll) {
		if err := s.Tend(ctx); err != nil && ctx.Err() == nil {
			logger.Warn("could not compact old usage; trying again in an hour", "error", err)
		}
	}
}

// Tend is one round of KeepUp. It does nothing while Redis is away.
func (s *Server) Tend(ctx context.Context) error {
	_ = s.recall(ctx) // a reader repeats it
	if !s.store.client.SetNX(ctx, s.store.key("upkeep"), 1, upkeepEvery).Val() {
		return nil
	}
	turn, cancel := context.WithTimeout(ctx, upkeepEvery/2) // two at once could close different runs
	defer cancel()
	now, err := s.store.client.Time(turn).Result()
	if err != nil {
		return err
	}
	return s.store.upkeep(turn, now)
}
