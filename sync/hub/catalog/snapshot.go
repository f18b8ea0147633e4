package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
)

// ErrNoRules means that the catalog has no rule set.
var ErrNoRules = errors.New("no rule set has been pushed")

// A Snapshot is all that is in force at one head. It never changes. The zero Snapshot is empty.
type Snapshot struct {
	Head     Head
	Pages    [rules.PlanPages]*rules.PlanPage
	Profiles [rules.PlanPages]*rules.ProfilePage
	// Overrides is the same slice for as long as they do not change.
	Overrides []rules.Override
	parts     slots
}

// Rules compiles the pushed set. The error may be ErrNoRules.
func (s *Snapshot) Rules() (*rules.Set, error) {
	return s.parts.at(rulesSlot(s.Head.Current().Version)).rules()
}

// next indexes the contents of a head, but for the pages that s already has.
func (s *Snapshot) next(head Head, contents map[string]content) (_ *Snapshot, err error) {
	next := &Snapshot{Head: head, Overrides: s.Overrides, parts: slots{}}
	for slot := range head.inForce().Parts {
		next.parts[slot] = s.parts.at(slot)
		if !slices.Equal(contents[slot].Chunks, next.parts[slot].Chunks) {
			next.parts[slot] = newIndexed(contents[slot])
		}
	}
	for page := range rules.PlanPages {
		if next.Pages[page], next.Profiles[page], err = next.parts.lookups(page); err != nil {
			return nil, err
		}
	}
	if overrides := next.parts.at(overridesSlot); overrides != s.parts.at(overridesSlot) {
		next.Overrides, err = overrides.overrides()
	}
	return next, err
}

// A Puller brings a snapshot up to date. It keeps what a failed pull fetched, so
// that even a link that often breaks gets a large catalog through.
type Puller struct {
	Client  *Client
	fetched map[string]content
}

func (p *Puller) begin(from *Snapshot) {
	if p.fetched == nil {
		p.fetched = from.parts.contents()
	}
}

// Pull returns the snapshot at head, and fetches only what from lacks.
func (p *Puller) Pull(ctx context.Context, from *Snapshot, head Head) (*Snapshot, error) {
	if err := head.check(); err != nil {
		return nil, err
	}
	p.begin(from)
	inForce := head.inForce().Parts
	maps.DeleteFunc(p.fetched, func(slot string, _ content) bool { return len(inForce[slot].Chunks) == 0 })
	if err := p.Client.fetch(ctx, head, slices.Collect(maps.Keys(inForce)), p.fetched); err != nil {
		return nil, err
	}
	next, err := from.next(head, p.fetched)
	if err == nil {
		p.fetched = nil
	}
	return next, err
}

// Apply returns the snapshot after changes that follow each other, from from's Mark on. It fetches once for all.
func (p *Puller) Apply(ctx context.Context, from *Snapshot, changes ...Change) (*Snapshot, error) {
	p.begin(from)
	head := from.Head
	for _, change := range changes {
		head = head.with(change.Mark, change.Parts)
		profiles := make([]line, len(change.Profiles))
		for i, text := range change.Profiles {
			profiles[i] = cutLine(text)
		}
		p.derive(planLayer, planLines(change.Edits), head, change.Parts)
		p.derive(profileLayer, profiles, head, change.Parts)
	}
	return p.Pull(ctx, from, head)
}

// derive does to the pages what the writer did. One that comes out other than the head says is fetched after all.
func (p *Puller) derive(l layer, lines []line, head Head, changed map[string]part) {
	for page, edits := range linesByPage(lines) {
		pageSlot, recentSlot := l.pageSlot(page), l.recentSlot(page)
		_, pageChanged := changed[pageSlot]
		if _, recentChanged := changed[recentSlot]; !pageChanged && !recentChanged {
			continue
		}
		folded := len(head.Parts[recentSlot].Chunks) == 0
		if next, recent, err := l.edited(p.fetched[pageSlot], p.fetched[recentSlot], edits, folded); err == nil {
			p.fetched[pageSlot], p.fetched[recentSlot] = next, recent
		}
	}
}

// Files returns the snapshot as a head, and parts whose file names change with their content.
func (s *Snapshot) Files() (head []byte, parts map[string][]byte) {
	parts = map[string][]byte{}
	for slot, held := range s.parts {
		parts[fileName(slot, held.part)] = held.data
	}
	return wrap(s.Head.inForce()), parts
}

func fileName(slot string, p part) string { return slot + "-" + chunkName([]byte(p.id())) }

// FromFiles undoes Files, and checks each part against its hash.
func FromFiles(headData []byte, read func(name string) ([]byte, error)) (*Snapshot, error) {
	head, err := unwrap[Head]("the head", headData)
	if err == nil {
		err = head.check()
	}
	if err != nil {
		return nil, err
	}
	contents := map[string]content{}
	for slot, p := range head.Parts {
		data, err := read(fileName(slot, p))
		if err != nil {
			return nil, err
		}
		if newPart(data, 0).id() != p.id() {
			return nil, fmt.Errorf("%s is damaged", fileName(slot, p))
		}
		contents[slot] = content{p, data}
	}
	return new(Snapshot).next(head, contents)
}
