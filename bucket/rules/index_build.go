package rules

import (
	"net/netip"
	"slices"
	"strings"
)

// smallestIndexed is the number of items below which trying them all is quicker than an index.
const smallestIndexed = 5

// A term is a fact about one attribute that an index can look up.
type term struct {
	attribute
	form    termForm
	text    string
	network netip.Prefix
}

type termForm uint8

const (
	isPresent termForm = iota
	equals
	hasPrefix
	hasSuffix
	hasSegment
	inNetwork
)

func (s *Set) buildIndexes() {
	s.index = newIndex(len(s.rules), func(i int, c *census) cover { return c.ofRule(s.rules[i]) })
	for _, rule := range s.rules {
		if len(rule.overrides) > 0 {
			rule.overrideIndex = newIndex(len(rule.overrides), func(i int, c *census) cover {
				return c.ofSelector(rule.overrides[i].match, nil)
			})
		}
	}
}

// newIndex asks for each item's cover twice: to count how common every term is, then to pick the rarest.
func newIndex(size int, coverOf func(item int, c *census) cover) *index {
	x := &index{size: size}
	if size < smallestIndexed {
		return x
	}
	c := census{counts: map[term]int{}, counting: true, rules: map[*Rule]cover{}}
	for i := range size {
		coverOf(i, &c)
	}
	c.counting, c.rules = false, map[*Rule]cover{}
	x.attributes = map[string]*attributeIndex{}
	for i := range size {
		terms := coverOf(i, &c)
		if terms == nil {
			x.always = x.always.with(int32(i))
		}
		for _, t := range terms {
			x.add(int32(i), t)
		}
	}
	return x
}

// A cover lists terms of which a request must have one for something to hold. It is nil if there is no such list.
type cover []term

// A census counts the uses of terms, and picks covers by them.
type census struct {
	counts   map[term]int
	counting bool
	rules    map[*Rule]cover
}

func (c *census) of(t term) cover {
	if c.counting {
		c.counts[t]++
	}
	return cover{t}
}

// rarer returns the cover whose commonest term has fewer uses.
func (c *census) rarer(a, b cover) cover {
	if a == nil || b != nil && c.commonness(b) < c.commonness(a) {
		return b
	}
	return a
}

func (c *census) commonness(terms cover) (most int) {
	for _, t := range terms {
		uses := c.counts[t]
		if t.form == isPresent { // most requests have it, however few rules name it
			uses += maxRules
		}
		most = max(most, uses)
	}
	return most
}

func (c *census) ofRule(r *Rule) cover {
	best, known := c.rules[r]
	if known {
		return best
	}
	best = c.ofSelector(r.match, r)
	for _, part := range r.keyParts[r.ownParts:] {
		if !r.require && !r.capturesName(part.name) {
			best = c.rarer(best, c.of(term{attribute: part.attribute}))
		}
	}
	if r.Parent != nil {
		best = c.rarer(best, c.ofRule(r.Parent))
	}
	c.rules[r] = best
	return best
}

// ofSelector leaves out what the rule r captures, which is unknown until r is matched.
func (c *census) ofSelector(s selector, r *Rule) (either cover) {
	for _, all := range s {
		var best cover
		for i := range all {
			if !r.capturesName(all[i].name) {
				best = c.rarer(best, c.ofCondition(&all[i]))
			}
		}
		if best == nil {
			return nil
		}
		either = append(either, best...)
	}
	return either
}

func (c *census) ofCondition(cond *condition) (either cover) {
	for _, value := range cond.values {
		either = append(either, c.of(term{attribute: cond.attribute, form: equals, text: value})...)
	}
	for _, network := range cond.networks {
		either = append(either, c.of(term{attribute: cond.attribute, form: inNetwork, network: network})...)
	}
	for _, pattern := range cond.patterns {
		either = append(either, c.ofPattern(cond.attribute, pattern)...)
	}
	return either
}

func (c *census) ofPattern(a attribute, p *pattern) (best cover) {
	var literals []string
	for _, chunk := range p.chunks {
		literals = append(literals, string(chunk.literal))
		for _, segment := range chunk.segments {
			literals = append(literals, string(slices.Concat(segment.suffix, segment.after)))
		}
	}
	consider := func(form termForm, text string) {
		if text != "" {
			best = c.rarer(best, c.of(term{attribute: a, form: form, text: text}))
		}
	}
	consider(hasPrefix, literals[0])
	consider(hasSuffix, literals[len(literals)-1])
	for _, literal := range literals[1:] {
		parts := strings.Split(literal, "/")
		for i := 1; i < len(parts)-1; i++ {
			consider(hasSegment, parts[i])
		}
	}
	return c.rarer(best, c.of(term{attribute: a}))
}
