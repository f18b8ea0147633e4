package userfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Resolve follows an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether n is a value that was left blank, or written as null.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// Describe names a value in a message.
func Describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a map"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case IsNull(n) || n.Value == "":
		return "empty"
	}
	return Quote(n.Value)
}

// OneOrMany returns a list's items, or anything else as the only item.
func OneOrMany(n *yaml.Node) []*yaml.Node {
	if n == nil {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	items := make([]*yaml.Node, len(n.Content))
	for i, item := range n.Content {
		items[i] = Resolve(item)
	}
	return items
}

// A Pair is an entry of a map, with aliases followed.
type Pair struct{ Key, Value *yaml.Node }

// Pairs returns a map's entries, and then those that its merge keys add. A nil node has none.
// Each map is visited once, so aliases can neither loop nor multiply.
func Pairs(n *yaml.Node, what string, fail Fail) (entries []Pair) {
	if n == nil {
		return nil
	}
	taken, visited := map[string]bool{}, map[*yaml.Node]bool{}
	for stack := []*yaml.Node{n}; len(stack) > 0; what = "what << merges" {
		source := Resolve(stack[len(stack)-1])
		stack = stack[:len(stack)-1]
		if visited[source] {
			continue
		}
		visited[source] = true
		own, merged := ownPairs(source, what, fail)
		for _, entry := range own {
			if !taken[entry.Key.Value] {
				entries, taken[entry.Key.Value] = append(entries, entry), true
			}
		}
		slices.Reverse(merged)
		stack = append(stack, merged...)
	}
	return entries
}

// ownPairs returns the entries written in a map, and what it merges.
func ownPairs(n *yaml.Node, what string, fail Fail) (own []Pair, merged []*yaml.Node) {
	if n.Kind != yaml.MappingNode {
		fail(n.Line, fmt.Sprintf("%s is %s, want a map", what, Describe(n)))
		return nil, nil
	}
	lines := make(map[string]int, len(n.Content)/2)
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := Resolve(n.Content[i]), Resolve(n.Content[i+1])
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			fail(key.Line, fmt.Sprintf("a key in %s is %s, want a name", what, Describe(key)))
		case repeated:
			fail(key.Line, fmt.Sprintf("%s is given twice, first on line %d", Quote(key.Value), first))
		case key.ShortTag() == "!!merge":
			merged = OneOrMany(value)
		default:
			own = append(own, Pair{key, value})
		}
		lines[key.Value] = key.Line
	}
	return own, merged
}

// ParseBool reads the ways in which YAML says yes and no, in any case.
func ParseBool(text string) (value, ok bool) {
	position := slices.Index([]string{"false", "true", "no", "yes", "off", "on", "n", "y"}, strings.ToLower(text))
	return position%2 == 1, position >= 0
}
