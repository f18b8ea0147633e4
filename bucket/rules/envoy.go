package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// A Unit is the period of an Envoy limit, numbered as in Envoy's protocol.
type Unit int32

// unitNames and unitPeriods are indexed by Unit. As in envoyproxy/ratelimit, no period follows the calendar.
var (
	unitNames   = []string{1: "second", "minute", "hour", "day", "month", "year", "week"}
	unitPeriods = []bucket.Micros{1: bucket.Second, bucket.Minute, bucket.Hour, bucket.Day, bucket.Month, bucket.Year, bucket.Week}
)

// A Quota is an Envoy limit: Count in each fixed window of one Unit.
type Quota struct {
	Count uint32
	Unit  Unit
}

// A Descriptor is one part of a call to Envoy's rate limit service.
type Descriptor struct {
	Entries []Attribute
	// Cost is as a claim's: zero peeks, and a negative cost refunds.
	Cost bucket.Tokens
	// Override, if set, takes the place of the configured limit.
	Override *Quota
}

// A DescriptorLimit is the limit that a descriptor met.
type DescriptorLimit struct {
	// Claim is the position of the descriptor's claim, or -1 if it has none.
	// Descriptors that name one bucket share a claim.
	Claim     int
	Unlimited bool
	Quota
	Name string
	// Shadow descriptors are reported as OK even if their claim lacks room.
	Shadow bool
	// Metadata is the node's metadata as a JSON object, or nil.
	Metadata json.RawMessage

	node *descriptorNode
}

// A domain is the tree of one envoyproxy/ratelimit file.
type domain struct {
	name string
	at   userfile.Place
	root descriptorNode
	// overrideRule labels the overrides of descriptors that have no configured limit.
	overrideRule string
}

type descriptorNode struct {
	key, value string
	// pattern is set if value has a star.
	pattern *pattern
	// pooled gives every value that fits the pattern the same bucket.
	pooled   bool
	children map[string]*siblings
	// inOrder lists the children as written.
	inOrder []*descriptorNode

	// rule is nil if the node has no limit.
	rule        *Rule
	limit       DescriptorLimit
	alternative bool
	replaces    []string
}

// siblings are a node's children that have the same key.
type siblings struct {
	// byValue holds the one with no value under "".
	byValue   map[string]*descriptorNode
	wildcards []*descriptorNode
}

// child picks by exact value, then the first wildcard, then the bare key.
func (n *descriptorNode) child(entry Attribute) *descriptorNode {
	group := n.children[string(entry.Name)]
	if group == nil {
		return nil
	}
	if exact := group.byValue[string(entry.Value)]; exact != nil && len(entry.Value) > 0 {
		return exact
	}
	var noCaptures view
	for _, wildcard := range group.wildcards {
		if wildcard.pattern.matches(entry.Value, &noCaptures) {
			return wildcard
		}
	}
	return group.byValue[""]
}

// find returns the node that the last entry reaches if it has a limit, and whether any on the way is pooled.
func (d *domain) find(entries []Attribute) (n *descriptorNode, pooled bool) {
	n = &d.root
	for _, entry := range entries {
		n = n.child(entry)
		if n == nil {
			return nil, false
		}
		pooled = pooled || n.pooled
	}
	if n.rule == nil {
		return nil, false
	}
	return n, pooled
}

// HasDomain reports whether an envoyproxy/ratelimit file defines the domain.
func (s *Set) HasDomain(name []byte) bool { return s.domains[string(name)] != nil }

// MatchDescriptors matches a call against the envoyproxy/ratelimit files. It
// returns one limit for each descriptor, reusing the memory of limits.
//
// It adds claims to into and does not reset it: call Match first, and the native
// rules are charged with these or not at all. The only error is an override with
// no valid unit, which leaves into as it was.
func (s *Set) MatchDescriptors(domainName []byte, descriptors []Descriptor, into *bucket.Request, limits []DescriptorLimit) ([]DescriptorLimit, error) {
	d := s.domains[string(domainName)]
	limits = limits[:0]
	for i, descriptor := range descriptors {
		limit := DescriptorLimit{Claim: -1}
		switch override := descriptor.Override; {
		case d == nil || len(descriptor.Entries) == 0:
		case override == nil:
			if n, _ := d.find(descriptor.Entries); n != nil {
				limit = n.limit
			}
		case override.Unit < 1 || int(override.Unit) >= len(unitPeriods):
			return limits[:0], fmt.Errorf("descriptor %d overrides its limit with the unit %d: want one from second to year", i+1, override.Unit)
		default:
			limit.Quota = *override
		}
		limits = append(limits, limit)
	}
	dropReplaced(limits)

	// One alternative that cannot be over its limit is enough for them all.
	satisfied := slices.ContainsFunc(limits, func(l DescriptorLimit) bool {
		return l.node != nil && l.node.alternative && (l.Unlimited || l.Shadow)
	})
	first := len(into.Claims)
	for i := range limits {
		limit := &limits[i]
		if limit.Unit == 0 {
			continue
		}
		role := bucket.Required
		if alternative := limit.node != nil && limit.node.alternative; limit.Shadow || alternative && satisfied {
			role = bucket.Shadow
		} else if alternative {
			role = bucket.Alternative
		}
		s.claimDescriptor(d, &descriptors[i], limit.node, role, into)
		limit.Claim = mergeLastClaim(into, first)
	}
	return limits, nil
}

