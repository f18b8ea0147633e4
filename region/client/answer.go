package client

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Reason says why a request was denied. A newer agent may give others.
type Reason string

// The reasons.
const (
	ReasonLimit            Reason = "limit"
	ReasonOutage           Reason = "outage"
	ReasonMissingAttribute Reason = "missing_attribute"
	ReasonCostTooLarge     Reason = "cost_too_large"
	ReasonCapacity         Reason = "capacity"
	ReasonBan              Reason = "ban"
	ReasonShare            Reason = "share"
)

// Never is the RetryAfter of a denial that waiting cannot cure.
const Never = -time.Millisecond

// An Answer is a verdict, with the figures of the denying rule that has the longest
// wait, or else of the rule with least remaining. A busy key's figures are estimates.
type Answer struct {
	Allowed bool
	// Fallback is set if the agent was unavailable, and Options.OnFailure decided.
	Fallback bool
	// Limit is the burst or the window's count, and Remaining what is left of it. Both are -1 if no bucket was asked.
	Limit, Remaining int64
	// RetryAfter is 0 if allowed, and [Never] if waiting cannot help.
	RetryAfter time.Duration
	// Reset is the time until the bucket is full, or until its window ends.
	Reset time.Duration
	Rule  string
	// Reason is empty if allowed.
	Reason Reason

	resetUnix int64
	// The rule allows quota in windowSeconds, or at once if it is concurrent. All are zero if the agent did not say.
	quota, windowSeconds int64
	concurrent           bool
}

// refusal denies a request that no bucket was asked about.
func refusal(reason Reason) Answer {
	return Answer{Limit: -1, Remaining: -1, RetryAfter: Never, Reason: reason}
}

// Status returns the HTTP status that fits the answer: 200, 403 for a missing attribute, 503 for an outage, or 429.
func (a Answer) Status() int {
	switch {
	case a.Allowed:
		return http.StatusOK
	case a.Reason == ReasonMissingAttribute:
		return http.StatusForbidden
	case a.Reason == ReasonOutage:
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests
}

// SetHeaders sets the rate-limit headers that the agent's own HTTP replies carry.
func (a Answer) SetHeaders(header http.Header) {
	seconds := ceilDiv(a.Reset, time.Second)
	if !a.Allowed {
		seconds = max(1, ceilDiv(a.RetryAfter, time.Second))
		if a.RetryAfter == Never {
			seconds = 3600 // Retry-After cannot say "never"
		}
		header.Set("X-RateLimit-Reason", string(a.Reason))
		if a.Status() != http.StatusForbidden {
			header.Set("Retry-After", decimal(seconds))
		}
	}
	if a.Limit < 0 {
		return
	}
	name, remaining, wait := quoteField(a.Rule), decimal(a.Remaining), decimal(seconds)
	header.Set("X-RateLimit-Limit", decimal(a.Limit))
	header.Set("X-RateLimit-Remaining", remaining)
	header.Set("X-RateLimit-Reset", decimal(a.resetUnix))
	header.Set("RateLimit", name+";r="+remaining+";t="+wait+";a="+remaining+";w="+wait)
	if a.windowSeconds > 0 {
		header.Set("RateLimit-Policy", name+";q="+decimal(a.quota)+";w="+decimal(a.windowSeconds))
	} else if a.concurrent {
		header.Set("RateLimit-Policy", name+";q="+decimal(a.quota)+`;qu="concurrent-requests"`)
	}
}

// quoteField writes a structured field's string, which holds only printable ASCII.
func quoteField(text string) string {
	var printable strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '%' {
			fmt.Fprintf(&printable, "%%%02X", b)
		} else {
			printable.WriteByte(b)
		}
	}
	return strconv.Quote(printable.String())
}

// resetTime returns the Unix second of a reset. The agent rounds reset up to a
// millisecond, which must not push a window's end into the next second.
func resetTime(asked time.Time, reset time.Duration) int64 {
	return asked.Add(reset - time.Millisecond + time.Second - 1).Unix()
}

func ceilDiv(span, unit time.Duration) int64 { return int64((span + unit - 1) / unit) }

func millisWord(span time.Duration) string { return decimal(ceilDiv(span, time.Millisecond)) }

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
