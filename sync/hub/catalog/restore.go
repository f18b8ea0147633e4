package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
)

// A Replacement is what a catalog is to become.
type Replacement struct {
	// Push is made unless its Set is nil. The set's version is at least LeastVersion.
	Push
	LeastVersion int64
	Assignments  []rules.Assignment
	Overrides    []rules.Override
	// Profiles are lines of [rules.ParseProfile].
	Profiles []string
	// Merge gets each client that has a profile now, and its replacement or an empty one. If it is nil, all profiles stay as they are.
	Merge func(now, next *rules.Profile)
}

// Replace makes a replacement as one change. It also replaces pages that cannot be read.
func (e *Editor) Replace(ctx context.Context, r Replacement) error {
	fixed := map[string]content{overridesSlot: overridesContent(r.Overrides)}
	for page, lines := range linesByPage(planLines(r.Assignments)) {
		fixed[planLayer.pageSlot(page)], fixed[planLayer.recentSlot(page)] = planLayer.content(lines, false), content{}
	}
	var wanted []string
	for page := 0; page < rules.PlanPages && r.Merge != nil; page++ {
		wanted = append(wanted, profileLayer.pageSlot(page), profileLayer.recentSlot(page))
	}
	saved := byPage(r.Profiles, func(text string) rules.Client { return cutLine(text).client })
	var mergedFrom [rules.PlanPages]string
	return e.change(ctx, func() (proposal, error) {
		loaded, err := e.loadWhatIsLeft(ctx, wanted)
		if err != nil {
			return proposal{}, err
		}
		for page := range len(wanted) / 2 {
			own := wanted[2*page : 2*page+2]
			if from := e.Head.ids(own); mergedFrom[page] != from {
				fixed[own[0]], fixed[own[1]] = r.merged(saved[page], loaded.at(own[0]).content, loaded.at(own[1]).content), content{}
				mergedFrom[page] = from
			}
		}
		contents := r.contents(e.Head, r.LeastVersion)
		maps.Copy(contents, fixed)
		return proposal{contents: contents, read: slices.Collect(maps.Keys(fixed))}, nil
	})
}

// loadWhatIsLeft takes a part that Redis has lost to be empty.
func (e *Editor) loadWhatIsLeft(ctx context.Context, wanted []string) (slots, error) {
	loaded, err := e.load(ctx, wanted...)
	if !errors.Is(err, errChunkGone) {
		return loaded, err
	}
	loaded = slots{}
	for _, slot := range wanted {
		fetched := map[string]content{}
		if err := e.client.fetch(ctx, e.Head, []string{slot}, fetched); err != nil && !errors.Is(err, errChunkGone) {
			return nil, err
		}
		loaded[slot] = newIndexed(fetched[slot])
	}
	return loaded, nil
}

func (r *Replacement) merged(saved []string, page, recent content) content {
	lines, savedOf := make([]line, len(saved)), map[identity]string{}
	for i, text := range saved {
		lines[i] = cutLine(text)
		savedOf[identify(lines[i].client)] = text
	}
	for _, c := range []content{page, recent} {
		held, _ := profileLayer.lines(c) // what is damaged is replaced
		for _, n := range held {
			now, _ := rules.ParseProfile(string(n.appendTo(nil)))
			next, err := rules.ParseProfile(savedOf[identify(n.client)])
			if err != nil {
				next.Client = n.client
			}
			r.Merge(&now, &next)
			lines = append(lines, line{next.Client, string(next.AppendFields(nil))})
		}
	}
	return profileLayer.content(lines, false)
}
