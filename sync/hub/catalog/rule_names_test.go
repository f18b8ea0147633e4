package catalog

import (
	"slices"
	"strings"
	"testing"

	"github.com/quotasync/quotasync/sync/wire"
)

func TestRuleNamesAreThoseOfThePushedSetAndOfAgentsFiles(t *testing.T) {
	r := newRig(t)
	r.push(limited(1) + strings.Repeat("\n# more than one chunk", 10_000))
	own := parse("rules: [{name: login, by: [ip], limit: 5/min}]")
	entry := Entry{Agent: Agent{ID: "a", OwnRules: own.Version()}}
	r.list(entry)
	names := NewRuleNames(NewService(ServiceConfig{Prefix: wire.DefaultPrefix, Redis: r.store.redis, Roster: r.visitRoster}))
	if got, err := names.List(r.ctx); err == nil {
		t.Errorf("got %q before the agent had sent its outline", got)
	}
	if _, _, err := r.agent.CheckIn(r.ctx, entry, func() []byte { return own.Outline().Data }); err != nil {
		t.Fatal(err)
	}
	if got := must(names.List(r.ctx)); !slices.Equal(got, []string{"api", "login"}) {
		t.Errorf("got %q", got)
	}
}
