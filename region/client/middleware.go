package client

import (
	"encoding/json"
	"net"
	"net/http"
	"slices"
	"time"
)

// Middleware limits the requests to a handler. It sets the rate-limit headers on every
// reply, and answers a denial itself, with [Answer.Status] and the answer as JSON.
//
// describe gives a request's cost and attributes. If it is nil they are 1 and [Attributes].
// A request that cannot be decided is denied whatever the failure mode, as is a negative cost.
func (c *Client) Middleware(describe func(*http.Request) (cost int64, attributes []string)) func(http.Handler) http.Handler {
	if describe == nil {
		describe = describeByDefault
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			cost, attributes := describe(r)
			if c.admit(w, c.Check, cost, attributes).Allowed {
				next.ServeHTTP(w, r)
			}
		})
	}
}

func describeByDefault(r *http.Request) (int64, []string) { return 1, Attributes(r) }

// admit has a request decided, sets the headers, and writes a denial.
func (c *Client) admit(w http.ResponseWriter, decide func(int64, ...string) (Answer, error), cost int64, attributes []string) Answer {
	answer := refusal(ReasonCostTooLarge)
	if cost >= 0 {
		var err error
		if answer, err = decide(cost, attributes...); err != nil {
			// Any sender can cause this, so it must not fill the log.
			c.agent.logger.Debug("quotasync denied a request that it cannot decide", "error", err)
		}
	}
	answer.SetHeaders(w.Header())
	if !answer.Allowed {
		deny(w, answer)
	}
	return answer
}

// Attributes returns a request's ip, path, method and host, and its api_key from the
// X-API-Key or API-Key header. The ip is that of RemoteAddr: X-Forwarded-For is not trusted.
func Attributes(r *http.Request) []string {
	ip, _, err := net.SplitHostPort(r.RemoteAddr)
	if err != nil {
		ip = r.RemoteAddr
	}
	attributes := append(make([]string, 0, 12), "ip", ip, "path", r.URL.EscapedPath(), "method", r.Method, "host", r.Host)
	first := ""
	for _, key := range slices.Concat(r.Header["X-Api-Key"], r.Header["Api-Key"]) {
		if key == "" || key == first {
			continue
		}
		attributes = append(attributes, "api_key", key)
		if first != "" {
			break // Check refuses two keys, since the handler might read either
		}
		first = key
	}
	return attributes
}

func deny(w http.ResponseWriter, a Answer) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(a.Status())
	retryAfter := int64(-1)
	if a.RetryAfter != Never {
		retryAfter = ceilDiv(a.RetryAfter, time.Millisecond)
	}
	_ = json.NewEncoder(w).Encode(struct { // fails only if the sender has gone
		Allowed    bool   `json:"allowed"`
		Limit      int64  `json:"limit"`
		Remaining  int64  `json:"remaining"`
		RetryAfter int64  `json:"retry_after_ms"`
		Reset      int64  `json:"reset_ms"`
		Rule       string `json:"rule"`
		Reason     Reason `json:"reason"`
	}{a.Allowed, a.Limit, a.Remaining, retryAfter, ceilDiv(a.Reset, time.Millisecond), a.Rule, a.Reason})
}
