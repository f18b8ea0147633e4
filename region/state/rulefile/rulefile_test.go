package rulefile

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
)

var must = testbed.Must

// An agent records what its follower tells it.
type agent struct {
	*Follower
	set     atomic.Pointer[rules.Set]
	refused atomic.Bool
}

func follow(t *testing.T, path, stateDir string) (*agent, error) {
	a := new(agent)
	follower, err := Start(Config{
		Path: path, StateDir: stateDir, Logger: slog.New(slog.DiscardHandler),
		OnChange: a.set.Store, OnRefusal: func(err error) { a.refused.Store(err != nil) },
	})
	if err == nil {
		a.Follower = follower
		t.Cleanup(a.Close)
	}
	return a, err
}

func (a *agent) rule() string {
	if all := a.set.Load().Rules(); len(all) > 0 {
		return all[0].Name
	}
	return ""
}

func (a *agent) waitFor(t *testing.T, rule string, refused bool) {
	t.Helper()
	testbed.Eventually(t, "rule "+rule, func() bool { return a.rule() == rule && a.refused.Load() == refused })
}

func TestFollowsARenameAndADeletion(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "rules.yaml")
	testbed.WriteFile(t, path, ruleText("first"))
	a, err := follow(t, path, "")
	must(t, err)
	testbed.WriteFile(t, path+"~", ruleText("renamed"))
	must(t, os.Rename(path+"~", path))
	a.waitFor(t, "renamed", false)
	must(t, os.Remove(path))
	a.waitFor(t, "renamed", true)
	testbed.WriteFile(t, path, ruleText("back"))
	a.waitFor(t, "back", false)
}

func TestFollowsAConfigMapUntilItIsEmptied(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	publish := func(name string) {
		testbed.WriteFile(t, filepath.Join(dir, ".."+name, "rules.yaml"), ruleText(name))
		must(t, os.Symlink(".."+name, filepath.Join(dir, "..data_tmp")))
		must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	publish("first")
	must(t, os.Symlink("..data/rules.yaml", filepath.Join(dir, "rules.yaml")))
	a, err := follow(t, dir, dir) // the saved set must not be taken for a rule file
	must(t, err)
	publish("second")
	a.waitFor(t, "second", false)
	must(t, os.Remove(filepath.Join(dir, "rules.yaml")))
	a.waitFor(t, "second", true)
}

func TestRestartsFromTheLastGoodSet(t *testing.T) {
	t.Parallel()
	path, stateDir := filepath.Join(t.TempDir(), "rules.yaml"), filepath.Join(t.TempDir(), "new")
	testbed.WriteFile(t, path, ruleText("first"))
	a, err := follow(t, path, stateDir)
	must(t, err)
	for _, text := range []string{ruleText("second"), "rules: ["} {
		testbed.WriteFile(t, path, text)
		if a.Reload(); a.rule() != "second" {
			t.Fatalf("%s is in force after reloading %q", a.rule(), text)
		}
	}
	a.Close()

	a, err = follow(t, path, stateDir)
	must(t, err)
	a.waitFor(t, "second", true)
	testbed.WriteFile(t, path, ruleText("mended"))
	a.waitFor(t, "mended", false)
}

func TestSavingIsRetried(t *testing.T) {
	t.Parallel()
	path, stateDir := filepath.Join(t.TempDir(), "rules.yaml"), filepath.Join(t.TempDir(), "state")
	testbed.WriteFile(t, path, ruleText("saved"))
	testbed.WriteFile(t, stateDir, "in the way")
	_, err := follow(t, path, stateDir)
	must(t, err)
	must(t, os.Remove(stateDir))
	testbed.Eventually(t, "the saved set", func() bool {
		_, err := loadSaved(stateDir)
		return err == nil
	})
}

func TestSavedSample(t *testing.T) {
	set, err := loadSaved("testdata")
	must(t, err)
	dir := t.TempDir()
	must(t, save(dir, set))
	want, err := os.ReadFile(filepath.Join("testdata", savedName))
	must(t, err)
	if got, err := os.ReadFile(filepath.Join(dir, savedName)); err != nil || string(got) != string(want) || set.Rules()[0].Name != "saved" {
		t.Errorf("saved %s, %v; want %s", got, err, want)
	}
}

func TestStartFailsWithNoGoodSet(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gone.yaml")
	for saved, want := range map[string]string{
		"":                     "no such file",
		`{"version":1,"files"`: "is damaged",
		`{"version":1}`:        "holds no rule file",
		`{"version":2}`:        "has version 2, want 1",
	} {
		stateDir := t.TempDir()
		if saved != "" {
			testbed.WriteFile(t, filepath.Join(stateDir, savedName), saved)
		}
		if _, err := follow(t, path, stateDir); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("saved %q: got %v, want %s", saved, err, want)
		}
	}
}

func TestFollowsASubfolderAndKeepsItsLimitsThroughASlip(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(key, more string) {
		testbed.WriteFile(t, filepath.Join(dir, "team", "search.yaml"),
			"domain: search\ndescriptors: [{key: "+key+", rate_limit: {unit: second, requests_per_unit: 1}}]\n"+more)
	}
	testbed.WriteFile(t, filepath.Join(dir, "rules.yaml"), "rules: []")
	write("first", "")
	a, err := follow(t, dir, "")
	must(t, err)
	write("second", "")
	a.waitFor(t, "search.second", false)
	write("third", "brust: 1")
	a.waitFor(t, "search.second", true)

	testbed.WriteFile(t, filepath.Join(dir, "mail"), "domain: mail\ndescriptors: [{key: k, rate_limit: {unlimited: true}}]")
	must(t, os.RemoveAll(filepath.Join(dir, "team")))
	a.waitFor(t, "mail.k", false)
	testbed.WriteFile(t, filepath.Join(dir, "mail"), "")
	a.waitFor(t, "mail.k", true)
}

func TestWarningsAreLoggedAtLoad(t *testing.T) {
	var log strings.Builder
	follower, err := Start(Config{
		Path:     testbed.TempFile(t, "rules.yaml", "rules: [{name: a, limit: 1/s, match: {method: GET}}]"),
		OnChange: func(*rules.Set) {}, OnRefusal: func(error) {}, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	must(t, err)
	if follower.Close(); !strings.Contains(log.String(), "leaves HEAD free") {
		t.Errorf("the log is %q", log.String())
	}
}