// dropReplaced clears each limit that another names in `replaces`, even if that one is dropped too.
func dropReplaced(limits []DescriptorLimit) {
	for _, replacer := range limits {
		if replacer.node == nil || len(replacer.node.replaces) == 0 {
			continue
		}
		for i, limit := range limits {
			if slices.Contains(replacer.node.replaces, limit.Name) {
				limits[i] = DescriptorLimit{Claim: -1, node: limit.node}
			}
		}
	}
}

// claimDescriptor adds a claim on the bucket that the domain and entries name. n is nil for an override.
func (s *Set) claimDescriptor(d *domain, descriptor *Descriptor, n *descriptorNode, role bucket.Role, into *bucket.Request) {
	var limit tier
	if n != nil {
		limit = n.rule.tier
	} else if configured, pooled := d.find(descriptor.Entries); configured != nil && !pooled {
		// Under the configured rule's name, the override counts in the same bucket.
		limit = s.overrideTiers.get(configured.rule.Name, *descriptor.Override)
	} else {
		limit = s.overrideTiers.get(d.overrideRule, *descriptor.Override)
	}

	start := len(into.Keys)
	into.Keys = append(into.Keys, limit.keyPrefix...)
	key := into.Keys
	values := len(key)
	key = bucket.AppendValue(key, []byte(d.name))
	level := &d.root
	for _, entry := range descriptor.Entries {
		key = bucket.AppendValue(key, entry.Name)
		if n != nil {
			level = level.child(entry)
		}
		value := entry.Value
		if level.pooled {
			value = []byte(level.value)
		}
		key = appendValue(key, value, s.sensitive[string(entry.Name)])
	}
	into.Keys = shortenKey(key, start, values)
	addClaim(into, start, limit.policy, saturate(descriptor.Cost), role)
}

// shortenKey hashes keys[values:] if the key that begins at start is too long.
func shortenKey(keys []byte, start, values int) []byte {
	end := len(keys)
	if end-start < bucket.MaxKey {
		return keys
	}
	keys = bucket.AppendValue(keys, keys[values:])
	return append(keys[:values], keys[end:]...)
}

// mergeLastClaim returns the position of the last claim, after folding it into
// one on the same bucket, if any lies at first or later. The stricter limit stays.
func mergeLastClaim(into *bucket.Request, first int) int {
	last := len(into.Claims) - 1
	added := into.Claims[last]
	for i := first; i < last; i++ {
		kept := &into.Claims[i]
		if string(kept.Key) != string(added.Key) {
			continue
		}
		kept.Cost = saturate(kept.Cost + added.Cost)
		if added.Role == bucket.Required && (kept.Role != bucket.Required || added.Policy.Count < kept.Policy.Count) {
			kept.Policy, kept.Role = added.Policy, added.Role
		}
		into.Claims = into.Claims[:last]
		return i
	}
	return last
}

func (q Quota) tier(rule string, outage bucket.Outage) tier {
	count, period := bucket.Tokens(q.Count), unitPeriods[q.Unit]
	limit := bucket.Limit{Algorithm: bucket.FixedWindow, Count: count, Burst: count, Period: period}
	policy := &bucket.Policy{Limit: limit, Rule: rule, Outage: outage}
	return tier{policy: policy, keyPrefix: policy.AppendKey(nil), text: fmt.Sprintf("%d/%s", q.Count, unitNames[q.Unit])}
}

// maxOverrideTiers bounds the overrides that are remembered. At the bound all are forgotten, to be made again on demand.
const maxOverrideTiers = 4096

// overrideTiers saves making a policy for every call that overrides a limit.
type overrideTiers struct {
	mu    sync.RWMutex
	known map[namedQuota]tier
}

type namedQuota struct {
	rule string
	Quota
}

func (o *overrideTiers) get(rule string, quota Quota) tier {
	o.mu.RLock()
	limit, known := o.known[namedQuota{rule, quota}]
	o.mu.RUnlock()
	if known {
		return limit
	}
	limit = quota.tier(rule, bucket.OutageLocal)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.known == nil || len(o.known) >= maxOverrideTiers {
		o.known = map[namedQuota]tier{}
	}
	o.known[namedQuota{rule, quota}] = limit
	return limit
}
