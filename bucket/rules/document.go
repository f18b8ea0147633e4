package rules

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// maxAliasedNodes bounds what aliases may add to a set. A file that passes it is refused.
const maxAliasedNodes = 1_000_000

var syntaxHints = []userfile.Hint{
	{Form: regexp.MustCompile(`[:,\[-] *\*($|[^\w])`), Advice: `put a value that starts with * in quotes, as in "*"`},
	{Form: regexp.MustCompile(`[{\[][^"']*/\{\w+\}`), Advice: `put a path with a capture in quotes, as in "/orders/{id}"`},
}

// documents returns the root of each document in the current file that is not blank.
func (p *parser) documents(data []byte) []*yaml.Node {
	text := userfile.ToUTF8(data)
	if !userfile.CheckText(text, p.failAt) {
		return nil
	}
	if json.Valid(text) {
		// YAML refuses some of JSON: leading tabs, and escaped surrogate pairs.
		reader := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
		reader.UseNumber()
		return []*yaml.Node{reader.node()}
	}

	var roots []*yaml.Node
	before := p.problems.Count()
	sizes := map[*yaml.Node]int{}
	for document := range userfile.Documents(text, syntaxHints, p.failAt) {
		if root := document.Content[0]; p.measure(root, sizes) >= 0 && !userfile.IsNull(root) {
			roots = append(roots, userfile.Resolve(root))
		}
	}
	if len(roots) == 0 && p.problems.Count() == before {
		p.problems.Add(userfile.Place{File: p.file}, "the file is empty: to have no rules, write `rules: []`")
	}
	return roots
}

// measure returns the number of nodes in n once aliases are expanded, or -1
// after reporting that there are too many. sizes holds those of the anchors.
func (p *parser) measure(n *yaml.Node, sizes map[*yaml.Node]int) int {
	if n.Kind == yaml.AliasNode {
		size, complete := sizes[n.Alias]
		if !complete {
			p.fail(n, "the alias *%s lies inside its own anchor", n.Value)
			return -1
		}
		p.aliasedNodes[n.Alias] = true
		p.aliased += size
		if p.aliased > maxAliasedNodes {
			p.fail(n, "aliases expand to more than %d values", maxAliasedNodes)
			return -1
		}
		return size
	}
	total := 1 + len(n.Value)/64 // a long scalar is as much work as many short ones
	for _, child := range n.Content {
		size := p.measure(child, sizes)
		if size < 0 {
			return -1
		}
		total += size
	}
	if n.Anchor != "" {
		sizes[n] = total
	}
	return total
}

// A jsonReader turns valid JSON into the nodes that YAML would give.
type jsonReader struct {
	*json.Decoder
	text         []byte
	offset, line int
}

func (r *jsonReader) node() *yaml.Node {
	token, _ := r.Token() // the text is valid
	end := int(r.InputOffset())
	r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
	r.offset = end
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.More() {
			n.Content = append(n.Content, r.node())
		}
		_, _ = r.Token()
	case string:
		n.Value, n.Tag, n.Style = token, "!!str", yaml.DoubleQuotedStyle
	case nil:
		n.Tag = "!!null"
	default:
		n.Value = fmt.Sprint(token)
	}
	return n
}
