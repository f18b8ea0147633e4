package usage

import (
	"maps"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

// A Twin is a [Server] without Redis, for simulations. It judges claims as lua/usage/ids.lua does, and sums totals.
// It loses no data, has no bound on its memory, and knows no periods. It is not safe for concurrent use.
//
//	for _, batch := range table.Flush(now) {
//		answer, err := twin.Serve(now, batch)
//		err = table.Hear(now, answer)
//	}
type Twin struct {
	totals  map[twinAccount]amounts
	credits map[twinPart]amounts
	shelves map[shelf]*twinShelf
	sweptAt time.Time
}

type twinAccount struct {
	key               string
	day               Day
	boot, incarnation int64
}

type twinPart struct {
	twinAccount
	terms
}

type twinShelf struct {
	wins    map[string][]*win
	expires time.Time
}

// NewTwin returns an empty one.
func NewTwin() *Twin {
	return &Twin{totals: map[twinAccount]amounts{}, credits: map[twinPart]amounts{}, shelves: map[shelf]*twinShelf{}}
}

// Serve stores an encoded batch, and returns its acknowledgement.
func (t *Twin) Serve(now time.Time, data []byte) ([]byte, error) {
	b, err := readBatch(data)
	if err != nil {
		return nil, err
	}
	for _, sent := range b.Totals {
		id := twinAccount{sent.Key, sent.Day, b.Run.Boot, sent.Incarnation}
		t.totals[id] = t.totals[id].greater(amounts{sent.Used, sent.Refunded})
		for _, p := range sent.Parts {
			of := twinPart{id, p.terms}
			t.credits[of] = t.credits[of].greater(amounts{p.CreditUsed, p.CreditRefunded})
		}
	}
	if now.Sub(t.sweptAt) > shelfLife {
		maps.DeleteFunc(t.shelves, func(_ shelf, s *twinShelf) bool { return now.After(s.expires) })
		t.sweptAt = now
	}
	answer := ack{Boot: b.Run.Boot, Seq: b.Seq}
	if b.Claims != nil {
		err = answer.judge(b.Claims.pleas(b.Run), func(pleas []plea) (rulings []ruling, _ error) {
			for _, p := range pleas {
				rulings = append(rulings, t.rule(now, p))
			}
			return rulings, nil
		})
	}
	return bus.Encode(&answer), err
}

// ByBucket returns each bucket's usage, less its refunds, over all days and regions.
func (t *Twin) ByBucket() map[string]bucket.Tokens {
	sums := map[string]bucket.Tokens{}
	for id, total := range t.totals {
		sums[id.key] += total.used - total.refunded
	}
	return sums
}

// CreditByBucket returns how much of each sum in ByBucket credit paid.
func (t *Twin) CreditByBucket() map[string]bucket.Tokens {
	sums := map[string]bucket.Tokens{}
	for id, credit := range t.credits {
		sums[id.key] += credit.used - credit.refunded
	}
	return sums
}

func (t *Twin) rule(now time.Time, p plea) ruling {
	var replaced *win
	beaten := false
	for _, name := range p.shelves {
		if s := t.shelves[name]; s == nil || now.After(s.expires) {
			delete(t.shelves, name)
			continue
		}
		for _, w := range t.shelves[name].wins[p.field] {
			switch {
			case w.atMS == p.atMS && w.token == p.token && w.provisional:
				return ruling{verdict: won}
			case w.atMS == p.atMS && w.token == p.token:
				return ruling{won, w.tallies}
			case max(w.atMS-p.atMS, p.atMS-w.atMS) > idMemoryMS:
			case p.provisional || !w.provisional:
				beaten = true
			case replaced == nil && w.tallies != "":
				replaced = w
			}
		}
	}
	r := ruling{verdict: won}
	switch {
	case beaten:
		return ruling{verdict: lost}
	case replaced != nil:
		r.refund, p.tallies, replaced.tallies = replaced.tallies, replaced.tallies, ""
	case p.roomless:
		return ruling{verdict: unjudged}
	}
	own := t.shelves[p.shelves[0]]
	if own == nil {
		own = &twinShelf{wins: map[string][]*win{}}
		t.shelves[p.shelves[0]] = own
	}
	own.wins[p.field], own.expires = append(own.wins[p.field], &p.win), now.Add(shelfLife)
	return r
}
