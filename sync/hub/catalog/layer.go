package catalog

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/quotasync/quotasync/bucket/rules"
)

// Recent lines are folded into their page when they pass either bound. A page of at most smallPage bytes is simply rewritten.
const (
	maxRecentLines = 64
	maxRecentBytes = 64 << 10
	smallPage      = 4 << 10
)

// A layer is one kind of line about clients, spread over pages by their digests. Beside each page is a short
// one of recent lines, which take precedence, so that a write need not rewrite a 256th of all clients.
// A recent part's Count is what it adds to its page's, and may be negative.
type layer struct{ pages, recent, header string }

var (
	// The lines of planLayer are attribute=value, a tab and the plan. The first release knows its pages, but not its recent lines.
	planLayer = layer{plansSlots, "moves.", pageHeader}
	// The lines of profileLayer are those of [rules.ParseProfile].
	profileLayer = layer{"clients.", "edits.", "clients 1\n"}
)

func (l layer) pageSlot(page int) string   { return l.pages + strconv.Itoa(page) }
func (l layer) recentSlot(page int) string { return l.recent + strconv.Itoa(page) }

// slotsOfPage has the recent lines first.
func slotsOfPage(page int) []string {
	return []string{profileLayer.recentSlot(page), planLayer.recentSlot(page), profileLayer.pageSlot(page), planLayer.pageSlot(page)}
}

func (l layer) count(h Head) (clients int) {
	for slot, p := range h.Parts {
		if strings.HasPrefix(slot, l.pages) || strings.HasPrefix(slot, l.recent) {
			clients += p.Count
		}
	}
	return clients
}

// A line says all that a layer has of a client. rest begins with a tab, or is empty to remove the client.
type line struct {
	client rules.Client
	rest   string
}

func planLine(a rules.Assignment) line {
	if a.Plan == "" {
		return line{client: a.Client}
	}
	return line{a.Client, "\t" + a.Plan}
}

func (n line) assignment() rules.Assignment {
	return rules.Assignment{Client: n.client, Plan: strings.TrimPrefix(n.rest, "\t")}
}

func (n line) appendTo(dst []byte) []byte {
	return append(append(append(append(dst, n.client.Attribute...), '='), n.client.Value...), n.rest...)
}

func cutLine(text string) (n line) {
	n.client, n.rest = rules.CutClient(text)
	return n
}

var errDamagedPage = errors.New("a page of plans or profiles is damaged, or has a format that this release does not know")

func (l layer) body(c content) ([]byte, error) {
	body, known := bytes.CutPrefix(c.data, []byte(l.header))
	if !known && len(c.data) > 0 {
		return nil, errDamagedPage
	}
	return body, nil
}

func (l layer) lines(c content) ([]line, error) {
	body, err := l.body(c)
	lines := make([]line, 0, bytes.Count(body, []byte("\n")))
	for text := range strings.Lines(string(body)) {
		lines = append(lines, cutLine(text))
		if lines[len(lines)-1].client.Value == "" {
			return nil, errDamagedPage
		}
	}
	return lines, err
}

// content has each client's last line. The bytes depend only on the outcome, so that everyone who applies the same edits gets the same chunks.
func (l layer) content(lines []line, keepRemovals bool) content {
	last, size := make(map[identity]line, len(lines)), len(l.header)
	for _, n := range lines {
		last[identify(n.client)] = n
	}
	lines = slices.AppendSeq(make([]line, 0, len(last)), maps.Values(last))
	lines = slices.DeleteFunc(lines, func(n line) bool { return n.rest == "" && !keepRemovals })
	if len(lines) == 0 {
		return content{}
	}
	slices.SortFunc(lines, func(a, b line) int { return CompareClients(a.client, b.client) })
	for _, n := range lines {
		size += len(n.client.Attribute) + len("=") + len(n.client.Value) + len(n.rest) + len("\n")
	}
	data := append(make([]byte, 0, size), l.header...)
	for _, n := range lines {
		data = append(n.appendTo(data), '\n')
	}
	return newContent(data, len(lines))
}

// edited returns a page and its recent lines after further ones. The recent part's Count is that of its lines.
func (l layer) edited(page, recent content, edits []line, fold bool) (nextPage, nextRecent content, err error) {
	lines, err := l.lines(recent)
	if !fold {
		return page, l.content(append(lines, edits...), true), err
	}
	under, pageErr := l.lines(page)
	return l.content(slices.Concat(under, lines, edits), false), content{}, errors.Join(err, pageErr)
}

// mustFold reports whether edits are better folded into the page than added to its recent lines.
func mustFold(page, recent content, edits []line) bool {
	size := len(recent.data)
	for _, n := range edits {
		size += len(n.rest)
	}
	return len(page.data) <= smallPage || size > maxRecentBytes || bytes.Count(recent.data, []byte("\n"))+len(edits) > maxRecentLines
}

// byPage groups items by the page of their clients.
func byPage[T any](items []T, clientOf func(T) rules.Client) (pages [rules.PlanPages][]T) {
	for _, item := range items {
		page := clientOf(item).Digest().Page()
		pages[page] = append(pages[page], item)
	}
	return pages
}

func linesByPage(lines []line) [rules.PlanPages][]line {
	return byPage(lines, func(n line) rules.Client { return n.client })
}

func planLines(assignments []rules.Assignment) []line {
	lines := make([]line, len(assignments))
	for i, a := range assignments {
		lines[i] = planLine(a)
	}
	return lines
}
