package wire

import (
	"math"

	"github.com/quotasync/quotasync/bucket"
)

// DemandLife is how long the ledger passes a home's Demand on.
const DemandLife = bucket.Second

// maxClasses leaves room for agents that have different rules.
const maxClasses = 4 * bucket.MaxClasses

// An Asking tells a fair bucket's home what tenants have asked of an agent since its last one.
type Asking struct {
	Key     string
	Policy  *bucket.Policy
	Classes []bucket.Class
	Tenants []Asker
}

// An Asker is one tenant's part in an Asking. A refund or a correction can make its sums negative.
type Asker struct {
	ID              uint64
	Class           int
	Name            string
	Requests        int64
	Asked, Admitted bucket.Tokens
	// Clipped means that it asked for more at once than an agent admits by itself.
	Clipped bool
}

// Terms tell an agent what to admit of a fair bucket.
type Terms struct {
	Key string
	// Scale is the span that shares are counted over.
	Scale bucket.Micros
	// Shares has the tokens a second that a tenant of each class may have, over all regions.
	Shares []ClassTerms
	// Throttles are in the order of their ids.
	Throttles []Throttle
}

// A ClassShare is a tenant's share in one class.
type ClassShare struct {
	bucket.Class
	Rate float64
}

// ClassTerms are a class's part in Terms. Of its requests that cost more than a scale of the share, only the part Odds may pass.
type ClassTerms struct {
	ClassShare
	Odds float64
}

// A Throttle passes a part of a tenant's requests, until they have cost Budget.
type Throttle struct {
	ID           uint64
	Pass, Budget float64
}

// A Demand is what a home tells other regions' of a fair bucket. Its rates are in tokens a second.
type Demand struct {
	Key string
	// Boot, Region and At are set by the ledger, which stores it.
	Boot   int64
	Region string
	At     bucket.Micros
	// Contended means that the home is enforcing shares.
	Contended bool
	Scale     bucket.Micros
	// Share is the home's, as in a Grant, and Balance the tokens that it knows the bucket to have.
	Share   bucket.Share
	Balance float64
	// Allotted is what it is about to admit.
	Allotted float64
	Classes  []ClassDemand
	// Tenants are those that are near their share or above it.
	Tenants []TenantDemand
}

// A ClassDemand is a class's part in a Demand.
type ClassDemand struct {
	ClassShare
	Asked, Admitted float64
	// Unlisted tenants ask for UnlistedRate together.
	Unlisted     int64
	UnlistedRate float64
}

// A TenantDemand is a tenant's part in a Demand. Only the heaviest have a name.
type TenantDemand struct {
	ID              uint64
	Class           int
	Name            string
	Asked, Admitted float64
}

// Append appends the encoded demand to dst.
func (d *Demand) Append(dst []byte) []byte {
	return encode(dst, kindDemand, func(c *coder) { c.demand(d) })
}

// Decode replaces d with the demand in data.
func (d *Demand) Decode(data []byte) error {
	*d = Demand{}
	return decode(data, kindDemand, func(c *coder) { c.demand(d) })
}

// real codes an estimate, to seven digits.
func (c *coder) real(field string, value *float64, low float64) {
	const high = 1e18
	bits := int64(math.Float32bits(float32(min(max(*value, low), high))))
	number(c, field, &bits, 0, math.MaxUint32)
	if c.reading {
		*value = float64(math.Float32frombits(uint32(bits)))
		c.check(*value >= 2*low && *value <= 2*high, field, "is out of range")
	}
}

func (c *coder) class(class *bucket.Class) {
	c.text("class", &class.Name, maxName)
	number(c, "priority", &class.Priority, -bucket.MaxPriority, bucket.MaxPriority)
	number(c, "weight", &class.Weight, 1, bucket.MaxWeight)
	number(c, "floor", &class.Floor, 0, bucket.Whole)
}

func (c *coder) classShare(s *ClassShare) {
	c.class(&s.Class)
	c.real("share", &s.Rate, 0)
}

func (c *coder) asking(a *Asking) {
	c.bucket(&a.Key, &a.Policy)
	list(c, "classes", &a.Classes, maxClasses, c.class)
	list(c, "tenants", &a.Tenants, maxItems, func(t *Asker) {
		c.hash("tenant", &t.ID)
		number(c, "class", &t.Class, 0, len(a.Classes)-1)
		c.text("name", &t.Name, maxName)
		number(c, "requests", &t.Requests, -MaxID, MaxID)
		number(c, "asked", &t.Asked, -MaxID, MaxID)
		number(c, "admitted", &t.Admitted, -MaxID, MaxID)
		c.flag("clipped", &t.Clipped)
	})
}

func (c *coder) terms(t *Terms) {
	c.text("key", &t.Key, maxKey)
	number(c, "scale", &t.Scale, 1, bucket.MaxPeriod)
	list(c, "shares", &t.Shares, maxClasses, func(class *ClassTerms) {
		c.classShare(&class.ClassShare)
		c.real("odds", &class.Odds, 0)
	})
	list(c, "throttles", &t.Throttles, maxItems, func(t *Throttle) {
		c.hash("tenant", &t.ID)
		c.real("pass", &t.Pass, 0)
		c.real("budget", &t.Budget, 0)
	})
}

func (c *coder) demand(d *Demand) {
	c.text("key", &d.Key, maxKey)
	c.id("boot id", &d.Boot)
	c.text("region", &d.Region, maxName)
	c.time("time", &d.At)
	c.flag("contended", &d.Contended)
	number(c, "scale", &d.Scale, 1, bucket.MaxPeriod)
	number(c, "share", &d.Share, 0, bucket.Whole)
	c.real("balance", &d.Balance, -float64(bucket.MaxUsed))
	c.real("allotted", &d.Allotted, 0)
	list(c, "classes", &d.Classes, maxClasses, func(class *ClassDemand) {
		c.classShare(&class.ClassShare)
		c.real("asked", &class.Asked, 0)
		c.real("admitted", &class.Admitted, 0)
		c.id("unlisted tenants", &class.Unlisted)
		c.real("their rate", &class.UnlistedRate, 0)
	})
	list(c, "tenants", &d.Tenants, maxItems, func(t *TenantDemand) {
		c.hash("tenant", &t.ID)
		number(c, "class", &t.Class, 0, len(d.Classes)-1)
		c.text("name", &t.Name, maxName)
		c.real("asked", &t.Asked, 0)
		c.real("admitted", &t.Admitted, 0)
	})
}

// demands are left out if there are none.
func (c *coder) demands(all *[]Demand) {
	if c.added(len(*all) > 0) {
		list(c, "demands", all, maxItems, c.demand)
	}
}
