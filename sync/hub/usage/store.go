package usage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// scanCount is how many items one piece is asked to hold, and pieceBytes what it must stay within.
	scanCount  = 1000
	pieceBytes = 512 << 10
	// cellsPerScript bounds how long one script keeps Redis from other work.
	cellsPerScript = 250
)

// A page is one rule's usage on one day. Rule is spelt as in keys.
type page struct {
	Rule string `json:"rule"`
	Day  Day    `json:"day"`
}

func (p page) name() string { return strconv.Itoa(int(p.Day)) + ":" + p.Rule }

// A standing is what the ledger knows of a run.
type standing struct {
	Name      string `json:"name"`
	Region    string `json:"region"`
	StartedMS int64  `json:"started_ms"`
	ThroughMS int64  `json:"through_ms"`
	HeardMS   int64  `json:"heard_ms"`
	// Seq is the last batch that was stored in full, and Begun the last that was begun.
	Seq   int64 `json:"seq"`
	Begun int64 `json:"begun,omitempty"`
	Epoch int64 `json:"epoch"`
	Ended bool  `json:"ended"`
	// Dismissed means that an operator has given up waiting for it.
	Dismissed bool `json:"dismissed"`
}

// marks are the store's own history.
type marks struct {
	// NowMS is Redis's clock, and SinceMS when the records begin.
	NowMS   int64 `json:"now_ms"`
	SinceMS int64 `json:"since_ms"`
	// BackupMS is when the latest backup that was restored had been taken.
	BackupMS int64 `json:"backup_ms,omitempty"`
	// Losses are spans whose writes Redis was found to have lost.
	Losses [][2]int64 `json:"losses,omitempty"`
}

// A piece is a part of the store: an answer to a reader, and a unit of a backup.
type piece struct {
	bus.Header
	// Cursor, unless 0, asks for the next piece of the same kind.
	Cursor uint64 `json:"cursor,omitempty"`

	Marks *marks              `json:"marks,omitempty"`
	Runs  map[string]standing `json:"runs,omitempty"`
	Pages []page              `json:"pages,omitempty"`
	// Cells are some of Page's, and Closed the runs that their sealed sums stand for.
	Page   *page           `json:"page,omitempty"`
	Cells  map[string]cell `json:"cells,omitempty"`
	Closed []string        `json:"closed,omitempty"`
	// Parts divide those of the Cells that have a plan, a period or credit.
	Parts map[string]cell `json:"parts,omitempty"`

	// Forms are the page's, if a selection has left cells out. Following are the pieces that a reader would ask for next.
	Forms     []string `json:"forms,omitempty"`
	Following []piece  `json:"following,omitempty"`
}

// A store is the usage in Redis. Every method is safe to repeat.
type store struct {
	client           redis.UniversalClient
	prefix           wire.Prefix
	cells, runs, ids *redis.Script
}

func newStore(client redis.UniversalClient, prefix wire.Prefix) *store {
	return &store{client, prefix, redis.NewScript(lua.UsageCells()), redis.NewScript(lua.UsageRuns()), redis.NewScript(lua.UsageIDs())}
}

// key gives all usage one hash tag. A cluster then loses a run's standing with its totals, which is how a loss is noticed.
func (s *store) key(name string) string { return string(s.prefix) + ":{usage}:v1:" + name }

func (s *store) pageKey(p page) string { return s.key("day:" + p.name()) }

func (s *store) closedKey(day Day) string { return s.key("closed:" + strconv.Itoa(int(day))) }

// record stores a batch. The standing comes last, so that it never vouches for totals that are not
// there, and also first, so that a loss between the two is noticed.
func (s *store) record(ctx context.Context, b *batch, grew func(page, growth)) (ack, error) {
	run := runID(b.Run.Boot)
	news := standing{Name: b.Run.Name, Region: b.Run.Region, StartedMS: b.Run.StartedMS, Seq: b.Acked, Begun: b.Seq}
	pages, parts := map[page]map[string]cell{}, map[page]map[string]cell{}
	for _, t := range b.Totals {
		rule, rest, _ := strings.Cut(t.Key, ":")
		p := page{rule, t.Day}
		if pages[p] == nil {
			pages[p], parts[p] = map[string]cell{}, map[string]cell{}
		}
		field := rest + " " + b.Run.Region
		pages[p][field] = newCell(run, t.Incarnation, amounts{t.Used, t.Refunded})
		if len(t.Parts) > 0 {
			parts[p][field] = partsCell(run, &t)
		}
	}
	claim := claim{Acked: b.Acked, Epoch: b.Epoch, FirstHand: true}
	if len(pages) > 0 {
		if _, err := s.mergeRun(ctx, run, news, claim); err != nil {
			return ack{}, err
		}
		claim.Begun = b.Seq
	}
	for p, cells := range pages {
		g, err := s.mergeCells(ctx, p, cells, parts[p], false)
		if err != nil {
			return ack{}, err
		}
		grew(p, g)
	}
	news.Seq, news.ThroughMS, news.Ended = b.Seq, b.ThroughMS, b.Ended
	epoch, err := s.mergeRun(ctx, run, news, claim)
	return ack{Boot: b.Run.Boot, Seq: b.Seq, Epoch: epoch}, err
}

// A claim is what Redis must have of a run unless it has lost data, as lua/usage/runs.lua describes.
type claim struct {
	Acked     int64  `json:"acked"`
	Begun     int64  `json:"begun"`
	Epoch     *int64 `json:"epoch,omitempty"`
	FirstHand bool   `json:"first_hand"`
}

