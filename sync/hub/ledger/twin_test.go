package ledger

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/wire"
)

const twinSteps = 180

var twinSeeds = flag.Uint64("twin-seeds", 44, "how many worlds to compare the scripts and their twin in")

func TestScriptsEqualTheirGoTwin(t *testing.T) {
	t.Parallel()
	client := testbed.StartRedis(t).Client()
	var branches branchTracker
	settle, beat, drain := branches.track(lua.Settle()), branches.track(lua.Beat()), branches.track(lua.Drain())
	retire := branches.track(lua.Retire())
	for seed := range *twinSeeds {
		pair := newTwins(t, client, seed)
		pair.redis.retire = onTestClock(t, retire)
		pair.redis.settle, pair.redis.beat, pair.redis.drain = onTestClock(t, settle), onTestClock(t, beat), onTestClock(t, drain)
		pair.run(twinSteps)
	}
	// A record that cannot be read has no twin, and a test of its own.
	for _, branch := range branches.missed(t, client, "if stored and form ~= FULL and form ~= SOLO then", "if not ok then") {
		t.Errorf("no seed reaches the branch %q: teach the world to", branch)
	}
}

func TestUnchangedScriptsEqualTheirGoTwin(t *testing.T) {
	t.Parallel()
	client := testbed.StartRedis(t).Client()
	for seed := range uint64(4) {
		pair := newTwins(t, client, 1+seed)
		pair.realTime = true
		pair.run(60)
	}
}

// onTestClock makes a script read the time from a key.
func onTestClock(t *testing.T, script string) *redis.Script {
	t.Helper()
	const call = "redis.call('TIME')"
	if strings.Count(script, call) != 1 {
		t.Fatalf("want one %s in the script", call)
	}
	return redis.NewScript(strings.Replace(script, call, "{ 0, redis.call('GET', 'test:clock') }", 1))
}

// A branchTracker makes scripts mark each branch that they take in a bitmap.
type branchTracker struct{ branches []string }

func (b *branchTracker) track(script string) string {
	lines := strings.Split(script, "\n")
	function := ""
	for i, line := range lines {
		code, _, _ := strings.Cut(line, "--")
		if code = strings.TrimSpace(code); strings.HasPrefix(code, "local function") {
			function = code
		}
		if !strings.HasSuffix(code, " then") && code != "else" && !strings.HasPrefix(code, "while ") {
			continue
		}
		name := function + ": " + code
		if !slices.Contains(b.branches, name) {
			b.branches = append(b.branches, name)
		}
		lines[i] = fmt.Sprintf("%s reach(%d)", code, slices.Index(b.branches, name))
	}
	return `local reached_already = {}
local function reach(n)
  if not reached_already[n] then reached_already[n] = redis.call('SETBIT', 'test:reached', n, 1) end
end
` + strings.Join(lines, "\n")
}

func (b *branchTracker) missed(t *testing.T, client *redis.Client, excused ...string) (missed []string) {
	for i, name := range b.branches {
		_, code, _ := strings.Cut(name, ": ")
		if client.GetBit(t.Context(), "test:reached", int64(i)).Val() == 0 && !slices.Contains(excused, code) {
			missed = append(missed, name)
		}
	}
	t.Logf("%d branches, %d missed", len(b.branches), len(missed))
	return missed
}

// twins are the two stores, given the same batches at the same times.
type twins struct {
	t      *testing.T
	seed   uint64
	step   int
	world  *world
	client *redis.Client
	redis  *Redis
	memory *Memory
	now    bucket.Micros
	// realTime makes the twin follow Redis's own clock.
	realTime bool
	earlier  map[string]earlierRecord
}

type earlierRecord struct {
	record *record
	stored string
}

