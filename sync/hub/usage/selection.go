package usage

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
)

// A selection has, for some attributes, every way in which a key may spell the value that is wanted.
type selection map[string][]string

// add takes a value as clients send it, or as a statement shows it. aliases are what rules may have made of it.
func (s selection) add(name, value string, aliases ...string) {
	all := slices.Concat(spellingsOfShown(value), networksOf(name, value))
	// Each may be as it is or as requests are normalised, and plain or hashed.
	for _, sent := range append([]string{value, spelledOut(value)}, aliases...) {
		all = append(all, string(bucket.AppendValue(nil, []byte(sent))[1:]), string(bucket.AppendSecret(nil, []byte(sent))[1:]))
		for _, sensitive := range []bool{false, true} {
			if client, err := rules.NewClient(name, sent, sensitive); err == nil {
				all = append(all, client.Value)
			}
		}
	}
	slices.Sort(all)
	s[name] = slices.Compact(all)
}

// spellingsOfShown undoes what a statement does to a hash, or to a value that it cannot print.
func spellingsOfShown(shown string) []string {
	all := []string{shown}
	if i := strings.LastIndexByte(shown, '#'); i >= 0 {
		all = append(all, escape(shown[:i])+shown[i:])
	}
	return slices.DeleteFunc(all, func(spelling string) bool { return Unescape(spelling) != shown })
}

// networksOf spells every network that holds an IPv6 client, as a rule may count by any.
func networksOf(name, value string) (networks []string) {
	address, _ := netip.ParseAddr(value) // anything else is in no network
	if name != "ip" || !address.Unmap().Is6() {
		return nil
	}
	for bits := range address.BitLen() + 1 {
		networks = append(networks, escape(netip.PrefixFrom(address, bits).Masked().String()))
	}
	return networks
}

// spelledOut returns the value that [rules.Client.Listed] gave a hash, such as "a =1", if all of it stands before that hash.
// Keys hold such a value plain. Any other is returned as it is.
func spelledOut(value string) string {
	prefix, _, _ := strings.Cut(value, "#")
	if whole := (rules.Client{Value: prefix}); whole.WithHash().Value == value {
		return whole.Shown()
	}
	return value
}

// selects reports whether a tally's key, from its zone on, has all the values.
func (s selection) selects(key string) bool {
	for name, spellings := range s {
		_, attributes, _ := splitKey(key)
		if !slices.ContainsFunc(attributes, func(a attribute) bool { return Unescape(a.name) == name && slices.Contains(spellings, a.value) }) {
			return false
		}
	}
	return true
}

// wants reports whether a reader needs a cell. It always needs overflow.
func (s selection) wants(field string) bool {
	key, _, _ := strings.Cut(field, " ")
	return strings.HasSuffix(key, overflowSuffix) || s.selects(key)
}
