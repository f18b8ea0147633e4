package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/hub/catalog"
	"github.com/quotasync/quotasync/sync/wire"
)

const clientRules = `
sensitive: [api_key]
rules:
  - {name: budget, by: [org], limit: 100/month, plans: {free: 100/month, pro: 900/month}, anchored: true, credits: true}
  - {name: rate, by: [api_key], limit: 10/s}
  - {name: streams, by: [org], concurrent: 2}
`

// A clientHub has clientRules in force.
type clientHub struct {
	*Session
	t    *testing.T
	nats bus.Endpoint
}

func startClientHub(t *testing.T) clientHub {
	t.Parallel()
	redis, nats := testbed.StartRedis(t).Client(), bus.At(testbed.StartNATS(t).URL())
	testbed.Must(t, redis.Set(t.Context(), string(wire.DefaultPrefix)+":{catalog}:v1:opened", 1, 0).Err()) // or commands would wait for agents
	worker, err := hub.Start(hub.Config{NATS: nats, Prefix: wire.DefaultPrefix, Redis: redis, Logger: slog.New(slog.DiscardHandler)})
	testbed.Must(t, err)
	t.Cleanup(worker.Close)
	testbed.Must(t, worker.WaitReady(t.Context()))
	h := clientHub{t: t, nats: nats}
	h.Session = NewSession(h.dial())
	testbed.Must(t, h.pushText(clientRules))
	return h
}

func (h clientHub) dial() *bus.Session {
	conn, err := bus.Dial(h.nats, wire.DefaultPrefix, "test")
	testbed.Must(h.t, err)
	h.t.Cleanup(conn.Close)
	return conn
}

func (h clientHub) pushText(text string) error {
	set, err := rules.Parse(rules.File{Name: "rules.yaml", Data: []byte(text)})
	testbed.Must(h.t, err)
	_, err = h.Push(h.t.Context(), set, PushOptions{IfVersion: catalog.AnyVersion})
	return err
}

func org(value string) Attribute { return Attribute{"org", value} }

func (h clientHub) put(value, body string) error {
	var r ClientRequest
	testbed.Must(h.t, json.Unmarshal([]byte(body), &r))
	_, err := h.PutClient(h.t.Context(), org(value), r)
	return err
}

func (h clientHub) patch(value, body string) error {
	var p ClientPatch
	testbed.Must(h.t, json.Unmarshal([]byte(body), &p))
	_, err := h.PatchClient(h.t.Context(), org(value), p)
	return err
}

// expect takes "" for a client that does not exist.
func (h clientHub) expect(value, want string) {
	h.t.Helper()
	var got []byte
	c, err := h.Profile(h.t.Context(), org(value))
	testbed.Must(h.t, err)
	if c.Exists {
		got, _ = json.Marshal(c.ClientRequest)
	}
	if string(got) != want {
		h.t.Errorf("org=%s is %s, want %s", value, got, want)
	}
}

func (h clientHub) override(value, rule, limit string) error {
	rate, err := rules.ParseAnyLimit(limit)
	if err == nil {
		_, err = h.SetOverride(h.t.Context(), OverrideRequest{Selector: Selector{rule, map[string]string{"org": value}}, Limit: rate})
	}
	return err
}

func (h clientHub) importText(text string) (*ClientImport, error) {
	list, err := h.ReadClientList(h.t.Context(), "c.csv", []byte(text), "")
	if err != nil {
		return nil, err
	}
	return h.ImportClients(h.t.Context(), list, nil)
}

