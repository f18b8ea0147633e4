package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

// Version is the first byte of every message.
const Version = 1

// ErrVersion marks a message from a release that this one cannot understand.
var ErrVersion = errors.New("unknown wire version")

// Bounds on what a message may hold.
const (
	maxKey   = 16 << 10
	maxName  = 256
	maxItems = 1 << 16
	// maxNotify has room for the longest names of a key's attributes.
	maxNotify = 32 << 10
	// usualItems is the most that a list is given room for before they are read, so a false count costs little memory.
	usualItems = 1024
	// maxTime keeps sums of times exact in a double. It falls in the year 2184.
	maxTime = 3 << 51
)

// kind is the second byte of every message.
type kind byte

const (
	kindBatch kind = iota + 1
	kindReply
	kindNotices
	kindPeer
	kindJournal
	kindHold
	kindDemand
)

// A coder writes fields or reads them, so that one function describes each
// format in both directions. After an error, reads give zeros.
type coder struct {
	reading bool
	buf     []byte
	err     error
}

func encode(dst []byte, k kind, fields func(*coder)) []byte {
	c := coder{buf: append(dst, Version, byte(k))}
	fields(&c)
	return c.buf
}

func checkHead(data []byte, k kind) error {
	switch {
	case len(data) < 2:
		return errors.New("message is too short")
	case data[0] != Version:
		return fmt.Errorf("%w %d, want %d", ErrVersion, data[0], Version)
	case kind(data[1]) != k:
		return fmt.Errorf("message is of kind %d, want %d", data[1], k)
	}
	return nil
}

func decode(data []byte, k kind, fields func(*coder)) error {
	if err := checkHead(data, k); err != nil {
		return err
	}
	c := coder{reading: true, buf: data[2:]}
	fields(&c)
	return c.err
}

// check fails a decoding unless ok.
func (c *coder) check(ok bool, field, problem string) {
	if !ok && c.reading && c.err == nil {
		c.err, c.buf = fmt.Errorf("%s %s", field, problem), nil
	}
}

// number codes an integer, which a decoder requires to lie between low and high.
func number[T ~int | ~int64 | ~uint8](c *coder, field string, value *T, low, high T) {
	if !c.reading {
		c.buf = binary.AppendVarint(c.buf, int64(*value))
		return
	}
	n, size := binary.Varint(c.buf)
	c.check(size > 0, field, "is cut short")
	c.check(n >= int64(low) && n <= int64(high), field, "is out of range")
	*value = 0
	if c.err == nil {
		*value, c.buf = T(n), c.buf[size:]
	}
}

func (c *coder) id(field string, value *int64) { number(c, field, value, 0, MaxID) }

func (c *coder) time(field string, value *bucket.Micros) { number(c, field, value, 0, maxTime) }

func (c *coder) span(field string, value *bucket.Micros) {
	number(c, field, value, bucket.Never, bucket.MaxWait)
}

func (c *coder) tokens(field string, value *bucket.Tokens) {
	number(c, field, value, 0, bucket.MaxTokens)
}

func (c *coder) amount(field string, value *bucket.Milli) {
	number(c, field, value, 0, bucket.MaxUsed)
}

func (c *coder) total(field string, value *bucket.Tokens) {
	wrapped := *value & MaxID
	number(c, field, &wrapped, 0, MaxID)
	if c.reading {
		*value = wrapped
	}
}

func (c *coder) flag(field string, value *bool) {
	var n uint8
	if *value {
		n = 1
	}
	number(c, field, &n, 0, 1)
	if c.reading {
		*value = n == 1
	}
}

// take reads a length and that many bytes.
func (c *coder) take(field string, limit int) []byte {
	var size int
	number(c, field, &size, 0, limit)
	c.check(size <= len(c.buf), field, "is cut short")
	if c.err != nil {
		return nil
	}
	taken := c.buf[:size]
	c.buf = c.buf[size:]
	return taken
}

func (c *coder) text(field string, value *string, limit int) {
	if c.reading {
		*value = string(c.take(field, limit))
		return
	}
	c.buf = append(binary.AppendVarint(c.buf, int64(len(*value))), *value...)
}

