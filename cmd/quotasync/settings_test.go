package main

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/simulations/testbed"
)

// runProbe runs a command that prints its settings.
func runProbe(t *testing.T, args ...string) cliResult {
	t.Helper()
	probe := &cobra.Command{Use: "probe"}
	word := probe.Flags().String("word", "default", "")
	hosts := probe.Flags().StringSlice("hosts", []string{"default"}, "")
	wait := probe.Flags().Duration("wait-for", time.Second, "")
	loud := probe.Flags().Bool("loud", false, "")
	probe.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Printf("word=%s hosts=%q wait=%v loud=%v\n", *word, *hosts, *wait, *loud)
		slog.Debug("probed")
		return nil
	}
	root := newRootCommand()
	root.AddCommand(probe)
	return runRoot(t, root, append([]string{"probe"}, args...))
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	runProbe(t).expect(t, exitDone, `word=default hosts=["default"]`)
	t.Setenv("QUOTASYNC_CONFIG", testbed.TempFile(t, "c.yaml", "word: file\nhosts: [f, g]\n"))
	t.Setenv("QUOTASYNC_WORD", "")
	runProbe(t).expect(t, exitDone, `word=file hosts=["f" "g"]`)
	t.Setenv("QUOTASYNC_WORD", "env")
	t.Setenv("QUOTASYNC_HOSTS", "d, e,")
	runProbe(t).expect(t, exitDone, `word=env hosts=["d" "e"]`)
	runProbe(t, "--word", "flag", "--hosts", "a,b", "--hosts", "c").expect(t, exitDone, `word=flag hosts=["a" "b" "c"]`)
}

func TestConfigFilesAsPeopleWriteThem(t *testing.T) {
	for name, text := range map[string]string{
		"plain.yaml":    "word: 0660\nhosts:\n  - a\n  - b\nwait-for: 5s\nloud: true\n",
		"windows.conf":  "\ufeff---\r\nWord: 0660\r\nhosts: a, b\r\nwait_for: 5s\r\nloud: Yes\r\n",
		"sections.yaml": "word: all\nsocket: /x\nlog-level:\nversion:\ncheck: {cost: 3}\nprobe: {word: 0660, hosts: [a, b], wait-for: 5s, loud: on}\n",
		"utf16.toml":    "\xff\xfe" + strings.Join(strings.Split("word = '0660'\nhosts = 'a,b'\nwait_for = '5s'\nloud = true\n", ""), "\x00") + "\x00",
		"tabs.json":     "{\n\t\"word\": \"0660\",\n\t\"hosts\": [\"a\", \"b\"],\n\t\"wait-for\": \"5s\",\n\t\"loud\": true\n}",
		"config.toml":   "word = '0660'\nhosts = ['a', 'b']\n[probe]\nwait_for = '5s'\nloud = true\n",
	} {
		t.Run(name, func(t *testing.T) {
			runProbe(t, "--config", testbed.TempFile(t, name, text)).expect(t, exitDone, `word=0660 hosts=["a" "b"] wait=5s loud=true`)
		})
	}
	runProbe(t, "--config", testbed.TempFile(t, "empty.yaml", "# nothing yet\n")).expect(t, exitDone, "word=default")
}

func TestBadSettingsNameTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		"word: a\nwait-for: 60":    `c.yaml:2: wait-for: "60" is not a duration; give a unit`,
		"wrod: a":                  "c.yaml:1: wrod: unknown setting",
		"probe:\n  cost: 1":        "c.yaml:2: probe.cost: unknown setting",
		"loud: maybe":              `c.yaml:1: loud: "maybe" is neither true nor false`,
		"word: [a, b]":             "c.yaml:1: word: want one value, not a list",
		"hosts: [{a: b}]":          "c.yaml: line 1: hosts: want a value or a list",
		"word: a\n---\nword: b":    "c.yaml: line 3: word is set twice",
		"word=a":                   "c.yaml: line 1: want settings as 'key: value'",
		"loud: true\nword: a: b\n": "c.yaml: yaml: line 2",
	} {
		runProbe(t, "--config", testbed.TempFile(t, "c.yaml", text)).expect(t, exitUsage, want)
	}
	runProbe(t, "--config", t.TempDir()+"/gone.yaml").expect(t, exitUsage, "gone.yaml: no such file")
	t.Setenv("QUOTASYNC_WAIT_FOR", "60")
	runProbe(t).expect(t, exitUsage, `QUOTASYNC_WAIT_FOR: "60" is not a duration`)
}

func TestLogLevelAndFormat(t *testing.T) {
	if got := runProbe(t); strings.Contains(got.stderr, "probed") {
		t.Errorf("logged by default: %s", got.stderr)
	}
	t.Setenv("QUOTASYNC_LOG_LEVEL", "DEBUG")
	runProbe(t, "--log-format", "json").expect(t, exitDone, `"level":"DEBUG","msg":"probed"`)
}
