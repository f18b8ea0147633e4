package uplink

import (
	"strings"
	"testing"
)

func TestPresenceKeepsItsFormat(t *testing.T) {
	const sample = `{"version":1,"name":"edge-1","region":"eu","boot":7}`
	var got Presence
	if err := got.decode([]byte(sample)); err != nil || got != (Presence{"edge-1", "eu", 7}) || string(got.encode()) != sample {
		t.Errorf("read %+v, %v, and wrote %s", got, err, got.encode())
	}
	if err := got.decode([]byte(`{"version":2}`)); err == nil {
		t.Error("an unknown version was read")
	}
	if subject := presenceSubject("qs", "eu.west >"); strings.Count(subject, ".") != 2 || strings.ContainsAny(subject, " >") {
		t.Errorf("a region's name shapes the subject %q", subject)
	}
}
