package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// Operators name a client by attributes, and not by the ordered entries of a descriptor. So each attribute
// stands for the entry with its key, and an entry whose value is fixed may be left out.

// An envoyLimit is a node that has a limit, at the end of its path through a domain.
type envoyLimit struct {
	domain *domain
	path   []*descriptorNode
}

func (l envoyLimit) node() *descriptorNode { return l.path[len(l.path)-1] }

// splits reports whether each value has a bucket of its own.
func (n *descriptorNode) splits() bool { return n.value == "" || n.pattern != nil && !n.pooled }

// varies reports whether clients are told apart by the entry. Envoy Gateway gives a route's name as both key and value,
// and that has a star if the route's host does, or if it has none.
func (n *descriptorNode) varies() bool { return n.splits() && n.value != n.key }

// A fit is how some attributes stand to an Envoy limit.
type fit struct {
	envoyLimit
	// values has each entry's as a key spells it, or "" where the attributes lack one that varies.
	values []string
	// given counts the entries that attributes stand for.
	given int
	// lacking is the first key that has no value, and astray says why a value leads to another descriptor.
	lacking, astray string
}

func (s *Set) fit(l envoyLimit, attributes map[string]string) fit {
	f, parent := fit{envoyLimit: l}, &l.domain.root
	taken := map[string]bool{}
	for _, n := range l.path {
		value := attributes[n.key]
		if n.key == "remote_address" {
			value = cmp.Or(value, attributes["ip"])
		}
		switch {
		case value == "" && n.varies():
			f.lacking = cmp.Or(f.lacking, n.key)
		case value == "" || taken[n.key] && !n.varies():
		case parent.leadsTo(n, value):
			f.given++
			taken[n.key] = true
		case f.astray == "":
			f.astray = fmt.Sprintf("%s is %s, which does not lead to this descriptor", n.key, s.show(n.key, []byte(value)))
		}
		if !n.splits() || value == "" && !n.varies() {
			value = keyText([]byte(n.value), s.sensitive[n.key])
		} else if value != "" && !hashedForm.MatchString(value) {
			value = keyText([]byte(value), s.sensitive[n.key])
		}
		f.values, parent = append(f.values, value), n
	}
	return f
}

// leadsTo reports whether a value picks the child. A hashed one may fit any wildcard, but is not taken for a member of a pool.
func (n *descriptorNode) leadsTo(child *descriptorNode, value string) bool {
	if !hashedForm.MatchString(value) {
		return n.child(Attribute{[]byte(child.key), []byte(value)}) == child
	}
	digest := Client{child.key, value}.Digest()
	hasIt := func(sibling *descriptorNode) bool {
		return sibling.key == child.key && digestOf([]byte(sibling.value)) == digest
	}
	return hasIt(child) || child.splits() && !slices.ContainsFunc(n.inOrder, hasIt)
}

// appendEntries adds what follows a key's shape.
func (f fit) appendEntries(key []byte) []byte {
	key = bucket.AppendValue(key, []byte(f.domain.name))
	for i, n := range f.path {
		key = append(append(bucket.AppendValue(key, []byte(n.key)), ':'), f.values[i]...)
	}
	return key
}

// place is for a fit that lacks nothing.
func (f fit) place() Place {
	n := f.node()
	place := Place{Rule: n.rule.Name, Limit: n.rule.Limit, Source: "Envoy's domain " + userfile.Quote(f.domain.name)}
	if limit := n.rule.tier; limit.policy != nil {
		key := f.appendEntries(slices.Clone(limit.keyPrefix))
		place.Key, place.Policy, place.Shadow = string(shortenKey(key, 0, len(limit.keyPrefix))), &Terms{*limit.policy}, n.limit.Shadow
	}
	return place
}

