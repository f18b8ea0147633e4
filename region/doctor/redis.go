package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/hub/room"
)

const (
	// nearlyFull is the share of its budget from which QuotasyncRedisNearlyFull fires too. One flooded rule stops short of it.
	nearlyFull = 0.88
	moreMemory = "Raise maxmemory, or --redis-max-memory. Do not turn on eviction."
)

// redisSymptoms are in the errors of a worker's checks.
var redisSymptoms = []symptom{
	{[]string{"quotasync needs Redis"}, Fault, "redis_too_old", "Upgrade Redis, or use Valkey."},
	{[]string{"NOAUTH ", "WRONGPASS "}, Fault, "redis_login", "Check --redis-user and --redis-password-file against the server's ACL."},
	{[]string{"NOPERM ", "The user executing the script", "unknown command"}, Fault, "redis_acl", "Give the user the ACL in docs/reference/redis.md, on every server."},
	{[]string{"READONLY ", "MOVED ", "CROSSSLOT "}, Fault, "redis_not_primary", "Have --redis name the primary, its Sentinels, or a cluster as redis+cluster://."},
	{[]string{"OOM "}, Fault, "redis_full", moreMemory},
	{[]string{"MISCONF "}, Fault, "redis_disk", "Free Redis's disk. Its log says which write fails."},
	{[]string{"NOREPLICAS ", "--redis-wait"}, Fault, "redis_replicas", "Start the replicas, or lower --redis-wait and min-replicas-to-write."},
	{[]string{"x509: ", "tls: "}, Fault, "redis_tls", "Check --redis-ca-file, --redis-server-name and the client certificate."},
	{[]string{"out of reach"}, Fault, "redis_unreachable", "Run redis-cli --cluster check."},
}

// stores returns each account of Redis, under the name of whoever gave it.
func (d *deployment) stores() []hub.Status {
	all := slices.DeleteFunc(slices.Clone(d.workers), func(w hub.Status) bool { return w.Redis == "" && !w.Standby })
	if d.Redis != nil {
		all = append(all, *d.Redis)
		all[len(all)-1].Name = direct
	}
	return all
}

func judgeRedis(f *findings, d *deployment) {
	var versions, accepted []string
	var memory room.Status
	reached := false
	for _, s := range d.stores() {
		if s.RedisError != "" {
			if !f.match(redisSymptoms, s.Name, s.RedisError) {
				f.fault("redis_unreachable", s.Name, s.RedisError, "Start Redis, open the way to it, or correct --redis. With Sentinel, wait for the failover.")
			}
			continue // the rest may be from long ago
		}
		for _, reason := range s.Degraded {
			if s.Webhook == nil || !slices.Contains(s.Webhook.Problems, reason) {
				f.match(redisSymptoms, s.Name, reason)
			}
		}
		if s.Redis == "" && s.Standby { // an earlier release tells only its excuse
			continue
		}
		reached, accepted = true, append(accepted, judgeRisks(f, &s)...)
		for _, p := range s.RedisPrimaries {
			versions = append(versions, p.Version)
			if p.Replicas != nil && *p.Replicas < s.RedisWait {
				f.match(redisSymptoms, p.Server, fmt.Sprintf("it has %s, and --redis-wait is %d", userfile.Plural(*p.Replicas, "replica"), s.RedisWait))
			}
		}
		judgeRules(f, &s.Room)
		if s.Room.UsedBytes > 0 && (memory.UsedBytes == 0 || s.Name != direct) { // only a worker is sure to know its --redis-max-memory
			memory = s.Room
		}
	}
	if !reached {
		if len(f.all) == 0 {
			d.skipForHub(f, "--redis")
		}
		return
	}
	found := []string{"version " + cmp.Or(distinct(versions), "not told"), judgeMemory(f, &memory)}
	if len(accepted) > 0 {
		found = append(found, "accepted risks: "+distinct(accepted))
	}
	f.pass("%s", strings.Join(found, "; "))
}

// judgeRisks returns the kinds that the operator has accepted.
func judgeRisks(f *findings, s *hub.Status) (accepted []string) {
	for _, risk := range s.RedisWarnings {
		text, remedy, _ := strings.Cut(risk.Message, "; ")
		action := fmt.Sprintf("In Redis, %s. Or give --redis-accept-risk %s to every worker, and to doctor.", remedy, risk.Kind)
		switch {
		case risk.Accepted:
			accepted = append(accepted, risk.Kind)
		case risk.Kind == "eviction":
			f.fault("redis_evicts", risk.Server, text, action)
		case risk.Kind == "no_persistence":
			f.warn("redis_no_persistence", risk.Server, text, action)
		default:
			f.add(Skipped, "", risk.Server, text, action)
		}
	}
	return accepted
}

func judgeRules(f *findings, s *room.Status) {
	for _, h := range s.Rules {
		if h.OutOfRoom {
			f.fault("rule_out_of_room", "rule "+h.Rule, fmt.Sprintf("it has no room for more %s, so %s", h.Kind, h.Kind.Consequence()),
				"A flood needs no action. If the clients are real, raise maxmemory or --redis-max-memory.")
		}
	}
	if s.ShedError != "" {
		f.warn("redis_cannot_shed", "", "room is needed, and buckets cannot be shed: "+s.ShedError, "Add +scan to the workers' ACL.")
	}
}

// judgeMemory returns it in words.
func judgeMemory(f *findings, s *room.Status) string {
	const mebibyte = 1 << 20
	used := fmt.Sprintf("%.1f MiB used", float64(s.UsedBytes)/mebibyte)
	switch {
	case s.UsedBytes == 0:
		f.skip("the room is not checked, as the memory in use is not told", "Allow the command INFO, and upgrade the workers.")
		return "memory not told"
	case s.BudgetBytes == 0:
		f.warn("redis_unbounded", "", "its memory has no bound, so a flood of keys can fill the host", "Set maxmemory, or give every worker --redis-max-memory.")
		return used
	}
	used += fmt.Sprintf(" of %.1f MiB", float64(s.BudgetBytes)/mebibyte)
	if float64(s.UsedBytes) > nearlyFull*float64(s.BudgetBytes) {
		f.fault("redis_full", "", used+", and from 90% new buckets are refused", moreMemory)
	}
	return used
}

// distinct lists each text once, but for the empty one.
func distinct(texts []string) string {
	sorted := slices.Compact(slices.Sorted(slices.Values(texts)))
	return strings.Join(slices.DeleteFunc(sorted, func(text string) bool { return text == "" }), ", ")
}
