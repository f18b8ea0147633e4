package usage

import (
	"testing"

	"github.com/quotasync/quotasync/bucket/rules"
)

// selects reports whether a value that is asked for selects one that a key holds.
func selects(name, given, stored string) bool {
	s := selection{}
	s.add(name, given)
	return s.selects("UTC:" + name + ":" + stored)
}

func TestAValueThatLooksEscapedSelectsNoOtherClient(t *testing.T) {
	expect(t, "its own bucket, and that of a:b", []bool{selects("org", "a%3Ab", "a%253Ab"), selects("org", "a%3Ab", "a%3Ab")}, []bool{true, false})
	expect(t, "a value that cannot be printed, as it is shown", selects("org", "a%01", "a%01"), true)
}

func TestAValueAsListsShowItSelectsItsUsage(t *testing.T) {
	for _, value := range []string{"acme", "a =1", "two  spaces", "a#b c=d"} {
		client, err := rules.NewClient("org", value, false)
		if err != nil {
			t.Fatal(err)
		}
		if !selects("org", client.Listed(), client.Value) || selects("org", client.Listed(), client.Value+"x") {
			t.Errorf("%q, listed as %q, does not select just %q", value, client.Listed(), client.Value)
		}
	}
}

func TestAnAddressWithAZoneSelectsTheNetworkThatItIsBilledUnder(t *testing.T) {
	client, err := rules.NewClient("ip", "fe80::1%eth0", false)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "its own network, and another", []bool{selects("ip", "fe80::1%eth0", client.Value), selects("ip", "fe80::1%eth0", escape("fe81::/64"))}, []bool{true, false})
}
