package usage

import (
	"net/url"
	"strings"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
)

// An attribute is a name and a value as a key spells them.
type attribute struct{ name, value string }

// splitKey reads a tally's key from its time zone on.
func splitKey(key string) (zone string, attributes []attribute, overflow bool) {
	key, overflow = strings.CutSuffix(key, overflowSuffix)
	parts := strings.Split(key, ":")
	for i := 1; i+1 < len(parts); i += 2 {
		attributes = append(attributes, attribute{parts[i], parts[i+1]})
	}
	return Unescape(parts[0]), attributes, overflow
}

// DescribeTally returns the rule and the attributes in a tally's key. Sensitive values are hashed already.
func DescribeTally(key []byte) (rule string, attributes []rules.Attribute) {
	rule, rest, _ := strings.Cut(string(key), ":")
	_, parts, _ := splitKey(rest)
	for _, a := range parts {
		attributes = append(attributes, rules.Attribute{Name: []byte(Unescape(a.name)), Value: []byte(Unescape(a.value))})
	}
	return Unescape(rule), attributes
}

func escape(text string) string { return string(bucket.AppendRule(nil, text)) }

// Unescape returns a key's part as it was given, unless that is no printable text: two such values must not look alike.
func Unescape(part string) string {
	text, err := url.PathUnescape(part)
	if err != nil || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r >= 0x7f && r < 0xa0 || r == '\uFFFD' }) {
		return part
	}
	return text
}