func newTwins(t *testing.T, client *redis.Client, seed uint64) *twins {
	p := &twins{t: t, seed: seed, world: newWorld(seed), client: client, earlier: map[string]earlierRecord{}}
	p.now = bucket.Micros(time.Date(2028, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()) + upTo(p.world, bucket.Year)
	p.redis = NewRedis(client, wire.Prefix(fmt.Sprint("seed", seed)), func(string, time.Duration) {})
	p.must(flattenScript.Load(t.Context(), client).Err())
	p.memory = NewMemory(func() bucket.Micros { return p.now })
	return p
}

func (p *twins) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("seed %d, step %d: %v", p.seed, p.step, err)
	}
}

func same[T any](p *twins, what string, inLua, inGo T) {
	p.t.Helper()
	if !reflect.DeepEqual(inLua, inGo) {
		p.t.Fatalf("seed %d, step %d: %s differs\nLua %+v\n Go %+v", p.seed, p.step, what, inLua, inGo)
	}
}

func (p *twins) pass(span bucket.Micros) {
	if !p.realTime {
		p.now += span
		p.must(p.client.Set(p.t.Context(), "test:clock", int64(p.now), 0).Err())
	}
}

func (p *twins) run(steps int) {
	w := p.world
	for p.step = 0; p.step < steps; p.step++ {
		p.pass(w.pause(p.now))
		if w.chance(3) || w.regions > wire.MaxRegions && p.step > steps*2/3 {
			p.drain()
		}
		agent, batch := w.batch(p.now)
		p.must(new(wire.Batch).Decode(batch.Append(nil)))
		if w.plain {
			p.rollBackSometimes(batch)
		}
		if len(batch.Reports) > 1 && w.chance(1) { // Redis loses a key
			delete(p.memory.data.records, batch.Reports[0].Key)
			p.must(p.client.Del(p.t.Context(), keyOf(p.redis, batch.Reports[0].Key)).Err())
		}
		pulse := p.beat(batch)
		if lag := w.lag(p.now); lag > 0 {
			p.pass(lag)
		}
		if verdicts := p.settle(pulse, batch); agent != nil && w.chance(85) {
			agent.hear(batch, verdicts)
		}
		if p.step == steps*9/10 && !p.realTime {
			p.reset(batch)
		}
	}
}

// rollBackSometimes remembers a record, or puts an earlier one back as a failover would.
func (p *twins) rollBackSometimes(batch *wire.Batch) {
	for _, report := range batch.Reports {
		r, key := p.memory.data.records[report.Key], keyOf(p.redis, report.Key)
		if old, ok := p.earlier[key]; ok && p.world.chance(3) {
			p.memory.data.records[report.Key] = old.record.clone()
			p.must(p.client.Set(p.t.Context(), key, old.stored, 0).Err())
		} else if r != nil && p.world.chance(20) {
			p.earlier[key] = earlierRecord{r.clone(), p.client.Get(p.t.Context(), key).Val()}
		}
	}
}

func (p *twins) drain() {
	crowded := p.world.regions > wire.MaxRegions
	for range 1 + p.world.regions/wire.MaxRegions {
		region, drained := p.world.region(), crowded || p.world.chance(40)
		inLua, luaErr := p.redis.Drain(p.t.Context(), region, drained)
		inGo, goErr := p.memory.Drain(p.t.Context(), region, drained)
		same(p, "refusal to drain", luaErr != nil, goErr != nil)
		same(p, "regions after a drain", fmt.Sprint(inLua), fmt.Sprint(inGo))
	}
}

