package sim

import (
	"fmt"
	"testing"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/wire"
)

// lent returns a story whose agents all hold each other's blanket leases, and the home of user=ann.
func lent(t *testing.T, limit string, adjust ...func(*Scenario)) (*story, seat) {
	t.Helper()
	s := tell(t, func(s *Scenario) {
		fourAgents(s)
		for _, more := range adjust {
			more(s)
		}
	}, "name: r, by: [user], "+limit)
	s.settle()
	s.takeLeases()
	s.ask(us, 0, "user=ann")
	return s, s.home("user=ann")
}

func (s *story) takeLeases() {
	for i := range 40 {
		s.passes(allFour[i%4], 1, fmt.Sprint("user=", i))
	}
	s.settle()
}

func (s *story) spendAtOnce(each int, attributes ...string) (passed int) {
	var answers []*answer
	for i := range 4 * each {
		answers = append(answers, s.send(allFour[i%4], s.request(1, attributes...)))
	}
	for _, a := range answers {
		if s.await(a).allowed {
			passed++
		}
	}
	return passed
}

func TestQuietKeysSeldomWaitForTheLAN(t *testing.T) {
	var clients [][]rules.Attribute
	for i := range 500 {
		clients = append(clients, []rules.Attribute{{Name: []byte("ip"), Value: fmt.Append(nil, i)}})
	}
	for _, algorithm := range []string{"token_bucket", "fixed_window", "sliding_window"} {
		for _, agents := range []int{4, 16} {
			r := flooded(t, "name: r, by: [ip], limit: 600/min, algorithm: "+algorithm, Scenario{
				Duration: 5 * second, Regions: []Region{{"us", 10 * millisecond, agents}}, Traffic: []Load{{To: forever, Rate: 1000, Cost: 1, Clients: clients}},
			})
			between(t, fmt.Sprint(algorithm, " on ", agents, " agents: asks a request"), float64(r.Asks)/r.Offered.Total(Everywhere), 0, 0.02)
		}
	}
}

func TestABlanketLeaseAdmitsNoMoreThanTheLimit(t *testing.T) {
	for _, limit := range []string{"limit: 600/day", "limit: 600/day, algorithm: token_bucket", "limit: 600/h, algorithm: sliding_window", "limit: 600/day, scope: region"} {
		s, _ := lent(t, limit)
		expect(t, limit+": at once", s.spendAtOnce(400, "user=ann"), 600)
		passed := 0
		for i := range 700 {
			passed += s.passes(allFour[i%4], 1, "user=bob")
			s.wait(5 * millisecond)
		}
		expect(t, limit+": quietly", passed, 600)
	}
}

func TestALargeCostWaitsForWhatOtherAgentsHaveAdmitted(t *testing.T) {
	for asker := range 4 {
		for _, op := range []bucket.Op{bucket.OpCheck, bucket.OpHold} {
			s, home := lent(t, "limit: 600/day")
			expect(t, "the wait of a quiet request", s.ask(next(home), 40, "user=ann").waited, 0)
			large := func(cost bucket.Tokens) bool {
				a := s.request(cost, "user=ann")
				a.request.Call = bucket.Call{Op: op, ID: bucket.IDOf(fmt.Append(nil, cost)), TTL: second}
				return s.await(s.send(allFour[asker], a)).allowed
			}
			expect(t, "more than is left", large(561), false)
			expect(t, "all that is left", large(560), true)
			expect(t, "one more", s.passes(next(next(home)), 1, "user=ann"), 0)
		}
	}
}

func TestARefundDoesNotOvertakeItsCharge(t *testing.T) {
	for refunder := range 4 {
		s, home := lent(t, "limit: 600/day")
		s.ask(next(home), 40, "user=ann")
		s.ask(allFour[refunder], -30, "user=ann")
		s.settle()
		expect(t, "recorded", s.recorded("user=ann"), 10)
	}
}

