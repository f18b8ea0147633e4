package rules

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// keyHead counts the parts of a key before its values: the rule and the shape.
const keyHead = 2

// MeterZone returns the time zone of a rule's usage, or nil unless the set meters such a rule.
func (s *Set) MeterZone(name string) *time.Location {
	if rule := s.byName[name]; rule != nil && rule.meter != nil {
		return rule.meter.zone
	}
	return nil
}

// Find is Locate for values as operators have them: whole, or as a prefix and a hash. It also finds Envoy's limits.
func (s *Set) Find(name string, values map[string]string) ([]Place, error) {
	places, err := s.Locate(name, AttributesOf(values))
	if slices.ContainsFunc(slices.Collect(maps.Values(values)), hashedForm.MatchString) {
		for i := range places {
			places[i] = s.placeOf(s.byName[places[i].Rule], values)
		}
	}
	ofEnvoy, refusal := s.findEnvoy(name, values)
	if len(ofEnvoy) > 0 {
		return append(places, ofEnvoy...), nil
	}
	return places, cmp.Or(refusal, err)
}

// placeOf puts a made-up value in the place of each hashed one, and gives it the profile and the overrides of the real one.
func (s *Set) placeOf(rule *Rule, values map[string]string) Place {
	plain, hashed := maps.Clone(values), map[string]Client{}
	for name, value := range values {
		if !hashedForm.MatchString(value) {
			continue
		}
		client := Client{name, value}
		plain[name] = rule.guess(client)
		if plain[name] == "" {
			// No normalisation changes digits.
			plain[name], hashed[name] = fmt.Sprintf("%x", value[strings.IndexByte(value, '#')+1:]), client
		}
	}
	var request bucket.Request
	v := s.newView(AttributesOf(plain), &request)
	rule.captureFromPath(&v)
	disguised := *s
	disguised.live = s.live.alsoFor(v, hashed)
	v.live = disguised.live
	place := disguised.place(rule, &v, &request)
	parts := strings.Split(place.Key, ":")
	for name, client := range hashed {
		place.Source = strings.ReplaceAll(place.Source, s.show(name, v.value(attribute{name, kindOf(name)})), userfile.Quote(client.Value))
		if at := slices.IndexFunc(rule.keyParts, func(part keyPart) bool { return part.name == name }); at >= 0 && place.Key != "" {
			parts[keyHead+at] = client.Value
		}
	}
	place.Key = strings.Join(parts, ":")
	return place
}

// guess returns the value behind a hash if it stands before it or in the rule's overrides, and otherwise "".
func (r *Rule) guess(hashed Client) string {
	prefix, _, _ := strings.Cut(hashed.Value, "#")
	prefix, _ = url.PathUnescape(prefix)
	candidates, digest := []string{prefix}, hashed.Digest()
	for i := range r.overrides {
		for _, c := range slices.Concat(r.overrides[i].match...) {
			if c.name == hashed.Attribute {
				candidates = append(candidates, c.values...)
			}
		}
	}
	for _, candidate := range candidates {
		if digestOf([]byte(candidate)) == digest {
			return candidate
		}
	}
	return ""
}

// alsoFor returns a copy in which the view's values have what was given to the hashed ones.
func (l *live) alsoFor(v view, hashed map[string]Client) *live {
	next := *l
	next.aliases = map[Digest]Digest{}
	for name, client := range hashed {
		madeUp, _ := v.digest(attribute{name, kindOf(name)})
		next.aliases[madeUp] = client.Digest()
	}
	return &next
}
