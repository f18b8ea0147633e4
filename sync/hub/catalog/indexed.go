package catalog

import (
	"errors"
	"sync"

	"github.com/quotasync/quotasync/bucket/rules"
)

// An indexed is a content that is parsed once, when it is first used. Only the function for its kind of slot may be called.
type indexed struct {
	content
	set      func() (*rules.Set, error)
	plans    func() (*rules.PlanPage, error)
	profiles func() (*rules.ProfilePage, error)
	standing func() (*standing, error)
}

var emptyIndexed = newIndexed(content{})

func newIndexed(c content) *indexed {
	return &indexed{c, sync.OnceValues(c.rules), sync.OnceValues(c.planPage), sync.OnceValues(c.profilePage), sync.OnceValues(c.standing)}
}

func (c content) planPage() (*rules.PlanPage, error) {
	lines, err := planLayer.lines(c)
	if len(lines) == 0 {
		return nil, err
	}
	assignments := make([]rules.Assignment, len(lines))
	for i, n := range lines {
		assignments[i] = n.assignment()
	}
	return rules.NewPlanPage(assignments), nil
}

func (c content) profilePage() (*rules.ProfilePage, error) {
	body, err := profileLayer.body(c)
	if len(body) == 0 {
		return nil, err
	}
	return rules.NewProfilePage(body)
}

// standing is the slot of overrides. ofClient has those that name one attribute, and so are also that client's own limits.
type standing struct {
	all      []rules.Override
	ofClient map[identity][]rules.Override
}

func (c content) standing() (*standing, error) {
	all, err := c.overrides()
	s := &standing{all, map[identity][]rules.Override{}}
	for _, o := range all {
		if len(o.Clients) == 1 {
			id := identify(o.Clients[0])
			s.ofClient[id] = append(s.ofClient[id], o)
		}
	}
	return s, err
}

// slots are some of one head's.
type slots map[string]*indexed

func (s slots) at(slot string) *indexed {
	if held := s[slot]; held != nil {
		return held
	}
	return emptyIndexed
}

func (s slots) contents() map[string]content {
	contents := make(map[string]content, len(s))
	for slot, held := range s {
		contents[slot] = held.content
	}
	return contents
}

// lookups returns a page of each layer, under its recent lines.
func (s slots) lookups(page int) (*rules.PlanPage, *rules.ProfilePage, error) {
	plans, plansErr := s.at(planLayer.pageSlot(page)).plans()
	moves, movesErr := s.at(planLayer.recentSlot(page)).plans()
	profiles, profilesErr := s.at(profileLayer.pageSlot(page)).profiles()
	edits, editsErr := s.at(profileLayer.recentSlot(page)).profiles()
	return moves.Over(plans), edits.Over(profiles), errors.Join(plansErr, movesErr, profilesErr, editsErr)
}
