package control

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/sync/hub/usage"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// A pager keeps so many statements, each for so long after its last page. At the bound the longest unused goes.
	keptStatements = 16
	keptFor        = 5 * time.Minute
	// wholeReads bounds the statements of all clients that are being read at once, and so the memory that sorts them. Others wait.
	wholeReads = 2

	usageCursorVersion = 1
)

// A UsagePage is the JSON of `quotasync usage` with some of its rows. All else is about the whole statement.
type UsagePage struct {
	Period string `json:"period"`
	usage.Statement
	// Next is the cursor of the next page, and absent from the last.
	Next string `json:"next,omitempty"`
}

// A UsagePager reads a statement for its first page, and keeps it for the others. A cursor whose statement it lacks, as
// from another worker, has it read again, and goes on at the same row. The zero value is ready, and safe for concurrent use.
type UsagePager struct {
	mu sync.Mutex
	// kept are not in use, and the longest unused is first.
	kept    []*keptStatement
	reading chan struct{}
}

type keptStatement struct {
	usageSeries
	listing *usage.Listing
	expiry  *time.Timer
}

// A usageSeries names the pages of one statement.
type usageSeries struct {
	ID string `json:"id"`
	// Query is a hash of what was asked. Period and NowMS say what it meant then, as a month or a client's period may end meanwhile.
	Query  uint64 `json:"query"`
	Period string `json:"period"`
	NowMS  int64  `json:"now_ms"`
}

type usageCursor struct {
	Version int `json:"version"`
	usageSeries
	usage.Position
}

func (c usageCursor) String() string { return base64.RawURLEncoding.EncodeToString(wire.EncodeJSON(c)) }

func parseUsageCursor(text string) (c usageCursor, err error) {
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(data, &c) != nil || c.Version != usageCursorVersion || c.NowMS <= 0 || c.NowMS >= 1<<47 {
		return c, errors.New("the cursor is not one that a page of usage gave")
	}
	return c, nil
}

func (q UsageQuery) hash() uint64 {
	return xxhash.Sum64String(fmt.Sprintf("%q %q %q %t %t", q.Rule, q.byName(), q.Period, q.Daily, q.Detail))
}

// Page returns at most limit rows, from the start or else from the Next of a page of the same query.
func (p *UsagePager) Page(ctx context.Context, s *Session, q UsageQuery, cursor string, limit int) (*UsagePage, error) {
	at, err := q.cursor(cursor)
	if err == nil && limit < 1 {
		err = fmt.Errorf("the limit is %d, want at least 1", limit)
	}
	if err != nil {
		return nil, BadRequestError{err}
	}
	listing := p.take(at.usageSeries)
	if listing == nil {
		if listing, err = p.read(ctx, s, q, &at.usageSeries); err != nil {
			return nil, err
		}
	}
	page := &UsagePage{Period: at.Period, Statement: listing.Statement}
	page.Rows = []usage.Row{}
	err = listing.Each(ctx, at.Position, func(row usage.Row, place usage.Position) bool {
		if len(page.Rows) == limit {
			at.Position = usage.Position{Group: bytes.Clone(place.Group), Row: place.Row}
			page.Next = at.String()
			return false
		}
		page.Rows = append(page.Rows, row)
		return true
	})
	if page.Next != "" || err != nil && ctx.Err() != nil { // a caller who gave up may ask again
		p.keep(at.usageSeries, listing)
	} else {
		listing.Close()
	}
	if err != nil {
		return nil, err
	}
	return page, nil
}

// cursor reads one of the query's or, with no text, makes the first.
func (q UsageQuery) cursor(text string) (usageCursor, error) {
	if text == "" {
		checked, err := q.Checked(time.Now())
		return usageCursor{Version: usageCursorVersion, usageSeries: usageSeries{ID: rand.Text(), Query: q.hash(), Period: checked.Period}}, err
	}
	at, err := parseUsageCursor(text)
	if err == nil && at.Query != q.hash() {
		err = errors.New("the cursor belongs to another query: give each page the same rule, period and attributes")
	}
	return at, err
}

// read sets the time of a series that has none.
func (p *UsagePager) read(ctx context.Context, s *Session, q UsageQuery, series *usageSeries) (*usage.Listing, error) {
	if len(q.Attributes) == 0 {
		turns := p.turns()
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	var now time.Time
	q.Period = series.Period
	if series.NowMS != 0 {
		now = time.UnixMilli(series.NowMS)
	}
	listing, err := s.usageAt(ctx, q, now)
	if err == nil && series.NowMS == 0 {
		series.NowMS = listing.ReadAt.UnixMilli()
	}
	return listing, err
}

func (p *UsagePager) turns() chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading == nil {
		p.reading = make(chan struct{}, wholeReads)
	}
	return p.reading
}

// take makes a series' statement the caller's, or returns nil.
func (p *UsagePager) take(series usageSeries) *usage.Listing {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.remove(slices.IndexFunc(p.kept, func(k *keptStatement) bool { return k.usageSeries == series }))
}

func (p *UsagePager) remove(i int) *usage.Listing {
	if i < 0 {
		return nil
	}
	k := p.kept[i]
	k.expiry.Stop()
	p.kept = slices.Delete(p.kept, i, i+1)
	return k.listing
}

func (p *UsagePager) keep(series usageSeries, listing *usage.Listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.kept) == keptStatements {
		p.remove(0).Close()
	}
	p.kept = append(p.kept, &keptStatement{series, listing, time.AfterFunc(keptFor, func() {
		if unused := p.take(series); unused != nil {
			unused.Close()
		}
	})})
}
