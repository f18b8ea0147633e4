package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/keyring"
	"github.com/quotasync/quotasync/sync/wire"
)

// ServiceConfig describes a Service.
type ServiceConfig struct {
	Prefix wire.Prefix
	Redis  redis.UniversalClient
	// Roster visits each encoded Entry that heartbeats have brought. Others, if set, returns further ones, described.
	Roster func(ctx context.Context, visit func(entry []byte, heardAt bucket.Micros)) error
	Others func(ctx context.Context, now time.Time) ([]Entry, error)
	// Publish broadcasts changes.
	Publish bus.Publisher
	// SealKeys, unless nil, seal each head, and only a sealed one is taken back from an agent.
	SealKeys *keyring.Ring
	Logger   *slog.Logger
}

// A Service answers agents and commands from Redis. It keeps no state that matters, so any number may run.
type Service struct {
	config ServiceConfig
	store  store
	mark   atomic.Pointer[wire.CatalogMark]
	// folding is held during foldPlans. It guards folded, the last head that was found to have no recent plans.
	folding sync.Mutex
	folded  Mark
}

// NewService does not touch Redis.
func NewService(config ServiceConfig) *Service {
	return &Service{config: config, store: newStore(config.Redis, config.Prefix)}
}

// Refresh reads the mark that Mark returns.
func (s *Service) Refresh(ctx context.Context) {
	if mark, err := s.store.mark(ctx); err == nil {
		s.mark.Store(&wire.CatalogMark{Born: mark.Born, Stamp: mark.Stamp, SealKey: s.sealer().fingerprint()})
	}
}

// Mark returns what the last Refresh that succeeded found, or nil.
func (s *Service) Mark() *wire.CatalogMark { return s.mark.Load() }

// Requests returns the route of agents' requests.
func (s *Service) Requests() bus.Routes { return s.route(s.config.Prefix.CatalogAsk(""), false) }

// Commands returns the route of commands, which alone may commit.
func (s *Service) Commands() bus.Routes { return s.route(adminSubjects(s.config.Prefix), true) }

func (s *Service) route(subjects string, admin bool) bus.Routes {
	return bus.Routes{subjects + "*": s.handler(subjects, admin)}
}

func (s *Service) handler(subjects string, admin bool) bus.Handler {
	return func(ctx context.Context, msg *nats.Msg) ([]byte, error) {
		v := verb(strings.TrimPrefix(msg.Subject, subjects))
		return bus.Answer(func(ctx context.Context, r *request) (answer, error) { return s.answer(ctx, v, admin, r) })(ctx, msg)
	}
}

// ownClient lets a service read and change the catalog as a command does.
func (s *Service) ownClient() *Client {
	serve := s.handler("", true)
	return &Client{Shared: NewShared(), link: func(ctx context.Context, subject string, data []byte) ([]byte, error) {
		return serve(ctx, &nats.Msg{Subject: subject, Data: data})
	}}
}

func (s *Service) answer(ctx context.Context, v verb, admin bool, r *request) (a answer, err error) {
	switch {
	case v == verbView:
		if admin && !r.Layered {
			if err := s.foldForCommand(ctx); err != nil {
				return a, err
			}
		}
		return s.view(ctx, r)
	case v == verbGet:
		a.Data, err = s.store.get(ctx, r.Chunk)
	case v == verbPut:
		err = s.store.put(ctx, inlineChunk{r.Chunk, r.Data})
	case v == verbCheckIn:
		if !r.Layered {
			s.foldForAgent(ctx, r.Agent)
		}
		return s.checkIn(ctx, r)
	case v == verbOutline:
		err = s.store.putOutline(ctx, r.Chunk.Name, r.Data)
	case v == verbOffer, v == verbRestore:
		return s.offer(ctx, v, r)
	case v == verbCommit && admin:
		return s.commit(ctx, r)
	default:
		err = bus.Bad(fmt.Errorf("%.40q is not served on this subject", v))
	}
	return a, err
}

func (s *Service) offer(ctx context.Context, v verb, r *request) (answer, error) {
	if err := s.sealer().admit(v, r.Head); err != nil {
		return answer{}, fmt.Errorf("the offer of agent %.300q: %w", r.Agent, err)
	}
	result, err := s.store.offer(ctx, r.Head.inForce()) // a seal covers no history
	if err == nil && result.after.Mark != result.before.Mark {
		s.config.Logger.Warn("Redis had lost rules, plans or overrides, and an agent has put them back", "agent", r.Agent.String(),
			"rules_version", result.after.Current().Version, "assignments", result.after.Assignments())
	}
	return answer{Missing: result.missing}, err
}

func (s *Service) commit(ctx context.Context, r *request) (answer, error) {
	if err := s.store.put(ctx, r.Chunks...); err != nil {
		return answer{}, err
	}
	result, err := s.store.commit(ctx, r)
	switch {
	case errors.Is(err, errConflict):
		return answer{Conflict: true, View: View{Head: result.before}}, nil
	case err != nil || len(result.missing) > 0:
		return answer{Missing: result.missing}, err
	}
	head := result.after
	if head.Mark != result.before.Mark {
		s.config.Logger.Info("a command changed rules, plans or overrides",
			"rules_version", head.Current().Version, "assignments", head.Assignments(), "overrides", head.Parts[overridesSlot].Count, "profiles", head.Profiles())
		changed := maps.Clone(r.Parts)
		maps.DeleteFunc(changed, func(slot string, p part) bool { return p.id() == r.Expect[slot] })
		// It is only a hint: every reply to a heartbeat has the mark too.
		_ = s.config.Publish(s.config.Prefix.CatalogChanges(), wrap(Change{result.before.Mark, head.Mark, changed, r.Edits, r.Profiles, s.sealer().seal(head)}))
	}
	if r.Have.Stamp != 0 && r.Have == result.before.Mark {
		return answer{View: View{Head: Head{Mark: head.Mark}}, SameParts: true}, nil
	}
	return answer{View: View{Head: head}}, nil
}
