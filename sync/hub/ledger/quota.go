package ledger

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// A Quota is what the record of a limit of a day or more has counted. Backups store it in this form.
type Quota struct {
	// Key also gives the limit's algorithm, period, time zone and anchor.
	Key   string        `json:"key"`
	Count bucket.Tokens `json:"count"`
	Burst bucket.Tokens `json:"burst"`
	// Used, At, Carry and Log are the [bucket.State] as of UpdatedAt. The log has times and amounts.
	Used  bucket.Milli  `json:"used_milli"`
	At    bucket.Micros `json:"at_us"`
	Carry int64         `json:"carry,omitempty"`
	Log   [][2]int64    `json:"log,omitempty"`
	// Aside is the part of Used that was charged for silent homes, and may yet be given back.
	Aside      bucket.Milli  `json:"aside_milli,omitempty"`
	UpdatedAt  bucket.Micros `json:"updated_us"`
	RefundedAt bucket.Micros `json:"refunded_us,omitempty"`
	ReadAt     bucket.Micros `json:"read_us"`
}

// unpackQuota reads what lua/ledger/quota.lua wrote.
func unpackQuota(key, packed string) Quota {
	next := func() int64 { return nextDouble(&packed) }
	q := Quota{
		Key: key, ReadAt: bucket.Micros(next()), UpdatedAt: bucket.Micros(next()), RefundedAt: bucket.Micros(next()),
		Count: bucket.Tokens(next()), Burst: bucket.Tokens(next()),
		Used: bucket.Milli(next()), At: bucket.Micros(next()), Carry: next(), Aside: bucket.Milli(next()),
	}
	for len(packed) >= 2*doubleSize {
		q.Log = append(q.Log, [2]int64{next(), next()})
	}
	return q
}

// pack is for lua/ledger/quota_restore.lua.
func (q *Quota) pack(now bucket.Micros) []byte {
	limit, _ := q.limit()
	packed := appendDoubles(packLimit(now, &limit), int64(q.ReadAt), int64(q.Used), int64(q.At), q.Carry, int64(q.Aside))
	for _, entry := range q.Log {
		packed = appendDoubles(packed, entry[:]...)
	}
	return packed
}

func (q *Quota) state() bucket.State {
	state := bucket.State{Used: q.Used, At: q.At, Carry: q.Carry}
	for _, entry := range q.Log {
		state.Log = append(state.Log, bucket.Spending{At: bucket.Micros(entry[0]), Amount: bucket.Milli(entry[1])})
	}
	return state
}

// Weight returns what was still used when the quota was read, and how long until it would be full.
func (q *Quota) Weight() (used bucket.Milli, fullIn bucket.Micros) {
	limit, _ := q.limit()
	state := q.state()
	state.Advance(&limit, q.ReadAt)
	return state.Used, state.UntilFull(&limit, q.ReadAt)
}

// Notice returns the view of the record's last change, so that any later notice or reply overrules it.
func (q *Quota) Notice() wire.Notice {
	_, fullIn := q.Weight()
	return wire.Notice{
		Key: q.Key, View: wire.View{At: q.UpdatedAt, State: q.state(), Count: q.Count, Burst: q.Burst}, FullIn: fullIn, RefundedAt: q.RefundedAt,
	}
}

// Check reports a quota that no record could have given.
func (q *Quota) Check() error {
	limit, ok := q.limit()
	if !ok || len(q.Key) > bucket.MaxKey {
		return fmt.Errorf("%.100q is not the key of a limit of a day or more", q.Key)
	}
	// The decoder of notices knows each figure's bounds.
	notices := wire.Notices{Notices: []wire.Notice{{View: wire.View{At: q.ReadAt, State: q.state(), Count: q.Count, Burst: q.Burst}}}}
	if err := new(wire.Notices).Decode(notices.Append(nil)); err != nil {
		return fmt.Errorf("%s: %w", q.Key, err)
	}
	if logged := len(q.Log) > 0; logged != (limit.Algorithm == bucket.SlidingWindow && q.Used > 0) || q.ReadAt == 0 || q.Aside < 0 {
		return fmt.Errorf("%s: its figures do not fit its limit", q.Key)
	}
	return nil
}

func (q *Quota) limit() (bucket.Limit, bool) {
	limit, ok := quotaShape(q.Key)
	limit.Count, limit.Burst = q.Count, q.Burst
	_, limit.Anchor = bucket.CutAnchor(q.Key)
	return limit, ok
}

// splitKey returns a key's RULE:SHAPE, and the rest.
func splitKey(key string) (group, values string) {
	rule := len(bucket.RuleOfKey(key))
	if end := strings.IndexByte(key[min(rule+1, len(key)):], ':'); end >= 0 {
		return key[:rule+1+end], key[rule+1+end:]
	}
	return key, ""
}

var (
	shapeForm = regexp.MustCompile(`^([tsf])(\d{1,12})([dwmy]?)(?:@(.+))?$`)
	// shapes caches those of quotas, which only an operator's rules and backups bring.
	shapes sync.Map
)

// quotaShape undoes [bucket.Limit.AppendShape], and reports whether the key is a quota's.
func quotaShape(key string) (limit bucket.Limit, ok bool) {
	group, _ := splitKey(key)
	_, shape, _ := strings.Cut(group, ":")
	if known, ok := shapes.Load(shape); ok {
		return known.(bucket.Limit), true
	}
	parts := shapeForm.FindStringSubmatch(shape)
	if parts == nil {
		return limit, false
	}
	limit.Algorithm = bucket.Algorithm(strings.Index("tsf", parts[1]))
	limit.Calendar = bucket.Calendar(strings.Index(" dwmy", parts[3]))
	unit := [...]bucket.Micros{bucket.Millisecond, bucket.Day, bucket.Week, bucket.Month, bucket.Year}[limit.Calendar]
	units, _ := strconv.ParseInt(parts[2], 10, 64)
	limit.Period = bucket.Micros(units) * unit
	if units > int64(bucket.MaxPeriod/unit) || !limit.IsQuota() {
		return limit, false
	}
	if parts[4] != "" {
		var err error
		if limit.Zone, err = time.LoadLocation(parts[4]); err != nil {
			return limit, false
		}
	}
	shapes.Store(strings.Clone(shape), limit)
	return limit, true
}
