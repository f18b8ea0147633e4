package wire

import "github.com/quotasync/quotasync/bucket"

// MaxRegions bounds the regions that the ledger tracks. Beyond it, the longest silent is forgotten.
const MaxRegions = 64

// Append appends the encoded batch to dst.
func (b *Batch) Append(dst []byte) []byte { return encode(dst, kindBatch, b.fields) }

// Decode replaces b with the batch in data.
func (b *Batch) Decode(data []byte) error { return decode(data, kindBatch, b.fields) }

func (b *Batch) fields(c *coder) {
	number(c, "boot id", &b.Boot, 1, MaxID)
	c.text("region", &b.Region, maxName)
	number(c, "weight", &b.Weight, 1, bucket.Whole)
	c.id("sequence number", &b.Seq)
	c.id("acknowledged sequence number", &b.AckedSeq)
	c.time("sending time", &b.SentAt)
	list(c, "reports", &b.Reports, maxItems, c.report)
	if c.added(b.Cargo != nil) {
		optional(c, "cargo", &b.Cargo, c.cargo)
	}
}

func (c *coder) report(r *Report) {
	c.text("key", &r.Key, maxKey)
	if c.reading {
		r.Limit = new(bucket.Limit)
		_, r.Limit.Anchor = bucket.CutAnchor(r.Key)
	}
	c.limit(r.Limit)
	c.account(&r.Account)
	number(c, "flags", &r.Flags, 0, 255)
	c.totals(&r.Totals)
	c.totals(&r.Acked)
	c.amount("live", &r.Live)
	number(c, "age", &r.Age, 0, bucket.MaxWait)
	c.time("window", &r.Window)
	c.total("total before the window", &r.Before)
	c.amount("target", &r.Target)
	c.tokens("need", &r.Need)
	c.amount("known", &r.Known)
	c.time("known at", &r.KnownAt)
	inherits := r.Inherited != Booking{} || r.Notify != ""
	holds := r.Held != Held{} || inherits
	if c.added(r.FormerBurst > 0 || len(r.Bookings) > 0 || holds) {
		c.tokens("former count", &r.FormerCount)
		c.tokens("former burst", &r.FormerBurst)
	}
	c.bookings(&r.Bookings, holds)
	if c.added(holds) {
		c.held(&r.Held)
	}
	if c.added(inherits) {
		c.id("inherited account", &r.Inherited.Account.Boot)
		c.id("inherited incarnation", &r.Inherited.Account.Incarnation)
		c.tokens("inherited", &r.Inherited.Used)
	}
	if c.added(r.Notify != "") {
		c.text("notify", &r.Notify, maxNotify)
	}
}

// bookings are left out if there are none, unless more follows.
func (c *coder) bookings(all *[]Booking, more bool) {
	if c.added(len(*all) > 0 || more) {
		list(c, "bookings", all, MaxAccounts, func(b *Booking) {
			c.account(&b.Account)
			c.total("booked total", &b.Used)
		})
	}
}

// Append appends the encoded reply to dst.
func (r *Reply) Append(dst []byte) []byte { return encode(dst, kindReply, r.fields) }

// Decode replaces r with the reply in data.
func (r *Reply) Decode(data []byte) error { return decode(data, kindReply, r.fields) }

func (r *Reply) fields(c *coder) {
	c.id("boot id", &r.Boot)
	c.id("sequence number", &r.Seq)
	c.time("time", &r.Now)
	number(c, "epoch", &r.Epoch, 0, maxTime)
	list(c, "regions", &r.Regions, 2*MaxRegions, func(region *Region) {
		c.text("region", &region.Name, maxName)
		c.time("heard at", &region.HeardAt)
		c.flag("drained", &region.Drained)
	})
	list(c, "grants", &r.Grants, maxItems, c.grant)
	if c.added(r.News != nil) {
		optional(c, "news", &r.News, c.news)
	}
}

func (c *coder) grant(g *Grant) {
	number(c, "status", &g.Status, 0, Refused)
	if g.Status != Settled {
		return
	}
	c.view(&g.View)
	number(c, "lease", &g.Lease, -2*bucket.MaxUsed, 2*bucket.MaxUsed)
	number(c, "leased", &g.Leased, -4*bucket.MaxUsed, 4*bucket.MaxUsed)
	number(c, "share", &g.Share, 1, bucket.Whole)
	c.flag("alone", &g.Alone)
	c.flag("short", &g.Short)
	c.time("refunded at", &g.RefundedAt)
	c.span("report in", &g.ReportIn)
	holds := g.KeepsHolds || g.Held != Held{}
	c.bookings(&g.Bookings, holds)
	if c.added(holds) {
		c.held(&g.Held)
		c.flag("keeps holds", &g.KeepsHolds)
	}
}

// Append appends the encoded notices to dst.
func (n *Notices) Append(dst []byte) []byte { return encode(dst, kindNotices, n.fields) }

// Decode replaces n with the notices in data.
func (n *Notices) Decode(data []byte) error { return decode(data, kindNotices, n.fields) }

func (n *Notices) fields(c *coder) {
	c.id("boot id", &n.Boot)
	list(c, "notices", &n.Notices, maxItems, func(notice *Notice) {
		c.text("key", &notice.Key, maxKey)
		c.view(&notice.View)
		number(c, "rivals", &notice.Rivals, 0, 1024*bucket.Whole)
		c.span("full in", &notice.FullIn)
		holds := notice.Held != Held{}
		if c.added(notice.RefundedAt > 0 || len(notice.Bookings) > 0 || holds) {
			c.time("refunded at", &notice.RefundedAt)
		}
		c.bookings(&notice.Bookings, holds)
		if c.added(holds) {
			c.held(&notice.Held)
		}
	})
}