func TestFiguresLagOnlyFarFromTheLimit(t *testing.T) {
	s, home := lent(t, "limit: 600/day")
	s.ask(home, 200, "user=ann")
	expect(t, "at an agent that has not seen the key", s.ask(next(home), 1, "user=ann").Remaining, 599)
	s.settle()
	expect(t, "once the home has answered", s.ask(next(home), 1, "user=ann").Remaining, 398)
	expect(t, "a peek", s.ask(next(home), 0, "user=ann").Remaining, 398)
	s.ask(home, 98, "user=ann")
	s.wait(millisecond)
	expect(t, "from half on", s.ask(next(next(home)), 1, "user=ann").Remaining, 299)
}

func TestANewAgentAdmitsNothingOfASpentBucket(t *testing.T) {
	s, _ := lent(t, "limit: 600/day, scope: region", stateDirs)
	s.ask(us, 600, "user=ann")
	for _, at := range allFour {
		s.restart(at)
		s.takeLeases()
		expect(t, "passed", s.spendAtOnce(2, "user=ann"), 0)
	}
}

func TestACleanStopLosesNothingThatABlanketLeaseAdmitted(t *testing.T) {
	for stopping := range 4 {
		s, _ := lent(t, "limit: 600/day")
		s.spendAtOnce(3, "user=ann")
		s.restart(allFour[stopping])
		s.settle()
		expect(t, "recorded", s.recorded("user=ann"), 12)
	}
}

func TestAFloodOfSpentKeysIsRecalledWhole(t *testing.T) {
	s, _ := lent(t, "limit: 100/day, scope: region")
	recalled := 0
	s.hooks.peer = func(message *wire.PeerMessage) {
		if message.Recall != nil {
			recalled += len(message.Recall.Buckets)
		}
	}
	const keys = 12_000
	for i := range keys {
		s.ask(us, 100, fmt.Sprint("user=flood", i))
	}
	between(t, "recalls that each holder heard", recalled/3, 1000, keys/2)
	s.wait(10 * second)
	for i := 0; i < keys; i += 97 {
		expect(t, "passed of a spent key", s.spendAtOnce(1, fmt.Sprint("user=flood", i)), 0)
	}
}

func TestAFrozenHolderDelaysARecallOnce(t *testing.T) {
	s, home := lent(t, "limit: 600/day")
	s.inflict(Fault{Kind: Freeze, Agent: next(home).agent}, second)
	first := s.ask(home, 500, "user=ann")
	expect(t, "allowed", first.allowed, true)
	between(t, "its wait", first.waited, 20*millisecond, 30*millisecond)
	expect(t, "the next wait", s.ask(home, 100, "user=ann").waited, 0)
	s.wait(2 * second)
	s.takeLeases()
	expect(t, "passed once it is back", s.passes(next(home), 5, "user=ann"), 0)
}

func TestThePeerTimeoutFollowsTheStallsThatAreSeen(t *testing.T) {
	for _, hop := range []bucket.Micros{lanHop, millisecond} {
		s := tell(t, fourAgents, "name: r, limit: 20/h")
		s.hooks.lanHop = hop
		s.ask(us, 0)
		home := s.home()
		asker := s.agent(next(home))
		for _, stall := range []bucket.Micros{15 * millisecond, 50 * millisecond, 150 * millisecond} {
			s.inflict(Fault{Kind: Freeze, Agent: home.agent}, stall)
			s.passes(next(home), 1)
		}
		expect(t, "failovers", asker.engine.Stats(asker.now()).Failovers, 0)
		for range 25 {
			s.settle()
			s.ask(next(home), 0)
		}
		expect(t, "the timeout after a calm spell", asker.engine.Stats(asker.now()).PeerTimeout, 24*millisecond)
	}
}

