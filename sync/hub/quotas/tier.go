package quotas

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/wire"
)

// A rule is in the first tier whose bound covers its number of quotas. Each tier is read and sent
// apart from the others, so a flooded rule neither delays nor crowds out a small one.
var tierBounds = [...]int{1 << 12, 1 << 15, math.MaxInt}

const (
	// maxPerTier notices are kept. The tier's rules share those, and an agent's room, evenly. Each sends its most spent.
	maxPerTier = 1 << 18
	// fullPage keys leave a page of the index no place for another.
	fullPage = 128
	// After reading a tier a worker rests for restPerKey, or at least leastRest, however many agents ask. That is about ten times Redis's work.
	restPerKey = 100 * time.Microsecond
	leastRest  = 50 * time.Millisecond
	// readWait is how long the request that starts a read waits for it.
	readWait    = 200 * time.Millisecond
	readTimeout = time.Minute
	// pagesPerRead hold at most 8,192 keys.
	pagesPerRead = 64
)

type prefetchQuery struct {
	Tier int `json:"tier"`
	// Room is how many of the tier's notices the agent can keep.
	Room int `json:"room"`
	// ListeningMS is how long the agent has heard all notices. A copy that is no older leaves no gap.
	ListeningMS int64 `json:"listening_ms"`
	// Since leaves out the records that have not changed since that time, and After the keys up to that one.
	Since bucket.Micros `json:"since_us,omitempty"`
	After string        `json:"after,omitempty"`
}

type prefetchResult struct {
	// RetryMS, if set, says when to ask again, as there is no copy that is new enough.
	RetryMS int64 `json:"retry_ms,omitempty"`
	// Notices are an encoded [wire.Notices], by key. More means that others follow.
	Notices []byte `json:"notices,omitempty"`
	More    bool   `json:"more,omitempty"`
	// CutShort comes with the last notices. It has the rules that were not sent whole, and for how long that may matter.
	CutShort map[string]bucket.Micros `json:"cut_short,omitempty"`
}

// A tierCopy is one reading of a tier. It never changes.
type tierCopy struct {
	// notices are sorted by key.
	notices []rankedNotice
	rules   map[string]extent
}

// A rankedNotice goes to the agents whose room is greater than its rank.
type rankedNotice struct {
	wire.Notice
	rank int
}

// An extent is the room that it takes to get a whole rule, and how long until all its quotas are full.
type extent struct {
	room   int
	fullIn bucket.Micros
}

// A tier is a worker's copy of some rules' quotas, which all agents share.
type tier struct {
	mu sync.Mutex
	// The reading of latest began at readAt.
	latest *tierCopy
	readAt time.Time
	// The last read ended with err, and the next may begin at restUntil.
	err       error
	reading   bool
	restUntil time.Time
}

func (s *Server) prefetch(q *prefetchQuery) (prefetchResult, error) {
	if q.Tier < 0 || q.Tier >= len(s.tiers) {
		return prefetchResult{}, bus.Bad(fmt.Errorf("tier %d of quotas does not exist", q.Tier))
	}
	oldest := time.Now().Add(-time.Duration(q.ListeningMS) * time.Millisecond)
	held, retryIn, err := s.tiers[q.Tier].copySince(oldest, func(ctx context.Context) (*tierCopy, int, error) { return s.readTier(ctx, q.Tier) })
	if retryIn > 0 {
		return prefetchResult{RetryMS: retryIn.Milliseconds()}, err
	}
	var sent wire.Notices
	rest := held.notices[sort.Search(len(held.notices), func(i int) bool { return held.notices[i].Key > q.After }):]
	count := fitting(rest, func(n *rankedNotice) int {
		if n.View.At < q.Since || n.rank >= q.Room {
			return 0
		}
		sent.Notices = append(sent.Notices, n.Notice)
		return noticeSize(&n.Notice)
	})
	r := prefetchResult{Notices: sent.Append(nil), More: count < len(rest), CutShort: map[string]bucket.Micros{}}
	for rule, whole := range held.rules {
		if !r.More && whole.room > q.Room {
			r.CutShort[rule] = whole.fullIn
		}
	}
	return r, nil
}

func noticeSize(n *wire.Notice) int { return len(n.Key) + 48 + 16*len(n.View.State.Log) }