func (p *twins) beat(batch *wire.Batch) Pulse {
	ctx := p.t.Context()
	if _, kept := p.memory.data.agents[batch.Boot]; !kept { // swept for good, even if the clock is set back
		p.must(p.client.HDel(ctx, p.redis.fleetKey(), markField(batch.Boot)).Err())
	}
	if batch.Seq%7 == 0 {
		batch.Cargo = &wire.Cargo{Entry: []byte("entry"), FinalSeq: batch.Seq - p.world.Int64N(2)} // roster_test.go compares entries
	}
	if other := pick(p.world, p.world.agents...).Boot; batch.Seq%14 == 0 && other != batch.Boot && p.memory.data.agents[other].heardAt > p.now-bucket.Minute {
		batch.Cargo.Ended = []int64{other}
	}
	inLua, err := p.redis.Beat(ctx, batch)
	if p.must(err); p.realTime {
		p.now = inLua.Now
	}
	held := slices.Collect(maps.Keys(p.memory.data.records))
	inGo, err := p.memory.Beat(ctx, batch)
	p.must(err)
	same(p, "pulse", inLua, inGo)
	boots := append([]int64{batch.Boot}, cargoOf(batch).Ended...)
	runsInLua, err := p.redis.Runs(ctx, boots)
	p.must(err)
	runsInGo, _ := p.memory.Runs(ctx, boots)
	same(p, "runs", runsInLua, runsInGo)
	for _, key := range held {
		if p.memory.data.records[key] == nil { // expired for good, even if the clock is set back
			p.must(p.client.Del(ctx, keyOf(p.redis, key)).Err())
		}
	}
	return inGo
}

func (p *twins) settle(pulse Pulse, batch *wire.Batch) []Verdict {
	round := &Round{Batch: batch, Regions: pulse.Regions, Reclaim: p.world.reclaim, BeatAt: pulse.Now, Since: pulse.Since}
	if p.step%11 == 10 && !p.realTime { // the worker stalled
		round.BeatAt -= 2 * bucket.Second
	}
	if p.step%9 == 8 && !p.realTime {
		round.Barred = slices.Repeat([]bool{true}, len(batch.Reports))
	}
	inLua, err := p.redis.Settle(p.t.Context(), pulse.Now, round)
	p.must(err)
	for _, v := range inLua {
		if p.realTime && v.Grant.Status == wire.Settled {
			p.now = v.Grant.View.At
		}
	}
	inGo, err := p.memory.Settle(p.t.Context(), pulse.Now, round)
	p.must(err)
	same(p, "number of verdicts", len(inLua), len(inGo))
	reply, notices := wire.Reply{Boot: batch.Boot, Now: pulse.Now, Regions: pulse.Regions}, wire.Notices{}
	for i, v := range inGo {
		if report := &batch.Reports[i]; !reflect.DeepEqual(inLua[i], v) {
			same(p, fmt.Sprintf("the verdict on %+v under %+v", *report, *report.Limit), inLua[i], v)
		}
		reply.Grants = append(reply.Grants, v.Grant)
		if v.Notify {
			notices.Notices = append(notices.Notices, wire.Notice{View: v.Grant.View, Rivals: v.Rivals, FullIn: v.FullIn})
		}
	}
	// An agent must be able to read whatever the ledger says.
	p.must(new(wire.Reply).Decode(reply.Append(nil)))
	p.must(new(wire.Notices).Decode(notices.Append(nil)))
	var retirees []Retiree
	for i, v := range inGo {
		if len(v.Dormant) > 0 && p.step%5 == 4 && !p.realTime {
			retirees = append(retirees, Retiree{Key: batch.Reports[i].Key, Dormant: v.Dormant[0]})
		}
	}
	p.must(p.redis.Retire(p.t.Context(), retirees))
	p.must(p.memory.Retire(p.t.Context(), retirees))
	p.compareRecords(batch, inGo)
	return inGo
}

func (p *twins) compareRecords(batch *wire.Batch, verdicts []Verdict) {
	ctx, pipe := p.t.Context(), p.client.Pipeline()
	stored, ttls := map[int]*redis.Cmd{}, map[int]*redis.Cmd{}
	for i, report := range batch.Reports {
		key := keyOf(p.redis, report.Key)
		stored[i], ttls[i] = flattenScript.EvalSha(ctx, pipe, []string{key}), pipe.Do(ctx, "PTTL", key)
		pipe.Persist(ctx, key) // the TTL runs in real time
	}
	_, err := pipe.Exec(ctx)
	p.must(err)
	for i, report := range batch.Reports {
		r := cmp.Or(p.memory.data.records[report.Key], new(record))
		text, _ := stored[i].Text()
		inLua, inGo := strings.Split(text, "|"), flattenRecord(r)
		for j := range min(len(inLua), len(inGo)) {
			same(p, inGo[j].name, inLua[j], inGo[j].value)
		}
		same(p, "number of stored fields", len(inLua), len(inGo))
		ttl, _ := ttls[i].Int64()
		if want := int64((r.until-p.now)/bucket.Millisecond) + 1; verdicts[i].Grant.Status == wire.Settled &&
			(ttl <= 0 || ttl > want || ttl < want-testbed.Patience.Milliseconds()) {
			p.t.Fatalf("seed %d, step %d: TTL is %d ms, want %d", p.seed, p.step, ttl, want)
		}
	}
}

