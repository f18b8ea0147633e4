package usage

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// zoneSpread bounds how far any time zone's day lies from UTC's.
	zoneSpread = 14 * time.Hour
	// sealAfter is how long a day is over, in every zone, before its accounts are folded.
	sealAfter = 24 * time.Hour
	// mendWithin is how long after a loss its days stay unfolded. A sum of what is left would hide what a backup brings back.
	mendWithin = 7 * 24 * time.Hour
	// runMemory is how long a run that nobody waits for is kept. Its days have been sealed by then.
	runMemory = 35 * 24 * time.Hour
	// keptMonths is a little longer than any page lasts.
	keptMonths = 15
)

// upkeep folds the accounts of old days, and removes what is over 13 months old. It may be cut short at any point.
func (s *store) upkeep(ctx context.Context, now time.Time) error {
	stored := source(s.read)
	runs, err := stored.runs(ctx)
	if err != nil {
		return err
	}
	history, err := stored.marks(ctx)
	if err != nil {
		return err
	}
	pages, err := stored.pages(ctx)
	if err != nil {
		return err
	}
	fresh := slices.DeleteFunc(history.Losses, func(loss [2]int64) bool { return now.Sub(fromMillis(loss[1])) > mendWithin })
	for p := range pages {
		if err := s.tend(ctx, now, p, runs, fresh); err != nil {
			return err
		}
	}
	longAgo := now.AddDate(0, -keptMonths, 0)
	for id, run := range runs {
		if heard := fromMillis(run.HeardMS); heard.Before(longAgo) || (run.Ended || run.Dismissed) && now.Sub(heard) > runMemory {
			if err := s.client.HDel(ctx, s.key("runs"), id).Err(); err != nil {
				return err
			}
		}
	}
	return s.client.ZRemRangeByScore(ctx, s.key("losses"), "0", strconv.FormatInt(longAgo.UnixMilli(), 10)).Err()
}

func (s *store) tend(ctx context.Context, now time.Time, p page, runs map[string]standing, losses [][2]int64) error {
	if now.After(p.Day.expiry()) {
		return s.remove(ctx, p)
	}
	start, end := p.Day.date().Add(-zoneSpread), (p.Day + 1).date().Add(zoneSpread)
	touches := func(loss [2]int64) bool { return loss[0] < end.UnixMilli() && loss[1] > start.UnixMilli() }
	if now.Sub(end) < sealAfter || slices.ContainsFunc(losses, touches) {
		return s.survey(ctx, p, formsWhole)
	}
	if err := s.survey(ctx, p, formsSettled); err != nil {
		return err
	}
	if folded, err := s.client.SIsMember(ctx, s.key("folded"), p.name()).Result(); err != nil || folded {
		return err
	}
	// A day's closed runs are declared once: a run that joined them later would vanish under their sum.
	declared, err := s.client.Exists(ctx, s.closedKey(p.Day)).Result()
	if err == nil && declared == 0 {
		var closed []string
		for id, run := range runs {
			if through := fromMillis(run.ThroughMS); fromMillis(run.StartedMS).Before(end) && through.After(start) && (run.Ended || through.After(end)) {
				closed = append(closed, id)
			}
		}
		err = s.close(ctx, p.Day, closed)
	}
	if err == nil {
		err = s.fold(ctx, p)
	}
	if err == nil {
		err = s.client.SAdd(ctx, s.key("folded"), p.name()).Err()
	}
	return err
}

func (s *store) remove(ctx context.Context, p page) error {
	size, err := s.client.HGet(ctx, s.key("sizes"), p.name()).Int64()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	_, err = s.client.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Unlink(ctx, s.pageKey(p), s.partsKey(p), s.formsKey(p))
		pipe.HIncrBy(ctx, s.key("sizes"), p.Rule, -size)
		pipe.HDel(ctx, s.key("sizes"), p.name())
		pipe.SRem(ctx, s.key("folded"), p.name())
		pipe.SRem(ctx, s.key("pages"), p.name())
		return nil
	})
	if err == nil && s.client.HGet(ctx, s.key("sizes"), p.Rule).Val() == "0" {
		err = s.client.HDel(ctx, s.key("sizes"), p.Rule).Err()
	}
	return err
}

func (s *store) fold(ctx context.Context, p page) error {
	return source(s.read).each(ctx, query{Kind: "cells", Page: p}, func(found piece) error {
		closed, cells, parts := setOf(found.Closed), map[string]cell{}, map[string]cell{}
		for field, c := range found.Cells {
			if whole, some := c.folds(closed), found.Parts[field].folds(closed); whole != "" || some != "" {
				cells[field], parts[field] = whole, some
			}
		}
		_, err := s.mergeCells(ctx, p, cells, parts, true)
		return err
	})
}
