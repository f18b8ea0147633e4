package usage

import (
	"testing"
	"time"
)

func zoneNamed(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestADayBeginsWhenUsageIsFirstCountedOnIt(t *testing.T) {
	// Each of these skips or repeats a midnight.
	for _, name := range []string{"America/Santiago", "America/Havana", "Asia/Beirut", "Africa/Cairo", "Atlantic/Azores"} {
		zone, first := zoneNamed(t, name), dayOf(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
		for day := first; day < first+365; day++ {
			if start := day.start(zone); dayOf(start.In(zone)) != day || dayOf(start.Add(-time.Second).In(zone)) != day-1 {
				t.Errorf("%s in %s begins at %v", day, name, start)
			}
		}
	}
}

func TestAPeriodWithoutRowsEndsInTheRulesZone(t *testing.T) {
	r, west := newRig(t), zoneNamed(t, "America/Los_Angeles")
	used := dayOf(lastWeek().In(west))
	table := NewTable(newRun(1, "us", lastWeek()), 10, false)
	table.Add(lastWeek(), []byte("api:America/Los_Angeles:user:ann"), west, 1)
	r.drain(lastWeek(), table)
	day := used + 2
	endOf := func(rule string, zones ...*time.Location) time.Time {
		s, err := Read(t.Context(), r.ask, Request{Rule: rule, Period: Period{day, day}, Zones: func() []*time.Location { return zones }})
		r.must(err)
		return s.End.UTC()
	}
	tokyo := zoneNamed(t, "Asia/Tokyo")
	expect(t, "by the rule's usage on other days", endOf("api"), (day + 1).start(west).UTC())
	expect(t, "by the rule in force", endOf("new", tokyo), (day + 1).start(tokyo).UTC())
	expect(t, "with nothing to go by", endOf("new"), (day + 1).date().Add(12*time.Hour))
}

func TestAFilterTakesAValueAsAClientSendsIt(t *testing.T) {
	for given, stored := range map[attribute]string{
		{"host", "API.example.com:443"}: "api.example.com", {"path", "/a//b?page=2"}: "/a/b", {"method", "get"}: "GET", {"ip", "::ffff:192.0.2.1"}: "192.0.2.1",
	} {
		if !selects(given.name, given.value, stored) || selects(given.name, given.value, "other") {
			t.Errorf("%v does not select just %s", given, stored)
		}
	}
}
