package catalog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
)

// A Write changes one client.
type Write struct {
	Client rules.Client
	// Edit gets the client as it stands, and is called again after a conflict. It may run on another goroutine.
	Edit func(*rules.Profile) error
	// PlanAtOnce rewrites the client's page of assignments, which the first release reads, however large it is.
	PlanAtOnce bool
	// Override names a rule whose limit is kept among the overrides, which the first release reads, while they have room.
	Override string
}

// EditAll makes all writes as one change, or none if any fails. Its error then joins theirs.
func (e *Editor) EditAll(ctx context.Context, writes []Write) error {
	_, err := e.write(ctx, writes, true)
	return err
}

// write makes one change of the writes that do not fail, and returns the failures by position.
func (e *Editor) write(ctx context.Context, writes []Write, allOrNone bool) (failures map[int]error, err error) {
	positions := make([]int, len(writes))
	for i := range positions {
		positions[i] = i
	}
	grouped, wanted := byPage(positions, func(i int) rules.Client { return writes[i].Client }), []string{overridesSlot}
	for page := range grouped {
		if len(grouped[page]) > 0 {
			wanted = append(wanted, slotsOfPage(page)...)
		}
	}
	var drafts [rules.PlanPages]*pageDraft
	err = e.change(ctx, func() (c proposal, err error) {
		loaded, err := e.load(ctx, wanted...)
		if err != nil {
			return c, err
		}
		held, err := loaded.at(overridesSlot).standing()
		if err != nil {
			return c, err
		}
		overrides := slices.DeleteFunc(slices.Clone(held.all), func(o rules.Override) bool { return o.Ended(e.Now) })
		room, foldPlans := maxOverrides-len(overrides), e.Outdated > 0 || e.client.Shared.sawReleasedWorker()
		c, failures = proposal{contents: map[string]content{}, read: wanted}, map[int]error{}
		restood := map[identity][]rules.Override{}
		for page, own := range grouped {
			if len(own) == 0 {
				continue
			}
			// After a conflict only the pages that others changed are redone, so that a large import still gets through.
			if from := e.Head.ids(append(slotsOfPage(page), overridesSlot)); drafts[page] == nil || drafts[page].from != from {
				drafts[page] = &pageDraft{page: page, from: from, loaded: loaded, now: e.Now, room: &room, plans: layerDraft{fold: foldPlans}}
				if err := drafts[page].make(e.Head, writes, own); err != nil {
					return c, err
				}
			}
			d := drafts[page]
			maps.Copy(c.contents, d.contents)
			maps.Copy(failures, d.failures)
			maps.Copy(restood, d.restood)
			if len(writes) <= maxBatch {
				c.plans, c.profiles = append(c.plans, d.plans.lines...), append(c.profiles, d.profiles.lines...)
			} else {
				d.plans.lines, d.profiles.lines = nil, nil
			}
		}
		if allOrNone && len(failures) > 0 {
			return c, joinInOrder(failures)
		}
		if len(restood) > 0 {
			c.contents[overridesSlot] = overridesContent(replaceStanding(overrides, restood))
		}
		return c, nil
	})
	return failures, err
}

func joinInOrder(failures map[int]error) error {
	const most = 20
	var all []error
	for _, i := range slices.Sorted(maps.Keys(failures))[:min(len(failures), most)] {
		all = append(all, failures[i])
	}
	if len(failures) > most {
		all = append(all, fmt.Errorf("and %d more", len(failures)-most))
	}
	return errors.Join(all...)
}

func replaceStanding(overrides []rules.Override, restood map[identity][]rules.Override) []rules.Override {
	overrides = slices.DeleteFunc(overrides, func(o rules.Override) bool {
		if len(o.Clients) != 1 {
			return false
		}
		_, replaced := restood[identify(o.Clients[0])]
		return replaced
	})
	for _, own := range restood {
		overrides = append(overrides, own...)
	}
	return overrides
}

// A pageDraft is what some writes make of one page.
type pageDraft struct {
	page int
	// from names the parts that it was made from.
	from   string
	loaded slots
	now    time.Time
	// room is how many more overrides there may be.
	room *int

	plans, profiles layerDraft
	// restood has the overrides of each client whose overrides change.
	restood  map[identity][]rules.Override
	failures map[int]error
	contents map[string]content
}

type layerDraft struct {
	lines []line
	// added counts the clients that the layer gains, less those that it loses.
	added int
	fold  bool
}

