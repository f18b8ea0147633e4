package doctor

import (
	"fmt"
	"time"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/hub/ledger"
)

// maxSkew is far more than NTP leaves.
const maxSkew = time.Second

func judgeClocks(f *findings, d *deployment) {
	const runNTP = "Run NTP there and on Redis's host."
	compared := map[string]bool{}
	// host takes the skew of a host's clock against Redis's.
	host := func(name string, skew ledger.Skew) {
		if !compared[name] && skew.Exceeds(maxSkew) {
			f.warn("clock_skew", name, "the clock is "+describeSkew(skew)+" Redis's",
				runNTP+" Windows and expiries follow Redis; an agent's audit records and its start follow its host.")
		}
		compared[name] = true
	}
	for _, a := range d.liveAgents() {
		if a.skew != nil {
			host(a.name, *a.skew)
		}
	}
	for _, s := range d.stores() {
		var first *ledger.Primary
		for _, p := range s.RedisPrimaries {
			switch {
			case p.Skew == nil || s.RedisError != "":
			case first == nil:
				first = &p
				host(s.Name, ledger.Skew{}.Minus(*p.Skew))
			case p.Skew.Minus(*first.Skew).Exceeds(maxSkew):
				f.fault("redis_clocks_differ", p.Server, fmt.Sprintf("its clock is %s that of %s, and each bucket follows its own primary's",
					describeSkew(p.Skew.Minus(*first.Skew)), first.Server), "Run NTP on every node, and let it slew: a step forward refills buckets.")
			}
		}
	}
	if d.survey.Roster != nil {
		host(direct, ledger.Skew{}.Minus(d.survey.Skew))
	}
	switch {
	case len(compared) == 0:
		f.skip("not checked, as nothing that was asked has Redis's time", "That takes a ledger that answers, or --redis.")
	case len(f.all) == 0:
		f.pass("%s compared with Redis's, and none is over %v off", userfile.Plural(len(compared), "clock"), maxSkew)
	}
}

func describeSkew(s ledger.Skew) string {
	span := (time.Duration(s.AheadMS) * time.Millisecond).Round(time.Second)
	if span < 0 {
		return (-span).String() + " behind"
	}
	return span.String() + " ahead of"
}
