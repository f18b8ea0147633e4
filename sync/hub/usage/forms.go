package usage

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// A form is a cell's field without its values, such as "UTC:org:user eu". With a page's
// few forms, a worker can spell one client's fields and so need not scan the page.

// These are in a page's set of forms too. No form lacks a space.
const (
	// formsWhole means that the page was begun or surveyed by a worker that notes forms.
	formsWhole = "whole"
	// formsSettled means that it was surveyed after its day, which finds what a worker of an earlier release added.
	formsSettled = "settled"
)

// maxLookups bounds the fields that are tried in a page. Beyond it the page is scanned.
const maxLookups = 4000

func formOf(field string) string {
	key, region, _ := strings.Cut(field, " ")
	key, overflow := strings.CutSuffix(key, overflowSuffix)
	parts := strings.Split(key, ":")
	form := parts[0]
	for name := 1; name < len(parts); name += 2 {
		form += ":" + parts[name]
	}
	if overflow {
		form += overflowSuffix
	}
	return form + " " + region
}

func splitForm(form string) (zone string, names []string, overflow bool) {
	key, _, _ := strings.Cut(form, " ")
	key, overflow = strings.CutSuffix(key, overflowSuffix)
	parts := strings.Split(key, ":")
	return parts[0], parts[1:], overflow
}

// fields spells all that the selection may want of a page, in its forms' regions and some more. It fails if a form has a further attribute.
func (s selection) fields(forms, regions []string) (fields []string, spelt bool) {
	keys, regions := map[string]bool{}, slices.Clone(regions)
	for _, form := range forms {
		_, region, _ := strings.Cut(form, " ")
		regions = append(regions, region)
		zone, names, overflow := splitForm(form)
		keys[zone+overflowSuffix] = true
		given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return s[Unescape(name)] == nil })
		if overflow || len(given) < len(s) {
			continue
		}
		if len(given) < len(names) {
			return nil, false
		}
		begun := []string{zone}
		for _, name := range names {
			var longer []string
			for _, key := range begun {
				for _, value := range s[Unescape(name)] {
					longer = append(longer, key+":"+name+":"+value)
				}
				if len(longer) > maxLookups {
					return nil, false
				}
			}
			begun = longer
		}
		for _, key := range begun {
			keys[key] = true
		}
	}
	slices.Sort(regions)
	regions = slices.Compact(regions)
	if len(keys)*len(regions) > maxLookups {
		return nil, false
	}
	for key := range keys {
		for _, region := range regions {
			fields = append(fields, key+" "+region)
		}
	}
	return fields, true
}

func (s *store) formsKey(p page) string { return s.key("forms:" + p.name()) }

// readForms returns none unless it can return all.
func (s *store) readForms(ctx context.Context, p page) ([]string, error) {
	forms, err := s.client.SMembers(ctx, s.formsKey(p)).Result()
	if !slices.Contains(forms, formsWhole) {
		return nil, err
	}
	return slices.DeleteFunc(forms, func(form string) bool { return !strings.Contains(form, " ") }), err
}

// survey notes a page's forms and then a mark, unless it has the mark.
func (s *store) survey(ctx context.Context, p page, mark string) error {
	if done, err := s.client.SIsMember(ctx, s.formsKey(p), mark).Result(); err != nil || done {
		return err
	}
	forms := map[string]bool{formsWhole: true, mark: true}
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		pairs, next, err := s.client.HScan(ctx, s.pageKey(p), cursor, "", scanCount).Result()
		if err != nil {
			return err
		}
		for cursor = next; len(pairs) >= 2; pairs = pairs[2:] {
			forms[formOf(pairs[0])] = true
		}
	}
	if err := s.client.SAdd(ctx, s.formsKey(p), slices.Collect(maps.Keys(forms))).Err(); err != nil {
		return err
	}
	return s.client.ExpireAt(ctx, s.formsKey(p), p.expiry()).Err()
}
