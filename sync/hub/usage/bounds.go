package usage

import (
	"context"
	"strings"
	"time"
)

// lastZone is where a day ends last. It stands for a zone that is not known, so that no period is final early.
var lastZone = time.FixedZone("", -12*60*60)

// setBounds makes the period as wide as it is in any of the rule's time zones: those of its rows or,
// with no rows, those in force, or else those of the nearest day that has usage.
func (r *reader) setBounds(ctx context.Context) error {
	now, nearest := r.ReadAt, r.nearestPage()
	r.widenToZonesSeen()
	after := r.request.Period.Last + 1
	// If the rule has just moved west, the period may go on.
	if hasRows := !r.End.IsZero(); r.request.Zones != nil && (!hasRows || !now.Before(r.End) && now.Before(after.start(lastZone))) {
		for _, zone := range r.request.Zones() {
			if !hasRows || now.Before(after.start(zone)) {
				r.widen(zone)
			}
		}
	}
	if r.End.IsZero() && nearest != nil {
		sample, err := r.ledger(ctx, &query{Kind: "cells", Page: *nearest})
		if err != nil {
			return err
		}
		for field := range sample.Cells {
			key, _, _ := strings.Cut(field, " ")
			zone, _, _ := splitKey(key)
			r.zones[zone] = true
		}
		r.widenToZonesSeen()
	}
	if r.End.IsZero() {
		r.widen(time.UTC)
		r.widen(lastZone)
	}
	return nil
}

func (r *reader) widenToZonesSeen() {
	for name := range r.zones {
		zone, err := time.LoadLocation(name)
		if err != nil { // an agent knows a zone that this release does not
			zone = lastZone
		}
		r.widen(zone)
	}
}

func (r *reader) widen(zone *time.Location) {
	if start := r.request.Period.First.start(zone); r.Start.IsZero() || start.Before(r.Start) {
		r.Start = start
	}
	if end := (r.request.Period.Last + 1).start(zone); end.After(r.End) {
		r.End = end
	}
}