// group codes fields behind their length, so that a later release can add to them.
func (c *coder) group(field string, fields func()) {
	if c.reading {
		inner := c.take(field, math.MaxInt32)
		rest := c.buf
		c.buf = inner
		fields()
		if c.err == nil {
			c.buf = rest
		}
		return
	}
	start := len(c.buf)
	fields()
	var size [binary.MaxVarintLen64]byte
	c.buf = slices.Insert(c.buf, start, size[:binary.PutVarint(size[:], int64(len(c.buf)-start))]...)
}

// added reports whether to code the fields that a later release put at the end of a group. They
// are written only if set, and an earlier release's message ends before them.
func (c *coder) added(set bool) bool {
	if c.reading {
		return len(c.buf) > 0
	}
	return set
}

// list codes items, each as a group. A decoder overwrites the list that it is given.
func list[T any](c *coder, field string, items *[]T, limit int, fields func(*T)) {
	count := len(*items)
	number(c, field, &count, 0, limit)
	if c.reading {
		*items = slices.Grow((*items)[:0], min(count, usualItems))
	}
	for i := 0; i < count && c.err == nil; i++ {
		if c.reading {
			*items = append(*items, *new(T))
		}
		c.group(field, func() { fields(&(*items)[i]) })
	}
}

// optional codes a value that may be nil.
func optional[T any](c *coder, field string, value **T, fields func(*T)) {
	present := *value != nil
	c.flag(field, &present)
	if present {
		if c.reading {
			*value = new(T)
		}
		c.group(field, func() { fields(*value) })
	}
}

func (c *coder) limit(l *bucket.Limit) {
	number(c, "algorithm", &l.Algorithm, 0, bucket.FixedWindow)
	number(c, "calendar", &l.Calendar, 0, bucket.Years)
	c.tokens("count", &l.Count)
	c.tokens("burst", &l.Burst)
	number(c, "period", &l.Period, bucket.MinPeriod, bucket.MaxPeriod)
	zone := l.ZoneName()
	c.text("time zone", &zone, maxName)
	if c.reading && zone != "" {
		l.Zone = loadZone(zone)
		c.check(l.Zone != nil, "time zone", "is unknown")
	}
}

// zones caches the database's zones by name. Only names that it holds get in.
var zones sync.Map

func loadZone(name string) *time.Location {
	if cached, ok := zones.Load(name); ok {
		return cached.(*time.Location)
	}
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local {
		return nil
	}
	zones.Store(name, zone)
	return zone
}

func (c *coder) policy(p *bucket.Policy) {
	c.limit(&p.Limit)
	c.text("rule", &p.Rule, 4*maxName)
	number(c, "outage", &p.Outage, 0, bucket.OutageDeny)
	c.flag("strict", &p.Strict)
	number(c, "wait", &p.Wait, 0, bucket.Minute)
	c.flag("regional", &p.Regional)
	holding := p.Slots || p.ChargeExpired || p.Overdraft || p.Notify != ""
	if c.added(p.CountOnly || holding) {
		c.flag("count only", &p.CountOnly)
	}
	if c.added(holding) {
		c.flag("slots", &p.Slots)
		c.flag("charge expired", &p.ChargeExpired)
		c.flag("overdraft", &p.Overdraft)
	}
	if c.added(p.Notify != "") {
		c.text("notify", &p.Notify, maxNotify)
	}
}

func (c *coder) state(s *bucket.State, maxLog int) {
	c.amount("used", &s.Used)
	c.time("state time", &s.At)
	number(c, "carry", &s.Carry, 0, int64(bucket.MaxPeriod))
	var logged bucket.Milli
	list(c, "log", &s.Log, maxLog, func(entry *bucket.Spending) {
		c.time("log time", &entry.At)
		c.amount("log amount", &entry.Amount)
		logged += entry.Amount
	})
	c.check(len(s.Log) == 0 || logged == s.Used, "log", "does not add up")
}

func (c *coder) view(v *View) {
	c.time("view time", &v.At)
	c.state(&v.State, bucket.MaxLog)
	c.tokens("count", &v.Count)
	c.tokens("burst", &v.Burst)
}

func (c *coder) totals(t *Totals) {
	c.total("used total", &t.Used)
	c.total("released total", &t.Released)
	c.total("refunded total", &t.Refunded)
}

func (c *coder) account(a *AccountID) {
	number(c, "account", &a.Boot, 1, MaxID)
	c.id("incarnation", &a.Incarnation)
}
