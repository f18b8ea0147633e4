package main

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/simulations/rigs/testbed"
)

// runProbe runs a command that prints its settings.
func runProbe(t *testing.T, args ...string) cliResult {
	t.Helper()
	probe := &cobra.Command{Use: "probe"}
	word := probe.Flags().String("word", "default", "")
	hosts := probe.Flags().StringSlice("hosts", []string{"default"}, "")
	wait := probe.Flags().Duration("wait-for", time.Second, "")
	loud := probe.Flags().Bool("loud", false, "")
	count, mode := probe.Flags().Int("count", 0, ""), new(octalMode)
	probe.Flags().Var(mode, "mode", "")
	probe.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Printf("word=%s hosts=%q wait=%v loud=%v count=%d mode=%v\n", *word, *hosts, *wait, *loud, *count, mode)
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
		"wrod: a":                  `c.yaml:1: wrod: unknown setting: did you mean "word"?`,
		"probe:\n  cost: 1":        "c.yaml:2: probe.cost: unknown setting",
		"loud: maybe":              `c.yaml:1: loud: "maybe" is neither true nor false`,
		"word: [a, b]":             "c.yaml:1: word: want one value, not a list",
		"hosts: [{a: b}]":          "c.yaml:1: hosts: want a value or a list",
		"word: a\n---\nword: b":    "c.yaml:3: word is set twice, first on line 1",
		"word: a\nword: b":         "c.yaml:2: word is set twice, first on line 1",
		"word=a":                   "c.yaml:1: want settings as 'key: value'",
		"loud: true\nword: a: b\n": "c.yaml:2: not valid YAML",
		"probe:\n\tword: a":        "indent with spaces",
		"word: caf\xe9":            "c.yaml:1: the line has a control character or is not UTF-8",
		"waitFor: 1s":              `did you mean "wait-for"?`,
		"--word: a":                `did you mean "word"?`,
		"porbe: {word: a}":         `did you mean "probe.word"?`,
		"word: !a":                 "c.yaml:1: word: YAML takes a value that starts with ! for a tag",
		"probe: &a {probe: *a}":    "nested too deeply",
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

func TestAFlagGivenTwice(t *testing.T) {
	runProbe(t, "--word", "a", "--word=a", "--loud", "--loud=true", "--hosts", "a", "--hosts", "b").expect(t, exitDone, `word=a hosts=["a" "b"]`)
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		if !cmd.Runnable() || isDaemon(cmd) || cmd.ValidateArgs(nil) != nil {
			return
		}
		line := strings.Fields(cmd.CommandPath() + " --log-level warn --log-level=error")[1:]
		runCLI(t, line...).expect(t, exitUsage, "--log-level is given twice")
	})
	runCLI(t, "usage", "--rule", "a", "--rule", "b").expect(t, exitUsage, "--rule is given twice")
	runCLI(t, "audit", "-f", "--follow=false").expect(t, exitUsage, "--follow is given twice")
	// The last value counts, as its fault shows.
	runCLI(t, "agent", "--max-keys", "5", "--max-keys", "0").expect(t, exitUsage, "WARN", "--max-keys is given twice", "--max-keys is 0")
	runCLI(t, "ledger", "--prefix", "a", "--prefix", "b").expect(t, exitUsage, "WARN", "--prefix is given twice", "--nats")
}

func TestSharedSettingsAndNumbersAsPeopleWriteThem(t *testing.T) {
	for name, text := range map[string]string{
		"merged.yaml":   "x-common: &common {word: w, count: 1_000}\nprobe:\n  <<: *common\n  mode: 0640\n",
		"aliased.yaml":  ".common: &common {word: w, count: '1,000', mode: 0o640}\nprobe: *common\n",
		"overlaid.yaml": "x-a: &a {word: other, count: 1e3}\n<<: *a\nword: w\n---\nprobe: {mode: 640}\n",
		"reopened.yaml": "probe: {word: w}\ncount: 1k\nprobe: {mode: 0640}\n",
		"zeros.yaml":    "word: w\ncount: 01000\nmode: '0640'\n",
		"escaped.json":  `{"word": "w", "hosts": "\ud83d\ude00", "count": 1000, "mode": "0640"}`,
		"numbers.toml":  "word = 'w'\ncount = 1e3\nprobe = {mode = 0o640}\n",
		"dotted.toml":   "probe.word = 'w'\nprobe.count = 0x3e8\nprobe.mode = 640\n",
	} {
		got := runProbe(t, "--config", testbed.TempFile(t, name, text))
		if got.expect(t, exitDone, "word=w ", "count=1000 mode=0640"); got.status != exitDone {
			t.Log(name)
		}
	}
	runProbe(t, "--count", "010").expect(t, exitDone, "count=10 ")
}

func TestBadTOMLNamesItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"loud = true\nwrod = 'a'":             `c.toml:2: wrod: unknown setting: did you mean "word"?`,
		"wait-for = '1s'\nwait_for = '2s'":    "c.toml:2: wait-for is set twice, first on line 1",
		"loud = true\n\n[probe]\ncount = 1.5": `c.toml:4: probe.count: "1.5" is not a whole number`,
		"loud = true\nword: a":                "c.toml:2: not valid TOML",
		"[[probe]]\nword = 'a'":               "c.toml:1: want [probe]",
	} {
		runProbe(t, "--config", testbed.TempFile(t, "c.toml", text)).expect(t, exitUsage, want)
	}
}

func TestWhatWouldDoNothingIsWarnedOf(t *testing.T) {
	for text, want := range map[string]string{
		"word:":     "c.yaml:1: word has no value",
		"wrod:":     `c.yaml:1: wrod: unknown setting: did you mean "word"?`,
		"word: “a”": "c.yaml:1: word has quotes or spaces",
	} {
		runProbe(t, "--config", testbed.TempFile(t, "c.yaml", text)).expect(t, exitDone, "warning: ", want)
	}
	for variable, want := range map[string]string{
		"QUOTASYNC_WROD=a":         `QUOTASYNC_WROD sets nothing: did you mean "QUOTASYNC_WORD"?`,
		"QUOTASYNC_PROBE_WORD=a":   `did you mean "QUOTASYNC_WORD"?`,
		"QUOTASYNC_SEAL_KEY=a":     `did you mean "QUOTASYNC_SEAL_KEYS"?`,
		`QUOTASYNC_WORD="a"`:       "QUOTASYNC_WORD has quotes or spaces",
		"QUOTASYNC_WORD=a\r":       "QUOTASYNC_WORD has quotes or spaces",
		"QUOTASYNC_NATS_TOKEN=a":   "",
		"QUOTASYNC_VERSION=v1":     "",
		"QUOTASYNC_SERVICE_HOST=a": "", "QUOTASYNC_LEDGER_PORT_9471_TCP_ADDR=a": "", "QUOTASYNC_PORT=tcp://a": "",
	} {
		t.Run(variable, func(t *testing.T) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
			got := runProbe(t)
			if got.expect(t, exitDone, want); want == "" && got.stderr != "" {
				t.Error(got.stderr)
			}
		})
	}
	runCLI(t, "plan", "list", "--nats-token-file", testbed.TempFile(t, "token", "t \n")).expect(t, exitUsage, "token begins or ends with a space")
	// Each of these then fails for lack of a server, or of a valid setting.
	for line, want := range map[string]string{
		"reset --rule= user=ann":                                           "--rule is empty",
		"inspect a=b --nats nats://127.0.0.1:1 --timeout 0":                "--timeout is 0s",
		"plan set a=b pro --wait-timeout 1s":                               "--wait-timeout does nothing without --wait",
		"bench --protocol none --domain d":                                 "--domain does nothing without --protocol grpc",
		"bench --protocol none --pattern hot --keys 5":                     "--keys does nothing",
		"top --rows 0 --json":                                              "--rows does nothing with --json",
		"backup --json":                                                    "--json does nothing without a FILE",
		"agent --max-keys 0 --flush-interval 1s":                           "--flush-interval does nothing without --nats",
		"agent --max-keys 0 --nats-user u":                                 "--nats-user does nothing without --nats",
		"agent --max-keys 0 --nats nats://127.0.0.1:1 --outage-after 50ms": "each gap is an outage",
		"agent --max-keys 0 --advertise a":                                 "--advertise does nothing without --gossip",
		"agent --max-keys 0 --audit-backlog 2MiB":                          "--audit-backlog does nothing without --audit",
		"agent --max-keys 0 --peer :1 --insecure --key-file k":             "--insecure does nothing with a key",
		"agent --max-keys 0":                                               "without --rules or --nats",
	} {
		if got := runCLI(t, strings.Fields(line)...); !strings.Contains(got.stderr, want) {
			t.Errorf("%s: got %q, want %q", line, got.stderr, want)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("a: &a {b: *a, c: [1]}\n<<: *a\n---\nd:", false)
	f.Add("a.b = [1, 'x']\n[c]\nd = {e = 0o7}", true)
	f.Fuzz(func(t *testing.T, text string, isTOML bool) {
		settings, _ := parseSettings(map[bool]string{false: "f.yaml", true: "f.toml"}[isTOML], []byte(text))
		for key, s := range settings {
			if s.line < 1 {
				t.Errorf("%q has no line", key)
			}
		}
	})
}