func TestAClientIsPutPatchedAndDeletedAndKeepsItsVersion(t *testing.T) {
	h := startClientHub(t)
	testbed.Must(t, h.put("42", `{"plan":"PRO","limits":{"budget":"1k per month","streams":7},"anchor":"2026-01-31T01:00:00+01:00","version":17}`))
	h.expect("42", `{"plan":"pro","limits":{"budget":"1000/month","streams":"7"},"anchor":"2026-01-31T00:00:00Z","version":17}`)
	testbed.Must(t, h.patch("42", `{"limits":{"budget":null},"anchor":null}`))
	h.expect("42", `{"plan":"pro","limits":{"streams":"7"},"version":17}`)

	for body, kind := range map[string]any{
		`{"version":16}`: new(ConflictError), `{"plan":"gold"}`: new(UnknownNameError), `{"limits":{"budgit":"1/s"}}`: new(UnknownNameError),
		`{"limits":{"budget":5}}`: new(BadRequestError), `{"limits":{"streams":"5/s"}}`: new(BadRequestError), `{"version":-1}`: new(BadRequestError),
		`{"anchor":"1970-01-01T00:00:00Z"}`: new(BadRequestError), `{"scheduled":{"plan":"gold"}}`: new(UnknownNameError),
	} {
		if err := h.put("42", body); !errors.As(err, kind) {
			t.Errorf("%s gave %v, want %T", body, err, kind)
		}
	}
	h.expect("42", `{"plan":"pro","limits":{"streams":"7"},"version":17}`)

	_, err := h.DeleteClient(t.Context(), org("42"), nil)
	testbed.Must(t, err)
	h.expect("42", "")
	if page, err := h.ListClients(t.Context(), ClientQuery{}); err != nil || len(page.Clients) > 0 {
		t.Errorf("listed %+v, %v", page, err)
	}
	if err := h.patch("42", `{"plan":"pro","version":16}`); !isConflict(err) {
		t.Errorf("an older version after a delete gave %v", err)
	}
}

func TestAScheduledChangeWaitsForThePeriodsEndAndLiftsNoLaterBlock(t *testing.T) {
	h := startClientHub(t)
	anchor := time.Now().Add(-time.Hour).UTC().Truncate(time.Second)
	testbed.Must(t, h.put("42", fmt.Sprintf(`{"plan":"pro","limits":{"budget":"5/week"},"anchor":%q,"scheduled":{"plan":"free"}}`, anchor.Format(time.RFC3339))))
	testbed.Must(t, h.override("42", "streams", "0"))
	c, err := h.Profile(t.Context(), org("42"))
	testbed.Must(t, err)
	if next := c.Scheduled; c.Plan != "pro" || !next.At.Equal(anchor.AddDate(0, 0, 7)) || next.Limits["streams"] != "0" {
		t.Errorf("%+v is scheduled as %+v", c, next)
	}

	testbed.Must(t, h.override("43", "streams", "9"))
	soon := time.Now().Add(1500 * time.Millisecond).Format(time.RFC3339)
	testbed.Must(t, h.patch("43", fmt.Sprintf(`{"plan":"pro","scheduled":{"plan":"free","at":%q}}`, soon)))
	testbed.Eventually(t, "the change", func() bool {
		plans, err := h.ListPlans(t.Context(), nil, "free")
		return err == nil && len(plans) == 1
	})
	h.expect("43", `{"plan":"free"}`)
	_, err = h.SetPlan(t.Context(), org("43"), "pro")
	testbed.Must(t, err)
	h.expect("43", `{"plan":"pro"}`)
}

func TestOverridesAndOwnLimitsAreOneThingBeyondTheirBound(t *testing.T) {
	h := startClientHub(t)
	ctx := t.Context()
	full := catalog.Replacement{}
	for i := range 10_000 {
		full.Overrides = append(full.Overrides, rules.Override{Rule: "budget", Clients: []rules.Client{{Attribute: "org", Value: fmt.Sprint(i)}}, Limit: "1/month"})
	}
	testbed.Must(t, h.editor.Replace(ctx, full))
	h.expect("7", `{"limits":{"budget":"1/month"}}`)
	testbed.Must(t, h.override("abuser", "budget", "0/s"))
	h.expect("abuser", `{"limits":{"budget":"0/s"}}`)

	testbed.Must(t, h.put("7", `{"limits":{"streams":3}}`))
	listed, err := h.ListOverrides(ctx, "streams")
	if err != nil || len(listed) != 1 || listed[0].Target() != "streams org=7" {
		t.Errorf("listed %+v, %v", listed, err)
	}
	if all, _ := h.ListOverrides(ctx); len(all) != 10_001 {
		t.Errorf("%d are listed", len(all))
	}
	if err := h.pushText(strings.Replace(clientRules, "concurrent: 2", "limit: 2/s", 1)); err == nil || !strings.Contains(err.Error(), "under 1 own limit") {
		t.Errorf("a change of kind under an own limit gave %v", err)
	}
	if gone, err := h.UnsetOverride(ctx, Selector{"streams", map[string]string{"org": "7"}}); err != nil || !gone.Existed {
		t.Errorf("%+v, %v", gone, err)
	}
	h.expect("7", "")
}

