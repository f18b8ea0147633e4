package rules

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket"
)

// maxDescribed is the longest value that a description holds whole.
const maxDescribed = 512

// A Describer tells, after the event, how a set saw a request. It is not safe for concurrent use.
type Describer struct {
	set Set
	// captures is set if any rule takes attributes from the path, and secretive lists those that take sensitive ones.
	captures  bool
	secretive []*Rule

	scratch   bucket.Request
	described []Attribute
	text      []byte
}

// NewDescriber returns a describer. set may be nil, for requests that were decided without rules.
func NewDescriber(set *Set) *Describer {
	d := &Describer{set: Set{live: &live{}}}
	if set != nil {
		d.set = *set
	}
	for kind := range kinds {
		d.set.reads[kind] = true
	}
	if d.set.sensitive["remote_address"] { // Envoy's name for what reaches the rules as ip
		d.set.sensitive = maps.Clone(d.set.sensitive)
		d.set.sensitive["ip"] = true
	}
	secrets := slices.Collect(maps.Keys(d.set.sensitive))
	for _, rule := range d.set.rules {
		if rule.match.captures() > 0 {
			d.captures = true
			if slices.ContainsFunc(secrets, rule.capturesName) {
				d.secretive = append(d.secretive, rule)
			}
		}
	}
	return d
}

// Describe returns a request's attributes as they may leave the process, and its plan as the named rule
// finds it. The attributes are normalised, and include what rules capture from the path. A value that is
// sensitive or very long is a prefix and a hash, in the path too. They are valid until the next call.
func (d *Describer) Describe(attrs []Attribute, rule string) (described []Attribute, plan string) {
	v := d.set.newView(attrs, &d.scratch)
	d.described, d.text = d.described[:0], d.text[:0]
	for _, a := range attrs {
		switch kind := kindOf(a.Name); {
		case len(a.Value) == 0:
		case kind == plainKind && d.set.Lowercase(string(a.Name)):
			start := len(d.text)
			d.text = appendLower(d.text, a.Value)
			d.add(a.Name, d.text[start:])
		case kind == plainKind:
			d.add(a.Name, a.Value)
		case kind == pathKind && !d.set.sensitive["path"]:
			d.add(a.Name, d.maskedPath(&v))
		default:
			d.add(a.Name, v.normal[kind])
		}
	}
	if d.captures && len(v.normal[pathKind]) > 0 {
		d.addCaptures(&v)
	}
	if len(d.set.live.assigned) > 0 {
		v.captured = 0
		named := d.set.byName[rule]
		if named == nil {
			named = &noRule
		}
		named.captureFromPath(&v)
		if named.fair != nil && len(named.plans) == 0 {
			plan = named.fair.planOf(named, &v)
		} else {
			plan, _ = d.set.live.planOf(named, &v)
		}
	}
	return d.described, plan
}

// noRule has no `by`, so any attribute may give the plan.
var noRule Rule

func (d *Describer) add(name, value []byte) {
	if sensitive := d.set.sensitive[string(name)]; sensitive || len(value) > maxDescribed {
		start := len(d.text)
		d.text = appendValue(d.text, value, sensitive)
		value = d.text[start+1:]
	}
	if !slices.ContainsFunc(d.described, func(a Attribute) bool { return bytes.Equal(a.Name, name) && bytes.Equal(a.Value, value) }) {
		d.described = append(d.described, Attribute{name[:min(len(name), maxDescribed)], value})
	}
}

func (d *Describer) addCaptures(v *view) {
	var found candidates
	v.captured = 0
	d.set.index.find(v, &found)
	for i := found.next(); i >= 0; i = found.next() {
		v.captured = 0
		d.set.rules[i].judge(v)
		for _, c := range v.captures[:v.captured] {
			d.text = append(d.text, c.segment.name...)
			d.add(d.text[len(d.text)-len(c.segment.name):], v.captureValue(c))
		}
	}
}

// maskedPath hides each part of the path that has the place of a sensitive capture, even in a rule that does not apply.
func (d *Describer) maskedPath(v *view) []byte {
	var secrets []capture
	for _, rule := range d.secretive {
		for pattern := range rule.match.patterns() {
			v.captured = 0
			if pattern.matches(v.normal[pathKind], v) || len(v.slashedPath) > 0 && pattern.matches(v.slashedPath, v) {
				for _, c := range v.captures[:v.captured] {
					if d.set.sensitive[c.segment.name] {
						secrets = append(secrets, c)
					}
				}
			}
		}
	}
	path := v.normal[pathKind]
	if len(secrets) == 0 {
		return path
	}
	// Captures start right after a slash, so those that overlap start together. The longest goes first.
	slices.SortFunc(secrets, func(a, b capture) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	start, copied := len(d.text), int32(0)
	for _, c := range secrets {
		if c.start >= copied {
			d.text = append(append(d.text, path[copied:c.start]...), bucket.AppendSecret(nil, v.captureValue(c))[1:]...)
			copied = c.end
		}
	}
	d.text = append(d.text, path[copied:]...)
	return d.text[start:]
}

// Spellings returns each form in which a description may hold a value, which may itself be copied from one.
func Spellings(name, value string) []string {
	var scratch bucket.Request
	v := NewDescriber(nil).set.newView([]Attribute{{[]byte(name), []byte(value)}}, &scratch)
	normal := v.value(attribute{name, kindOf(name)})
	spellings := []string{value, string(normal), keyText(normal, true)}
	if len(normal) > maxDescribed {
		spellings = append(spellings, keyText(normal, false))
	}
	return spellings
}
