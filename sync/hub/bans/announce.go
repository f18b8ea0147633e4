package bans

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/sync/hub/events"
)

// Announcer returns what to call at each pulse, from one goroutine, so that every ban in the log is appended as an event.
// It follows the log as an agent does, so no ban waits for it, and it asks Redis nothing while Refresh finds no news.
func (s *Server) Announcer(appendTo func(context.Context, []events.Entry) error) func(context.Context) {
	var cursor int64
	return func(ctx context.Context) {
		if s.head.Load() == cursor {
			return
		}
		next, err := s.announce(ctx, appendTo)
		if err == nil {
			cursor = next
		} else if !errors.Is(err, context.Canceled) && s.unannounced.Begins(time.Now()) {
			s.logger.Warn("bans are in force, but their events cannot be stored yet", "error", err)
		}
	}
}

// announce takes a page of the log. The workers' cursor lies beside the events, and so is lost with them.
func (s *Server) announce(ctx context.Context, appendTo func(context.Context, []events.Entry) error) (cursor int64, err error) {
	key := string(s.prefix) + ":{events}:v1:bans"
	if cursor, err = s.client.Get(ctx, key).Int64(); err != nil && !errors.Is(err, redis.Nil) {
		return 0, err
	}
	heard, err := s.answer(ctx, &poll{Cursor: cursor})
	if err != nil {
		return 0, err
	}
	if heard.Head < cursor { // orders were lost, and agents are putting them back
		cursor = 0
	} else if len(heard.Orders) == 0 {
		cursor = heard.Head
	}
	var entries []events.Entry
	for _, o := range heard.Orders {
		cursor = o.Seq
		if o.UntilMS > 0 {
			entries = append(entries, events.Ban(o.Key, o.By, micros(o.BannedMS), micros(o.UntilMS)))
		}
	}
	if err := appendTo(ctx, entries); err != nil {
		return 0, err
	}
	return cursor, s.client.Set(ctx, key, cursor, 0).Err()
}