func TestAResetClearsWhatABlanketLeaseHasJustAdmitted(t *testing.T) {
	for _, early := range []bool{false, true} { // the home may hear of the reset first
		s := tell(t, fourAgents, "name: r, limit: 600/day")
		s.settle()
		s.ask(us, 0)
		home := s.home()
		s.ask(next(home), 0)
		s.settle()
		expect(t, "the wait of a quiet request", s.ask(next(home), 20).waited, 0)
		s.wait(20 * millisecond)
		claim := s.request(1).request.Claims[0]
		at := s.store.Reset(string(claim.Key), &claim.Policy.Limit, bucket.Day)
		if early {
			s.agent(home).engine.Reset(s.agent(home).now(), string(claim.Key), at)
		}
		s.wait(3 * second)
		expect(t, "left", s.ask(home, 0).Remaining, 600)
	}
}

func TestWhatIsAdmittedAfterAHomeHasDiedUnheardIsNotLost(t *testing.T) {
	for name, spend := range map[string]func(*story, seat){
		"told later":   func(s *story, at seat) { s.ask(at, 15, "user=ann"); s.wait(second); s.ask(at, 15, "user=ann") },
		"told at once": func(s *story, at seat) { s.ask(at, 10, "user=ann"); s.ask(at, 20, "user=ann") },
		"ahead of a peek": func(s *story, at seat) {
			s.ask(at, 15, "user=ann")
			s.ask(at, 0, "user=ann")
			s.ask(at, 15, "user=ann")
		},
		"at a stop": func(s *story, at seat) { s.ask(at, 30, "user=ann"); s.restart(at) },
	} {
		s, home := lent(t, "limit: 600/day")
		s.agent(home).exit(false)
		s.wait(lateSettlement)
		spend(s, next(home))
		s.wait(2 * second)
		expect(t, name+": recorded", s.recorded("user=ann"), 30)
	}
}

func TestAPeekFollowsTheAgentsOwnAdmissionsAfterALull(t *testing.T) {
	s, home := lent(t, "limit: 600/day")
	s.settle()
	expect(t, "the wait of a quiet request", s.ask(next(home), 3, "user=ann").waited, 0)
	expect(t, "left", s.ask(next(home), 0, "user=ann").Remaining, 597)
}

func TestAdmissionsReachAHomeWhoseAnswerToAProbeIsLost(t *testing.T) {
	s, home := lent(t, "limit: 600/day")
	s.settle()
	lost := 0
	s.hooks.peer = func(message *wire.PeerMessage) {
		if message.Result != nil && lost == 0 {
			message.Result.Serial = 0
			lost++
		}
	}
	expect(t, "the wait of a quiet request", s.ask(next(home), 15, "user=ann").waited, 0)
	s.wait(second)
	expect(t, "answers lost", lost, 1)
	expect(t, "recorded", s.recorded("user=ann"), 15)
}

func TestAnAskWhoseAnswerIsLostDoesNotHoldUpItsKeyForGood(t *testing.T) {
	s := tell(t, fourAgents, "name: r, by: [user], limit: 20/h")
	s.settle()
	s.ask(us, 1, "user=ann")
	home, lost := s.home("user=ann"), 0
	s.hooks.peer = func(message *wire.PeerMessage) {
		if message.Answer != nil && lost == 0 {
			message.Answer.ID = 0
			lost++
		}
	}
	asker, boot := s.agent(next(home)), s.agent(home).boot
	whileTheHomeTalks := func(span bucket.Micros) *answer {
		a := s.send(next(home), s.request(1, "user=ann"))
		for range span / millisecond {
			asker.engine.HearPeer(asker.now(), boot, &wire.PeerMessage{Ping: 1})
			s.wait(millisecond)
		}
		return s.await(a)
	}
	between(t, "the wait for the lost answer", whileTheHomeTalks(2*second).waited, 60*millisecond, 70*millisecond)
	between(t, "the next wait", whileTheHomeTalks(second).waited, 1, millisecond)
	expect(t, "failovers", asker.engine.Stats(asker.now()).Failovers, 0)
}