func (s *store) mergeRun(ctx context.Context, run string, news standing, c claim) (epoch int64, err error) {
	keys := []string{s.key("runs"), s.key("marks"), s.key("losses")}
	return s.runs.Run(ctx, s.client, keys, run, wire.EncodeJSON(news), wire.EncodeJSON(c)).Int64()
}

func (s *store) read(ctx context.Context, q *query) (piece, error) {
	switch q.Kind {
	case "marks":
		return s.readMarks(ctx)
	case "runs":
		return s.readRuns(ctx, q.Cursor)
	case "pages":
		return s.readPages(ctx, q.Cursor)
	case "cells":
		if len(q.Select) > 0 {
			return s.readSelected(ctx, q)
		}
		return s.readCells(ctx, q.Page, q.Cursor, nil)
	}
	return piece{}, bus.Bad(fmt.Errorf("unknown kind of request %q", q.Kind))
}

func (s *store) readMarks(ctx context.Context) (piece, error) {
	now, err := s.client.Time(ctx).Result()
	if err != nil {
		return piece{}, err
	}
	times, err := s.client.ZMScore(ctx, s.key("marks"), "since", "backup").Result()
	if err != nil {
		return piece{}, err
	}
	m := &marks{NowMS: now.UnixMilli(), SinceMS: int64(times[0]), BackupMS: int64(times[1])}
	losses, err := s.client.ZRangeWithScores(ctx, s.key("losses"), 0, -1).Result()
	for _, loss := range losses {
		from, _ := strconv.ParseInt(fmt.Sprint(loss.Member), 10, 64)
		to := int64(loss.Score)
		if to > m.BackupMS { // the backup has brought back what came before it
			from = max(from, m.BackupMS)
		}
		m.Losses = append(m.Losses, [2]int64{from, to})
	}
	return piece{Marks: m}, err
}

// readRuns reads on, in a step small enough for one message.
func (s *store) readRuns(ctx context.Context, cursor uint64) (piece, error) {
	pairs, next, err := s.client.HScan(ctx, s.key("runs"), cursor, "", scanCount).Result()
	for count := int64(scanCount / 4); err == nil && count > 0 && len(wire.EncodeJSON(pairs)) > pieceBytes; count /= 4 {
		pairs, next, err = s.client.HScan(ctx, s.key("runs"), cursor, "", count).Result()
	}
	found := piece{Cursor: next, Runs: map[string]standing{}}
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		var run standing
		if err := json.Unmarshal([]byte(pairs[1]), &run); err != nil {
			return found, fmt.Errorf("run %s: %w", pairs[0], err)
		}
		found.Runs[pairs[0]] = run
	}
	return found, err
}

func (s *store) readPages(ctx context.Context, cursor uint64) (piece, error) {
	names, next, err := s.client.SScan(ctx, s.key("pages"), cursor, "", scanCount/2).Result()
	found := piece{Cursor: next}
	for _, name := range names {
		number, rule, _ := strings.Cut(name, ":")
		day, err := strconv.ParseInt(number, 10, 32)
		if err != nil {
			return found, fmt.Errorf("page %q: %w", name, err)
		}
		found.Pages = append(found.Pages, page{rule, Day(day)})
	}
	return found, err
}

func (s *store) close(ctx context.Context, day Day, runs []string) error {
	if len(runs) == 0 {
		return nil
	}
	if err := s.client.SAdd(ctx, s.closedKey(day), runs).Err(); err != nil {
		return err
	}
	return s.client.ExpireAt(ctx, s.closedKey(day), day.expiry().AddDate(0, 0, 8)).Err()
}

// merge takes in a piece of a backup.
func (s *store) merge(ctx context.Context, p *piece) error {
	for field, c := range p.Cells {
		if _, err := readShares(nil, c, p.Parts[field], nil); err != nil {
			return fmt.Errorf("bucket %.80q: %w", field, err)
		}
	}
	var err error
	if p.Page != nil {
		if err = s.close(ctx, p.Page.Day, p.Closed); err == nil {
			_, err = s.mergeCells(ctx, *p.Page, p.Cells, p.Parts, false)
		}
	}
	for run, news := range p.Runs {
		if err == nil {
			_, err = s.mergeRun(ctx, run, news, claim{})
		}
	}
	if err != nil || p.Marks == nil {
		return err
	}
	_, err = s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		if p.Marks.SinceMS != 0 {
			pipe.ZAddLT(ctx, s.key("marks"), redis.Z{Member: "since", Score: float64(p.Marks.SinceMS)})
			pipe.ZAddGT(ctx, s.key("marks"), redis.Z{Member: "backup", Score: float64(p.Marks.NowMS)})
		}
		for _, loss := range p.Marks.Losses {
			pipe.ZAddGT(ctx, s.key("losses"), redis.Z{Member: loss[0], Score: float64(loss[1])})
		}
		return nil
	})
	return err
}

// dismiss stops periods from waiting for a run, until it is heard again.
func (s *store) dismiss(ctx context.Context, run string) error {
	data, err := s.client.HGet(ctx, s.key("runs"), run).Bytes()
	if errors.Is(err, redis.Nil) {
		return fmt.Errorf("no agent has had the run %q", run)
	}
	var news standing
	if err == nil {
		err = json.Unmarshal(data, &news)
	}
	if err == nil {
		news.Dismissed = true
		_, err = s.mergeRun(ctx, run, news, claim{})
	}
	return err
}

func fromMillis(ms int64) time.Time { return time.UnixMilli(ms).UTC() }