func keyOf(store *Redis, key string) string {
	return store.recordKey(xxhash.Sum64String(key)%tags, key)
}

// flattenScript lists a stored record's fields, expired or not, with each list behind its length.
var flattenScript = redis.NewScript(func() string {
	reader, _, _ := strings.Cut(lua.Inspect(), "-- Reads the record that an operator asks about")
	return reader + `now = 0
local stored = redis.call('GET', KEYS[1])
local r, out = read_record(stored), {}
assert(not stored or stored == (is_solo(r) and pack_solo(r) or pack_full(r)), 'a short path wrote other bytes than save_record would')
local function add(v)
  out[#out + 1] = type(v) == 'table' and #v or type(v) == 'number' and string.format('%.17g', v) or tostring(v)
  for _, item in ipairs(type(v) == 'table' and v or {}) do add(item) end
end
local function in_order(fields, names)
  local list, count = {}, 0
  for name in string.gmatch(names, '%S+') do list[#list + 1] = fields[name] end
  for _ in pairs(fields) do count = count + 1 end
  assert(count == #list, 'a field is not compared')
  return list
end
for i, a in ipairs(r.accounts) do
  r.accounts[i] = in_order(a, [[boot incarnation region weight strict active seq seen used released refunded count burst
    lease target need told credit aside returnable aside_at written_off idle replayed_at restored held passed held_until]])
end
local former = r.former or { count = 0, burst = 0, used = 0, at = 0, carry = 0 }
local gap, slower, freed = { r.gap_from, r.gap_to, r.gap_used }, r.slower or { count = 0, used = 0 }, r.freed
r.former, r.gap_from, r.gap_to, r.gap_used, r.slower, r.freed = nil, nil, nil, nil, nil, nil
for _, v in ipairs(in_order(r, [[used at carry log count burst born updated expires spender_boot spender_incarnation
  refunded_at restored notice_at notice_level unnoticed accounts reset_at]])) do add(v) end
for _, v in ipairs(in_order(former, 'count burst used at carry')) do add(v) end
for _, v in ipairs(gap) do add(v) end
for _, v in ipairs(in_order(slower, 'count used')) do add(v) end
add(freed)
return table.concat(out, '|')`
}())

type storedField struct{ name, value string }

// flattenRecord lists the twin's fields in the order of their declaration.
// It uses reflection, so that a field added on one side only cannot go unnoticed.
func flattenRecord(r *record) []storedField {
	var fields []storedField
	var add func(name string, v reflect.Value)
	add = func(name string, v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for i := range v.NumField() {
				add(v.Type().Field(i).Name, v.Field(i))
			}
		case reflect.Slice:
			accounts, length := v.Type() == reflect.TypeFor[[]account](), v.Len()
			if !accounts {
				length *= 2 // a log is flat
			}
			fields = append(fields, storedField{"length of " + name, strconv.Itoa(length)})
			for i := range v.Len() {
				start := len(fields)
				if add(name, v.Index(i)); accounts {
					fields = slices.Insert(fields, start, storedField{"length of an account", strconv.Itoa(len(fields) - start)})
				}
			}
		case reflect.Bool:
			fields = append(fields, storedField{name, strconv.FormatBool(v.Bool())})
		case reflect.String:
			fields = append(fields, storedField{name, v.String()})
		default:
			fields = append(fields, storedField{name, strconv.FormatInt(v.Int(), 10)})
		}
	}
	add("record", reflect.ValueOf(*r))
	return fields
}
