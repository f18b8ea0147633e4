package home

import "github.com/quotasync/quotasync/bucket"

// allowanceSpan is how much of an allowance can gather, and how long one lasts unless it is renewed.
const allowanceSpan = 700 * bucket.Millisecond

// An allowance is a region's part of a fair bucket's refill. Like the minimum rate it is spent when the lease
// and the global copy have nothing, so that neither a debt nor the region's weight denies a tenant its share.
type allowance struct {
	left      bucket.Milli
	renewedAt bucket.Micros
}

// Allow renews the allowance, at a rate in tokens a second. The homes' rates must add up to less than the limit's.
func (b *Bucket) Allow(m Moment, rate float64) {
	over := func(span bucket.Micros) bucket.Milli {
		return bucket.Milli(rate * float64(bucket.One) * float64(span) / float64(bucket.Second))
	}
	if b.allowance == nil {
		b.allowance = &allowance{renewedAt: m.Mono - allowanceSpan/3}
	}
	a := b.allowance
	a.left, a.renewedAt = min(a.left+over(m.Mono-a.renewedAt), over(allowanceSpan)), m.Mono
}

// HasAllowance reports whether the bucket has one, which packing would lose.
func (b *Bucket) HasAllowance() bool { return b.allowance != nil }

func (b *Bucket) advanceAllowance(m Moment) {
	if b.allowance != nil && (m.Mono-b.allowance.renewedAt > allowanceSpan || m.Outage()) {
		b.allowance = nil
	}
}

func (b *Bucket) allowanceLeft() bucket.Milli {
	if b.allowance == nil {
		return 0
	}
	return b.allowance.left
}

// Balance returns the tokens that the bucket is known to have, less those held. While the home is cut
// off, it is what the home can still admit, as if each region had as much for its share.
func (b *Bucket) Balance(m Moment) (tokens float64, cutOff bool) {
	left := b.policy.Burst.Milli() - b.knownUsed() - b.allHeld()
	cutOff = b.cutOff(m)
	if cutOff {
		left = b.Share(m).Gross(b.Left(m).Milli() + b.reserved.Milli())
	}
	return float64(left) / float64(bucket.One), cutOff
}
