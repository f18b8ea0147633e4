package rules

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
)

// The comparisons here serve warnings. Where they cannot tell, covers is false and meets is true.

// covers reports whether s holds for every request that other holds for. A nil selector holds for all.
func (s selector) covers(other selector) bool {
	return s == nil || !slices.ContainsFunc(other.clauses(), func(narrow clause) bool {
		return !slices.ContainsFunc(s, func(wide clause) bool { return wide.covers(narrow) })
	})
}

func (s selector) clauses() []clause {
	if s == nil {
		return []clause{nil}
	}
	return s
}

func (all clause) covers(other clause) bool {
	return !slices.ContainsFunc(all, func(wide condition) bool {
		return !slices.ContainsFunc(other, func(narrow condition) bool { return wide.name == narrow.name && wide.covers(&narrow) })
	})
}

func (c *condition) covers(other *condition) bool {
	for _, network := range other.networks {
		inside := func(wide netip.Prefix) bool { return wide.Bits() <= network.Bits() && wide.Contains(network.Addr()) }
		if !slices.Contains(c.written, "*") && !slices.ContainsFunc(c.networks, inside) {
			return false
		}
	}
	for _, pattern := range other.patterns {
		// No literal holds this byte, so only a wildcard can take it.
		for _, star := range []string{"", "\x00", "\x00/\x00"} {
			if text := pattern.sample(star); text != "" && !c.admits(text) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(other.values, func(value string) bool { return !c.admits(value) })
}

// sample returns a text that fits the pattern, with star for each *.
func (p *pattern) sample(star string) string {
	var chunks []string
	for _, c := range p.chunks {
		text := string(c.literal)
		for _, s := range c.segments {
			text += "\x00" + string(s.suffix) + string(s.after)
		}
		chunks = append(chunks, text)
	}
	return strings.Join(chunks, star)
}

func (c *condition) admits(value string) bool {
	var v view
	v.carry(c.attribute, value)
	return c.holds(&v)
}

// carry gives an imagined request a value that is already in its normal form.
func (v *view) carry(a attribute, value string) {
	text := []byte(value)
	v.attrs = append(v.attrs, Attribute{[]byte(a.name), text})
	v.normal[a.kind] = text
	switch {
	case a.kind == ipKind:
		v.ip = parseAddress(text)
	case a.kind == pathKind && len(text) > 1 && text[len(text)-1] == '/':
		v.normal[pathKind], v.slashedPath = text[:len(text)-1], text
	}
}

// example returns a request that the clause is likely to hold for.
func (all clause) example() (v view) {
	for _, c := range all {
		switch {
		case len(c.values) > 0:
			v.carry(c.attribute, c.values[0])
		case len(c.patterns) > 0:
			v.carry(c.attribute, c.patterns[0].sample("\x00"))
		default:
			v.carry(c.attribute, c.networks[0].Addr().String())
		}
	}
	return v
}

// meets reports whether some request may fit both selectors.
func (s selector) meets(other selector) bool {
	return slices.ContainsFunc(s.clauses(), func(a clause) bool { return slices.ContainsFunc(other.clauses(), a.meets) })
}

func (all clause) meets(other clause) bool {
	return !slices.ContainsFunc(all, func(a condition) bool {
		return slices.ContainsFunc(other, func(b condition) bool { return a.name == b.name && !a.reaches(&b) && !b.reaches(&a) })
	})
}

// reaches reports whether one of the condition's values, patterns or networks may fit the other.
func (c *condition) reaches(other *condition) bool {
	fits := func(value string) bool { return other.admits(value) || c.kind == pathKind && other.admits(value+"/") }
	overlaps := func(network netip.Prefix) bool {
		return len(other.patterns) > 0 || slices.ContainsFunc(other.networks, network.Overlaps)
	}
	startsAlike := func(a *pattern) bool {
		return slices.ContainsFunc(other.patterns, func(b *pattern) bool { return bytes.HasPrefix(a.chunks[0].literal, b.chunks[0].literal) })
	}
	return slices.ContainsFunc(c.values, fits) || slices.ContainsFunc(c.networks, overlaps) || slices.ContainsFunc(c.patterns, startsAlike)
}

// names reports whether any clause has a condition on the attribute.
func (s selector) names(attribute string) bool {
	return slices.ContainsFunc(s, func(all clause) bool { return all.on(attribute) >= 0 })
}

// on returns the position of the condition on an attribute, or -1.
func (all clause) on(attribute string) int {
	return slices.IndexFunc(all, func(c condition) bool { return c.name == attribute })
}
