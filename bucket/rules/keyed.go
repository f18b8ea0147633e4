package rules

import (
	"net/url"
	"strings"

	"github.com/quotasync/quotasync/bucket"
)

// PolicyOf returns the policy of a request that has only the attributes in a bucket's key, or nil
// if that would not pick the bucket. Requests that have more attributes may get another.
func (s *Set) PolicyOf(key string) *bucket.Policy {
	key, anchor := bucket.CutAnchor(key)
	fields := strings.Split(key, ":")
	if len(fields) < 2 {
		return nil
	}
	prefix, values := fields[0]+":"+fields[1], fields[2:]
	var limit *tier
	var clientAnchor bucket.Micros
	if rule := s.byName[string(unescape(fields[0]))]; rule != nil {
		limit, clientAnchor = s.tierOfValues(rule, values)
	} else {
		limit = s.tierOfEntries(values)
	}
	if limit == nil || string(limit.keyPrefix) != prefix || limit.policy.Anchored(clientAnchor).Anchor != anchor {
		return nil
	}
	return limit.policy.WithAnchor(anchor) // not from the cache, which a sweep of idle buckets would flush
}

func (s *Set) tierOfValues(rule *Rule, values []string) (_ *tier, anchor bucket.Micros) {
	if len(values) != len(rule.keyParts) {
		return nil, 0
	}
	attrs := make([]Attribute, len(values))
	for i, part := range rule.keyParts {
		value := values[i]
		if part.kind == ipKind {
			value, _, _ = strings.Cut(value, "/") // an IPv6 network
		}
		attrs[i] = Attribute{[]byte(part.name), []byte(value)}
		if !hashedForm.MatchString(value) {
			attrs[i].Value = unescape(value)
		}
	}
	var request bucket.Request
	v := s.newView(attrs, &request)
	v.fromKey = true
	if rule.anchored {
		anchor = v.live.anchorOf(rule, &v)
	}
	return rule.tierFor(&v, &request), anchor
}

// tierOfEntries takes an Envoy domain, and then each entry's name and value.
func (s *Set) tierOfEntries(values []string) *tier {
	if len(values)%2 == 0 || !s.HasDomain(unescape(values[0])) {
		return nil
	}
	var entries []Attribute
	for i := 1; i < len(values); i += 2 {
		entries = append(entries, Attribute{unescape(values[i]), unescape(values[i+1])})
	}
	if n, _ := s.domains[string(unescape(values[0]))].find(entries); n != nil {
		return &n.rule.tier
	}
	return nil
}

func unescape(field string) []byte {
	plain, _ := url.PathUnescape(field) // a damaged one is absent
	return []byte(plain)
}
