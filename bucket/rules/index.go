package rules

import (
	"bytes"
	"net/netip"
	"slices"
)

// An index finds the few items, rules or overrides, that may apply to a request.
// Each item is filed under terms of which any request that it applies to has one.
type index struct {
	size int
	// always lists the items that have no term.
	always     postings
	attributes map[string]*attributeIndex
}

// postings lists items by position, in order.
type postings []int32

func (p postings) with(item int32) postings {
	if len(p) > 0 && p[len(p)-1] == item {
		return p
	}
	return append(p, item)
}

type attributeIndex struct {
	attribute
	present            postings
	values, segments   map[string]postings
	prefixes, suffixes trie
	networks           map[netip.Prefix]postings
	// networkBits lists the lengths of the IPv4 networks, and of the IPv6 ones.
	networkBits map[bool][]int
}

func (x *index) add(item int32, t term) {
	a := x.attributes[t.name]
	if a == nil {
		a = &attributeIndex{
			attribute: t.attribute, values: map[string]postings{}, segments: map[string]postings{},
			networks: map[netip.Prefix]postings{}, networkBits: map[bool][]int{},
		}
		x.attributes[t.name] = a
	}
	switch t.form {
	case isPresent:
		a.present = a.present.with(item)
	case equals:
		a.values[t.text] = a.values[t.text].with(item)
	case hasSegment:
		a.segments[t.text] = a.segments[t.text].with(item)
	case hasPrefix:
		a.prefixes.add([]byte(t.text), item)
	case hasSuffix:
		reversed := []byte(t.text)
		slices.Reverse(reversed)
		a.suffixes.add(reversed, item)
	case inNetwork:
		a.networks[t.network] = a.networks[t.network].with(item)
		if is4 := t.network.Addr().Is4(); !slices.Contains(a.networkBits[is4], t.network.Bits()) {
			a.networkBits[is4] = append(a.networkBits[is4], t.network.Bits())
		}
	}
}

func (x *index) find(v *view, found *candidates) {
	found.size = x.size
	if x.attributes == nil {
		found.everything = true
		return
	}
	found.add(x.always)
	for i := range v.attrs {
		if a := x.attributes[string(v.attrs[i].Name)]; a != nil {
			a.find(v, found)
		}
	}
	for _, c := range v.captures[:v.captured] {
		if a := x.attributes[c.segment.name]; a != nil {
			a.find(v, found)
		}
	}
}

func (a *attributeIndex) find(v *view, found *candidates) {
	value := v.value(a.attribute)
	if len(value) == 0 {
		return
	}
	found.add(a.present)
	found.add(a.values[string(value)])
	a.suffixes.findSuffixes(value, found)
	if a.kind == pathKind && len(v.slashedPath) > 0 {
		value = v.slashedPath
	}
	a.prefixes.findPrefixes(value, found)
	for rest := value; len(a.segments) > 0 && len(rest) > 0; {
		var segment []byte
		segment, rest, _ = bytes.Cut(rest, []byte("/"))
		found.add(a.segments[string(segment)])
	}
	if len(a.networks) > 0 {
		address := v.address(a.attribute)
		for _, bits := range a.networkBits[address.Is4()] {
			found.add(a.networks[netip.PrefixFrom(address, bits).Masked()])
		}
	}
}

// A trie is a radix tree of postings.
type trie struct {
	// label is the text between the parent and this node, and initials the first byte of each child's.
	label, initials []byte
	children        []*trie
	items           postings
}

func (t *trie) add(text []byte, item int32) {
	for len(text) > 0 {
		child := t.child(text[0])
		if child == nil {
			child = &trie{label: text}
			t.initials, t.children = append(t.initials, text[0]), append(t.children, child)
		}
		shared := 0
		for shared < min(len(text), len(child.label)) && text[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			tail := *child
			tail.label = child.label[shared:]
			*child = trie{label: child.label[:shared], initials: []byte{tail.label[0]}, children: []*trie{&tail}}
		}
		t, text = child, text[shared:]
	}
	t.items = t.items.with(item)
}

func (t *trie) child(initial byte) *trie {
	for i, c := range t.initials {
		if c == initial {
			return t.children[i]
		}
	}
	return nil
}

// findPrefixes adds the items of every prefix of text. It compares only the
// initials of labels, since a candidate too many does no harm.
func (t *trie) findPrefixes(text []byte, found *candidates) {
	for at := 0; at < len(text); at += len(t.label) {
		t = t.child(text[at])
		if t == nil {
			return
		}
		found.add(t.items)
	}
}

// findSuffixes is findPrefixes from the other end.
func (t *trie) findSuffixes(text []byte, found *candidates) {
	for at := len(text) - 1; at >= 0; at -= len(t.label) {
		t = t.child(text[at])
		if t == nil {
			return
		}
		found.add(t.items)
	}
}

// candidates merges postings, in order and without repeats.
type candidates struct {
	// If a request has more lists than fit here, every item is a candidate.
	lists      [16]postings
	count      int
	everything bool
	// size is the number of items, and from the first that has yet to be returned.
	size, from int
}

func (c *candidates) add(list postings) {
	if len(list) == 0 {
		return
	}
	for _, known := range c.lists[:c.count] {
		if &known[0] == &list[0] {
			return
		}
	}
	if c.count == len(c.lists) {
		c.everything = true
		return
	}
	c.lists[c.count] = list
	c.count++
}

// next returns the next candidate, or -1.
func (c *candidates) next() int {
	least := c.from
	if !c.everything {
		least = c.size
		for i := range c.count {
			if len(c.lists[i]) > 0 && int(c.lists[i][0]) < c.from {
				c.lists[i] = c.lists[i][1:]
			}
			if len(c.lists[i]) > 0 {
				least = min(least, int(c.lists[i][0]))
			}
		}
	}
	if least >= c.size {
		return -1
	}
	c.from = least + 1
	return least
}