func TestAHundredCommandsSetOverridesAtOnce(t *testing.T) {
	h := startClientHub(t)
	var all sync.WaitGroup
	for i := range 100 {
		own := clientHub{Session: NewSession(h.dial()), t: t}
		all.Go(func() {
			if err := own.override(fmt.Sprint(i), "budget", "5/month"); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if listed, err := h.ListOverrides(t.Context()); len(listed) != 100 {
		t.Errorf("%d are listed, %v", len(listed), err)
	}
}

func TestAnOlderVersionNeverWins(t *testing.T) {
	h := startClientHub(t)
	const versions, callers = 200, 20
	conns, order := []*bus.Session{h.conn, h.dial()}, rand.New(rand.NewPCG(1, 2)).Perm(versions)
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for i := caller; i < versions; i += callers {
				r := ClientRequest{Version: new(int64(order[i])), Limits: map[string]Limit{"streams": Limit(fmt.Sprint(order[i]))}}
				if _, err := NewSession(conns[caller%2]).PutClient(t.Context(), org("42"), r); err != nil && !isConflict(err) {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	h.expect("42", `{"limits":{"streams":"199"},"version":199}`)
}

func TestAnImportIsAllOrNothingAndIsListedInPages(t *testing.T) {
	h := startClientHub(t)
	text := "Org,Plan,Budget limit,version\n"
	for i := range 500 {
		text += fmt.Sprintf("acme%d,%s,%d/month,5\n", i, []string{"pro", ""}[i%2], i)
	}
	if done, err := h.importText(text); err != nil || done.Added != 500 {
		t.Fatalf("%+v, %v", done, err)
	}
	if _, err := h.importText("org,plan,version\nnew,pro,1\nacme3,pro,4\n"); err == nil || !strings.Contains(err.Error(), "c.csv:3: org=acme3 has version 5") {
		t.Errorf("an older version gave %v", err)
	}
	h.expect("new", "")
	if done, err := h.importText("org,budget\nacme1,\nacme2,2/month\nacme4,9/month\n"); err != nil || done.Tally != (catalog.Tally{Changed: 1, Removed: 1, Unchanged: 1}) {
		t.Errorf("%+v, %v", done, err)
	}
	_, err := h.PutClient(t.Context(), Attribute{"api_key", "sk_live_0123456789abcdef"}, ClientRequest{Plan: "free"})
	testbed.Must(t, err)

	for q, want := range map[ClientQuery]int{
		{}: 500, {Plan: "PRO"}: 250, {Prefix: "acme49"}: 11, {Attribute: "api_key"}: 1, {Prefix: "sk_liv"}: 1, {Prefix: "sk_live_0"}: 0, {Prefix: "sk_live_0123456789abcdef"}: 1,
	} {
		var values []string
		for q.Limit = 70; ; {
			page, err := h.ListClients(t.Context(), q)
			testbed.Must(t, err)
			for _, c := range page.Clients {
				values = append(values, c.Value)
			}
			if q.After = page.Next; q.After == "" {
				break
			}
		}
		if len(values) != want || len(distinct(values)) != want || slices.Contains(values, "sk_live_0123456789abcdef") {
			t.Errorf("%+v lists %d clients, want %d", q, len(values), want)
		}
	}
	if _, err := h.ListClients(t.Context(), ClientQuery{After: "x"}); !errors.As(err, new(BadRequestError)) {
		t.Errorf("a made-up cursor gave %v", err)
	}
}

func TestARestoreKeepsLaterGrantsVoidsAndVersions(t *testing.T) {
	h := startClientHub(t)
	ctx := t.Context()
	grant := func(value, id string) {
		_, err := h.AddCredit(ctx, org(value), CreditRequest{ID: id, Rule: "budget", Amount: 10})
		testbed.Must(t, err)
	}
	testbed.Must(t, h.put("42", `{"plan":"pro","limits":{"streams":3},"version":1}`))
	grant("42", "kept")
	grant("42", "voided")
	backup, err := h.TakeBackup(ctx)
	testbed.Must(t, err)
	data, _ := json.Marshal(backup)

	testbed.Must(t, h.put("42", `{"limits":{"streams":4},"version":2}`))
	_, err = h.VoidCredit(ctx, org("42"), "voided")
	testbed.Must(t, err)
	grant("42", "later")
	grant("43", "other")
	for round := range 2 {
		done, err := h.Restore(ctx, "b", data, RestoreOptions{})
		testbed.Must(t, err)
		if want := []string{"changes own limit streams org=42 from 4 concurrent to 3 concurrent"}[round:]; !slices.Equal(done.Undone, want) {
			t.Errorf("undone: %q", done.Undone)
		}
		h.expect("42", `{"plan":"pro","limits":{"streams":"3"},"version":2}`)
		for value, want := range map[string][2]int{"42": {3, 20}, "43": {1, 10}} {
			credits, err := h.ListCredits(ctx, org(value))
			left := 0
			for _, c := range credits {
				left += int(c.Left)
			}
			if [2]int{len(credits), left} != want {
				t.Errorf("org=%s has %+v, %v", value, credits, err)
			}
		}
	}

	backup.Clients = nil
	data, _ = json.Marshal(backup)
	_, err = h.Restore(ctx, "a released backup", data, RestoreOptions{})
	testbed.Must(t, err)
	h.expect("42", `{"plan":"pro","limits":{"streams":"3"},"version":2}`)
}

func TestARepeatedWriteDoesNotPutOffAChangeThatHasBegun(t *testing.T) {
	h := startClientHub(t)
	testbed.Must(t, h.put("42", `{"plan":"free","version":5}`)) // as the next write left it, once its period had ended
	testbed.Must(t, h.put("42", `{"plan":"pro","scheduled":{"plan":"free"},"version":5}`))
	h.expect("42", `{"plan":"free","version":5}`)
	testbed.Must(t, h.put("42", `{"plan":"pro","scheduled":{"plan":"free"},"version":6}`))
	if c, err := h.Profile(t.Context(), org("42")); err != nil || c.Plan != "pro" {
		t.Errorf("a later version gives %+v, %v", c, err)
	}
	if err := h.patch("42", `{"limits":{"budget":"5/month until 2020-01-01T00:00:00Z"}}`); !errors.As(err, new(BadRequestError)) {
		t.Errorf("a limit that has ended gives %v", err)
	}
}

func TestAPeriodEndsByTheSetThatKnowsTheClientsAttribute(t *testing.T) {
	parse := func(text string) *rules.Set {
		set, err := rules.Parse(rules.File{Name: "rules.yaml", Data: []byte(text)})
		testbed.Must(t, err)
		return set
	}
	known := summarise(parse(clientRules), parse("rules: [{name: own, by: [ws], limit: 9/month, anchored: true}]"))
	p := &rules.Profile{Client: rules.Client{Attribute: "ws", Value: "4"}, Anchor: time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)}
	if end := known.periodEnd(p, p.Anchor.AddDate(0, 0, 1)); !end.Equal(p.Anchor.AddDate(0, 1, 0)) {
		t.Errorf("it ends at %v", end)
	}
}