func (d *layerDraft) add(n line, had bool) {
	d.lines = append(d.lines, n)
	if has := n.rest != ""; has && !had {
		d.added++
	} else if had && !has {
		d.added--
	}
}

func (d *pageDraft) make(head Head, writes []Write, positions []int) error {
	reader, err := d.loaded.reader(d.page)
	if err != nil {
		return err
	}
	d.restood, d.failures, d.contents = map[identity][]rules.Override{}, map[int]error{}, map[string]content{}
	written := make(map[identity]record, len(positions))
	for _, i := range positions {
		id := identify(writes[i].Client)
		was, again := written[id]
		if !again {
			was = reader.record(id)
		}
		if next, err := d.apply(&writes[i], id, was); err != nil {
			d.failures[i] = err
		} else {
			written[id] = next
		}
	}
	return errors.Join(d.finish(head, planLayer, &d.plans), d.finish(head, profileLayer, &d.profiles))
}

func (d *pageDraft) apply(w *Write, id identity, was record) (next record, err error) {
	p, err := was.at(w.Client, d.now)
	if err != nil {
		return next, err
	}
	scheduled := scheduleOf(&p)
	if err := w.Edit(&p); err != nil {
		return next, err
	}
	p.Advance(d.now)
	if len(was.standing) > 0 || w.Override != "" {
		rescheduled := p.Scheduled != nil && w.Override == "" && scheduleOf(&p) != scheduled
		next.standing = d.restand(w, id, &p, was.standing, rescheduled)
	}
	next.plan, next.profile = p.Plan, line{w.Client, string(p.AppendFields(nil))}

	// A value that was stored whole, and is now given hashed, leaves the page at once.
	hashed := strings.Contains(w.Client.Value, "#")
	exposed := hashed && was.profile.rest != "" && !strings.Contains(was.profile.client.Value, "#")
	if exposed || next.profile.rest != was.profile.rest {
		d.profiles.add(next.profile, was.profile.rest != "")
		d.profiles.fold = d.profiles.fold || exposed
	}
	d.plans.fold = d.plans.fold || w.PlanAtOnce
	exposed = hashed && was.plan != "" && (w.PlanAtOnce || !d.hasPlanSpelled(w.Client))
	if exposed || w.PlanAtOnce || next.plan != was.plan {
		d.plans.add(planLine(rules.Assignment{Client: w.Client, Plan: next.plan}), was.plan != "")
		d.plans.fold = d.plans.fold || exposed
	}
	return next, nil
}

func scheduleOf(p *rules.Profile) string {
	return string((&rules.Profile{Scheduled: p.Scheduled}).AppendFields(nil))
}

func (d *pageDraft) hasPlanSpelled(client rules.Client) bool {
	start := append(line{client: client}.appendTo([]byte("\n")), '\t')
	return bytes.Contains(d.loaded.at(planLayer.recentSlot(d.page)).data, start) || bytes.Contains(d.loaded.at(planLayer.pageSlot(d.page)).data, start)
}

// restand returns those of a client's limits that are kept among the overrides, and takes them out of its profile. They are
// the ones that are there and unchanged, and the write's Override. A new schedule must be able to replace all, so then none stays.
func (d *pageDraft) restand(w *Write, id identity, p *rules.Profile, was []rules.Override, rescheduled bool) (next []rules.Override) {
	changed := false
	for _, o := range was {
		switch {
		case o.Ended(d.now):
		case o.Rule != w.Override && !rescheduled && p.Limits[o.Rule] == o.OwnLimit():
			next = append(next, o)
		default:
			changed = true
			*d.room++
		}
	}
	if o, err := rules.ParseOwnLimit(w.Client, w.Override, p.Limits[w.Override]); err == nil && *d.room > 0 {
		next, changed = append(next, o), true
		*d.room--
	}
	for _, o := range next {
		p.SetLimit(o.Rule, "")
	}
	if changed {
		d.restood[id] = next
	}
	return next
}

func (d *pageDraft) finish(head Head, l layer, edits *layerDraft) error {
	if len(edits.lines) == 0 {
		return nil
	}
	pageSlot, recentSlot := l.pageSlot(d.page), l.recentSlot(d.page)
	page, recent := d.loaded.at(pageSlot).content, d.loaded.at(recentSlot).content
	fold := edits.fold || mustFold(page, recent, edits.lines)
	page, recent, err := l.edited(page, recent, edits.lines, fold)
	if fold {
		d.contents[pageSlot] = page
	} else {
		recent.Count = head.Parts[recentSlot].Count + edits.added
	}
	d.contents[recentSlot] = recent
	return err
}