// findEnvoy is Find among the Envoy limits. Its error says why the named one has no bucket.
func (s *Set) findEnvoy(name string, attributes map[string]string) (places []Place, err error) {
	for _, l := range s.envoy {
		if name != "" && name != l.node().rule.Name {
			continue
		}
		switch f := s.fit(l, attributes); {
		case f.astray == "" && f.lacking == "" && (f.given > 0 || name != ""):
			places = append(places, f.place())
		case name == "":
		case f.astray != "":
			err = fmt.Errorf("rule %s has no such bucket: %s", userfile.Quote(name), f.astray)
		default:
			err = l.node().rule.lacks(f.lacking)
		}
	}
	return places, err
}

// maxExplainedMisses keeps hundreds of routes from burying the limits that apply.
const maxExplainedMisses = 10

// ExplainEnvoy tells, in order, the Envoy limits that a descriptor with these entries would meet, and the first few others.
// Which descriptors a request really has is for Envoy's own configuration to say.
func (s *Set) ExplainEnvoy(attrs []Attribute, cost bucket.Tokens) (all []Explanation) {
	attributes := map[string]string{}
	for _, a := range attrs {
		attributes[string(a.Name)] = string(a.Value)
	}
	misses := 0
	for _, l := range s.envoy {
		e := Explanation{Rule: l.node().rule.Name}
		switch f := s.fit(l, attributes); {
		case f.astray != "":
			e.Why = f.astray
		case f.lacking != "":
			e.Why = fmt.Sprintf("the request has no %s to pick a bucket by", f.lacking)
		case f.given == 0:
			e.Why = "the request has no entry of the descriptor " + s.describeEntries(f)
		default:
			place := f.place()
			e.Applies, e.Why = true, "to a call from Envoy with the descriptor "+s.describeEntries(f)
			e.Limit, e.Source, e.Key, e.Policy, e.Shadow = place.Limit, place.Source, place.Key, place.Policy, place.Shadow
		}
		if e.Policy != nil {
			e.Cost = cost
		}
		if !e.Applies {
			misses++
		}
		if e.Applies || misses <= maxExplainedMisses {
			all = append(all, e)
		}
	}
	return all
}

func (s *Set) describeEntries(f fit) string {
	var entries []string
	for i, n := range f.path {
		value := Client{n.key, f.values[i]}.Shown()
		if f.values[i] == keyText([]byte(n.value), false) && !s.sensitive[n.key] && isPrintable(n.value) {
			value = n.value // whole, so that it can be copied
		}
		entries = append(entries, n.key+"="+value)
	}
	return strings.Join(entries, ", ")
}

// envoyPatterns is KeyPatterns for the Envoy limits.
func (s *Set) envoyPatterns(name string, attributes map[string]string, whole bool) (patterns []string) {
	for _, l := range s.envoy {
		rule := l.node().rule
		if rule.Policy == nil || name != "" && name != rule.Name {
			continue
		}
		if f := s.fit(l, attributes); f.given > 0 && f.astray == "" && (whole || f.lacking != "") {
			patterns = append(patterns, string(f.appendEntries(append(bucket.AppendRule(nil, rule.Name), ':'))))
		}
	}
	return patterns
}

// envoyChildAt is ChildAt for the Envoy limit with this name.
func (s *Set) envoyChildAt(name, key string, attributes map[string]string) (Child, bool) {
	parts := strings.Split(key, ":")
	for _, l := range s.envoy {
		if l.node().rule.Name != name || len(parts) != keyHead+1+2*len(l.path) {
			continue
		}
		child := Child{Attributes: map[string]string{}}
		for i, value := range s.fit(l, attributes).values {
			if n := l.path[i]; value == "" {
				child.Attributes[n.key] = Client{n.key, parts[keyHead+2+2*i]}.Shown()
			}
		}
		all := maps.Clone(child.Attributes)
		maps.Insert(all, maps.All(attributes))
		child.Place = s.fit(l, all).place()
		if child.Key != key {
			child.Place = Place{Rule: name, Key: key, Limit: UnknownLimit, Source: "it has changed, or the call overrides it"}
		}
		return child, true
	}
	return Child{}, false
}
