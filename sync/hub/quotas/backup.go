package quotas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// keysPerStep is about how many keys one request lists or reads.
	keysPerStep = 1000
	// oldWorkerTries is how often a command asks, in the hope of a worker that has been upgraded.
	oldWorkerTries = 30
)

// A position is how far a listing has come. It goes through the index and then scans Redis: the
// index lacks some old keys, and a scan can miss one that moves in a cluster.
type position struct {
	AfterPage ledger.IndexPage `json:"after_page,omitempty"`
	Scanning  bool             `json:"scanning,omitempty"`
	Cursor    string           `json:"cursor,omitempty"`
}

type listResult struct {
	Keys []string `json:"keys,omitempty"`
	// Next is nil at the end, which came early if NoScan is set.
	Next   *position `json:"next,omitempty"`
	NoScan bool      `json:"no_scan,omitempty"`
}

type readResult struct {
	// Found and Unreadable are of the first Done keys that were asked for.
	Done       int            `json:"done,omitempty"`
	Found      []ledger.Quota `json:"found,omitempty"`
	Unreadable []string       `json:"unreadable,omitempty"`
}

type restoreRequest struct {
	bus.Header
	Quotas []ledger.Quota `json:"quotas"`
	// Quiet sends agents no notices.
	Quiet bool `json:"quiet,omitempty"`
}

type restoreResult struct {
	bus.Header
	Raised int `json:"raised"`
}

func quotaSize(q *ledger.Quota) int { return len(q.Key) + 200 + 32*len(q.Log) }

// Export returns every quota that is partly used, by key. gaps say in words which it may lack.
func Export(ctx context.Context, ask bus.Ask) (saved []ledger.Quota, gaps []string, _ error) {
	insist := func(q query) (r *result, err error) {
		for range oldWorkerTries {
			if r, err = call(ctx, ask, readCommand, q); !errors.Is(err, ErrOldWorker) {
				break
			}
		}
		return r, err
	}
	listed := map[string]bool{}
	for next := new(position); next != nil; {
		r, err := insist(query{List: next})
		if errors.Is(err, ErrOldWorker) {
			return []ledger.Quota{}, []string{"every quota, as the ledger's workers are of an earlier release"}, nil
		} else if err != nil {
			return nil, nil, err
		}
		for _, key := range r.Keys {
			listed[key] = true
		}
		next = r.Next
		if r.NoScan {
			gaps = append(gaps, "the quotas that are not in the ledger's index, such as those idle since an upgrade, or beyond about 100,000 in a rule: "+
				"add +scan to the ledger's Redis ACL")
		}
	}
	saved = []ledger.Quota{}
	var unreadable []string
	for keys := slices.Sorted(maps.Keys(listed)); len(keys) > 0; {
		some := keys[:min(len(keys), keysPerStep)]
		r, err := insist(query{Read: some[:fitting(some, func(key *string) int { return len(*key) })]})
		if err != nil {
			return nil, nil, err
		}
		saved, unreadable, keys = append(saved, r.Found...), append(unreadable, r.Unreadable...), keys[r.Done:]
	}
	if len(unreadable) > 0 {
		gaps = append(gaps, fmt.Sprintf("%s that the ledger cannot read, such as %s", userfile.Plural(len(unreadable), "quota"), unreadable[0]))
	}
	return saved, gaps, nil
}

// Import merges what Export returned into a ledger, which may be in use and may have it already. It returns how many quotas lacked something.
func Import(ctx context.Context, ask bus.Ask, saved []ledger.Quota) (raised int, _ error) {
	saved = byNeed(saved)
	for done := 0; done < len(saved); {
		some := saved[done:][:fitting(saved[done:], quotaSize)]
		// Every agent hears each notice, so they are told no more than one tier of a prefetch.
		r, err := bus.Call[restoreResult](ctx, ask, restoreCommand, &restoreRequest{Quotas: some, Quiet: done >= maxPerTier})
		if err != nil {
			return raised, err
		}
		done, raised = done+len(some), raised+r.Raised
	}
	return raised, nil
}

func (s *Server) list(ctx context.Context, from position) (r listResult, err error) {
	if !from.Scanning {
		return s.listIndex(ctx, from.AfterPage)
	}
	r.Keys, from.Cursor, err = s.records.ScanQuotas(ctx, from.Cursor)
	if errors.Is(err, ledger.ErrNoScan) {
		return listResult{NoScan: true}, nil
	}
	if from.Cursor != "" {
		r.Next = &from
	}
	return r, err
}

func (s *Server) listIndex(ctx context.Context, after ledger.IndexPage) (r listResult, _ error) {
	pages, err := s.records.IndexPages(ctx)
	pages = slices.DeleteFunc(pages, func(page ledger.IndexPage) bool { return page <= after })
	if err != nil || len(pages) == 0 {
		return listResult{Next: &position{Scanning: true}}, err
	}
	sizes, err := s.records.PageSizes(ctx, pages[:min(len(pages), keysPerStep)])
	if err != nil {
		return r, err
	}
	taken := 0
	for keys := 0; taken < len(sizes) && keys < keysPerStep; taken++ {
		keys += sizes[taken]
	}
	r.Keys, err = s.records.PageKeys(ctx, pages[:taken])
	r.Next = &position{AfterPage: pages[taken-1]}
	return r, err
}

// read takes keys in order.
func (s *Server) read(ctx context.Context, keys []string) (readResult, error) {
	found, unreadable, err := s.records.ReadQuotas(ctx, keys)
	found = slices.DeleteFunc(found, func(q ledger.Quota) bool {
		used, _ := q.Weight()
		return used == 0
	})
	r := readResult{Done: len(keys), Found: found[:fitting(found, quotaSize)], Unreadable: unreadable}
	if len(r.Found) < len(found) {
		first := found[len(r.Found)].Key
		r.Done, r.Unreadable = slices.Index(keys, first), slices.DeleteFunc(unreadable, func(key string) bool { return key > first })
	}
	return r, err
}

func (s *Server) restore(ctx context.Context, r *restoreRequest) (restoreResult, error) {
	for i := range r.Quotas {
		if err := r.Quotas[i].Check(); err != nil {
			return restoreResult{}, bus.Bad(err)
		}
	}
	raised, err := s.records.RestoreQuotas(ctx, r.Quotas)
	if err != nil {
		return restoreResult{}, err
	}
	var told wire.Notices
	for i := range raised {
		told.Notices = append(told.Notices, raised[i].Notice())
	}
	if len(raised) > 0 && !r.Quiet {
		err = s.publish(s.prefix.Notices(), told.Append(nil))
	}
	// All are listed, in case an earlier try got no further than the records.
	return restoreResult{Raised: len(raised)}, cmp.Or(s.index(ctx, append(r.Quotas, raised...)), err)
}