// copySince returns a copy whose reading began no earlier than oldest, or else when to ask again. read also returns how many keys it read.
func (t *tier) copySince(oldest time.Time, read func(context.Context) (*tierCopy, int, error)) (_ *tierCopy, retryIn time.Duration, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.readAt.Before(oldest) && !t.reading && time.Now().After(t.restUntil) {
		t.reading, t.err = true, nil
		t.mu.Unlock()
		done, cancel := context.WithTimeout(context.Background(), readWait)
		go func() {
			defer cancel()
			t.refresh(read)
		}()
		<-done.Done()
		t.mu.Lock()
	}
	if t.readAt.Before(oldest) {
		return nil, max(time.Until(t.restUntil), leastRest), t.err
	}
	return t.latest, 0, nil
}

func (t *tier) refresh(read func(context.Context) (*tierCopy, int, error)) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	began := time.Now()
	latest, keys, err := read(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reading, t.err, t.restUntil = false, err, time.Now().Add(max(time.Duration(keys)*restPerKey, leastRest))
	if err == nil {
		t.latest, t.readAt = latest, began
	}
}

func (s *Server) readTier(ctx context.Context, tier int) (_ *tierCopy, keysRead int, _ error) {
	pages, partial, err := s.pagesOf(ctx, tier)
	if err != nil {
		return nil, 0, err
	}
	var found []ledger.Quota
	trim := func() {
		found = byNeed(found)
		for ; len(found) > maxPerTier; found = found[:len(found)-1] {
			partial[bucket.RuleOfKey(found[len(found)-1].Key)] = true
		}
	}
	for some := range slices.Chunk(pages, pagesPerRead) {
		keys, err := s.records.PageKeys(ctx, some)
		if err != nil {
			return nil, keysRead, err
		}
		more, _, err := s.records.ReadQuotas(ctx, keys)
		keysRead += len(keys)
		if err != nil {
			return nil, keysRead, err
		}
		found = append(found, more...)
		if len(found) > 2*maxPerTier {
			trim()
		}
	}
	trim()
	read := &tierCopy{notices: make([]rankedNotice, len(found)), rules: map[string]extent{}}
	for rank := range found {
		notice, rule, room := found[rank].Notice(), bucket.RuleOfKey(found[rank].Key), rank+1
		if partial[rule] {
			room = math.MaxInt
		}
		read.notices[rank] = rankedNotice{notice, rank}
		read.rules[rule] = extent{room, max(read.rules[rule].fullIn, notice.FullIn)}
	}
	slices.SortFunc(read.notices, func(a, b rankedNotice) int { return cmp.Compare(a.Key, b.Key) })
	return read, keysRead, nil
}

// pagesOf returns the index's pages of the rules that are in a tier, and the rules that the index may list only in part.
func (s *Server) pagesOf(ctx context.Context, tier int) (_ []ledger.IndexPage, partial map[string]bool, _ error) {
	pages, err := s.records.IndexPages(ctx)
	if err != nil {
		return nil, nil, err
	}
	sizes, err := s.records.PageSizes(ctx, pages)
	totals, partial := map[string]int{}, map[string]bool{}
	for i, size := range sizes {
		totals[pages[i].Group()] += size
		if size >= fullPage {
			partial[bucket.RuleOfKey(pages[i].Group())] = true
		}
	}
	return slices.DeleteFunc(pages, func(page ledger.IndexPage) bool {
		found, _ := slices.BinarySearch(tierBounds[:], totals[page.Group()])
		return found != tier
	}), partial, err
}

// byNeed returns each rule's most spent quota, then each rule's second, and so on. So wherever it is cut, the rules have shared evenly.
func byNeed(quotas []ledger.Quota) []ledger.Quota {
	type ranked struct {
		*ledger.Quota
		spent float64
		rank  int
	}
	order := make([]ranked, len(quotas))
	for i := range quotas {
		used, _ := quotas[i].Weight()
		order[i] = ranked{Quota: &quotas[i], spent: float64(used) / float64(max(quotas[i].Burst, 1))}
	}
	slices.SortFunc(order, func(a, b ranked) int { return cmp.Compare(b.spent, a.spent) })
	ranks := map[string]int{}
	for i := range order {
		rule := bucket.RuleOfKey(order[i].Key)
		order[i].rank = ranks[rule]
		ranks[rule]++
	}
	slices.SortFunc(order, func(a, b ranked) int { return cmp.Compare(a.rank, b.rank) })
	sorted := make([]ledger.Quota, len(quotas))
	for i := range order {
		sorted[i] = *order[i].Quota
	}
	return sorted
}
