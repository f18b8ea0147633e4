package journal

import (
	"bytes"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
	"github.com/quotasync/quotasync/sync/wire"
)

func entry(key string, used bucket.Tokens) wire.JournalEntry {
	policy := &bucket.Policy{Rule: "per-ip", Limit: bucket.Limit{Count: 10, Burst: 10, Period: bucket.Hour}}
	const at = 1_800_000_000 * bucket.Second
	return wire.JournalEntry{
		Snapshot: wire.Snapshot{Key: key, Policy: policy, At: at, Own: bucket.State{Used: used.Milli(), At: at}},
		Account:  wire.AccountID{Boot: 7, Incarnation: 1}, Totals: wire.Totals{Used: used},
	}
}

var sample = []wire.JournalEntry{entry("a", 1), entry("b", 2), entry("a", 3)}

func sampleFile() []byte { return appendFrames([]byte(header), sample) }

// usage is a table of keys, and what each has used.
type usage map[string]bucket.Tokens

// A table is a source of entries.
type table struct {
	mu           sync.Mutex
	all, changed usage
	// midway, if set, runs once All has emitted its entries.
	midway func()
}

func newTable() *table { return &table{all: usage{}, changed: usage{}} }

func (tb *table) set(key string, used bucket.Tokens) {
	tb.mu.Lock()
	defer tb.mu.Unlock()
	tb.all[key], tb.changed[key] = used, used
}

func (tb *table) list(from usage, take bool) (entries []wire.JournalEntry) {
	tb.mu.Lock()
	defer tb.mu.Unlock()
	for key, used := range from {
		entries = append(entries, entry(key, used))
	}
	if take {
		clear(from)
	}
	return entries
}

type noRecords struct{}

func (noRecords) Changes(func([][]byte)) {}
func (noRecords) All(func([][]byte))     {}

func (tb *table) source() Source {
	return Source{
		Records: noRecords{},
		Changes: func() []wire.JournalEntry { return tb.list(tb.changed, true) },
		All: func(emit func([]wire.JournalEntry)) {
			if emit(tb.list(tb.all, false)); tb.midway != nil {
				tb.midway()
			}
		},
	}
}

// open reads a journal whose file holds data, or is missing for nil.
func open(t *testing.T, data []byte) (*Journal, []wire.JournalEntry, *bytes.Buffer) {
	t.Helper()
	log := new(bytes.Buffer)
	j, err := Open(filepath.Join(t.TempDir(), "new", "state"), slog.New(slog.NewTextHandler(log, nil)))
	if err == nil && data != nil {
		err = os.WriteFile(j.path, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { j.folder.Close() })
	entries, err := j.Read()
	if err != nil {
		t.Fatal(err)
	}
	return j, entries, log
}

// contents is all that could be made of a file.
type contents struct {
	findings
	entries []wire.JournalEntry
	records [][]byte
}

func parse(data []byte) (c contents) {
	c.findings, _ = scan(bytes.NewReader(data), int64(len(data)), func(_ int64, encoded []byte) (err error) { // memory can always be read
		var entry wire.JournalEntry
		if encoded[0] == recordStart {
			c.records = append(c.records, bytes.Clone(encoded))
		} else if err = entry.Decode(encoded); err == nil {
			c.entries = append(c.entries, entry)
		}
		return err
	})
	return c
}

// onDisk returns what a start after a crash would find.
func onDisk(j *Journal) usage {
	data, _ := os.ReadFile(j.path)
	found := usage{}
	for _, e := range parse(data).entries {
		found[e.Snapshot.Key] = e.Totals.Used
	}
	return found
}

func expectOnDisk(t *testing.T, j *Journal, want usage) {
	t.Helper()
	if got := onDisk(j); !maps.Equal(got, want) {
		t.Errorf("the file holds %v, want %v", got, want)
	}
}

// startWriter returns a writer that has made its first rewrite, for a test to step.
func startWriter(j *Journal, tb *table) *writer {
	w := newWriter(j, tb.source())
	w.finishRewrite(time.Now(), <-w.drafted)
	return w
}

func TestVersionOneIsStillRead(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.journal")
	if err != nil {
		t.Fatal(err)
	}
	j, entries, _ := open(t, data)
	if !reflect.DeepEqual(entries, sample) || j.Stats() != (Stats{Restored: 3}) {
		t.Errorf("read %+v with %+v", entries, j.Stats())
	}
}

func TestChangesReachTheDiskByThemselvesAndCloseCompacts(t *testing.T) {
	j, _, _ := open(t, nil)
	tb := newTable()
	j.Follow(tb.source())
	for used := range bucket.Tokens(3) {
		tb.set("a", used+1)
		testbed.Eventually(t, "an append", func() bool { return onDisk(j)["a"] == used+1 })
	}
	tb.set("a", 9)
	j.Close()
	if data, _ := os.ReadFile(j.path); !bytes.Equal(data, appendFrames([]byte(header), []wire.JournalEntry{entry("a", 9)})) {
		t.Errorf("the file holds %q", data)
	}
}

func TestTwoAgentsCannotShareAFolder(t *testing.T) {
	first, _, _ := open(t, sampleFile())
	dir := filepath.Dir(first.path)
	if _, err := Open(dir, slog.Default()); err == nil || !strings.Contains(err.Error(), "in use by another agent") {
		t.Fatalf("got %v", err)
	}
	first.Close()
	second, err := Open(dir, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	second.Close()
	expectOnDisk(t, second, usage{"a": 3, "b": 2}) // neither followed a source, so neither wrote
}

func TestATearLosesOnlyTheEntriesAfterIt(t *testing.T) {
	whole := sampleFile()
	frame := (len(whole) - len(header)) / len(sample)
	for size := len(header); size <= len(whole); size++ {
		got, body := parse(whole[:size]), size-len(header)
		if len(got.entries) != body/frame || got.damaged != body%frame || got.foreign {
			t.Fatalf("cut at %d: %d entries and %d damaged bytes", size, len(got.entries), got.damaged)
		}
	}
}

func TestAFlippedBitLosesOnlyItsEntry(t *testing.T) {
	frame := (len(sampleFile()) - len(header)) / len(sample)
	for bit := 8 * len(header); bit < 8*len(sampleFile()); bit++ {
		data := sampleFile()
		data[bit/8] ^= 1 << (bit % 8)
		hit := (bit/8 - len(header)) / frame
		if got := parse(data); got.damaged != frame || !reflect.DeepEqual(got.entries, slices.Delete(slices.Clone(sample), hit, hit+1)) {
			t.Fatalf("bit %d: %+v", bit, got)
		}
	}
}

func TestDamageIsReportedAndThenMended(t *testing.T) {
	whole := sampleFile()
	for name, c := range map[string]struct {
		data    []byte
		entries int
	}{
		"torn":           {whole[:len(whole)-5], 2},
		"torn header":    {whole[:len(header)-1], 0},
		"zeroed header":  {append(make([]byte, len(header)), whole[len(header):]...), 3},
		"trailing zeros": {append(sampleFile(), make([]byte, 4096)...), 3},
	} {
		j, entries, log := open(t, c.data)
		if len(entries) != c.entries || !strings.Contains(j.Stats().Damage, "torn or corrupt") || !strings.Contains(log.String(), "level=WARN") {
			t.Errorf("%s: %d entries, %+v, log %q", name, len(entries), j.Stats(), log)
		}
		startWriter(j, newTable()).close(time.Now())
		if data, _ := os.ReadFile(j.path); string(data) != header {
			t.Errorf("%s: afterwards the file holds %q", name, data)
		}
	}
}

func TestAnUnknownVersionIsSetAside(t *testing.T) {
	future := append([]byte(magic+"2\n"), sampleFile()[len(header):]...)
	j, entries, _ := open(t, future)
	startWriter(j, newTable()).close(time.Now())
	aside, _ := filepath.Glob(j.path + ".unread-*")
	if len(entries) != 0 || len(aside) != 1 || !strings.Contains(j.Stats().Damage, filepath.Base(aside[0])) {
		t.Fatalf("%d entries, set aside %q, %+v", len(entries), aside, j.Stats())
	}
	if kept, _ := os.ReadFile(aside[0]); !bytes.Equal(kept, future) {
		t.Error("the file was changed")
	}
}

func TestAGrowingFileIsCompacted(t *testing.T) {
	j, _, _ := open(t, nil)
	tb, key := newTable(), strings.Repeat("k", 16<<10)
	w := startWriter(j, tb)
	used := bucket.Tokens(0)
	for ; w.drafted == nil; w.tick(time.Now()) {
		if used++; j.Stats().Bytes > 2*slack {
			t.Fatalf("no rewrite at %d bytes", j.Stats().Bytes)
		}
		for _, suffix := range "abcdefgh" {
			tb.set(key[1:]+string(suffix), used)
		}
	}
	w.finishRewrite(time.Now(), <-w.drafted)
	if got := j.Stats().Bytes; got > slack/8 || !maps.Equal(onDisk(j), tb.all) {
		t.Errorf("%d bytes remain, with %d keys", got, len(onDisk(j)))
	}
}

func TestAppendsGoOnDuringARewriteAndSurviveIt(t *testing.T) {
	j, _, _ := open(t, sampleFile())
	tb, midway := newTable(), make(chan struct{})
	tb.all = usage{"a": 3, "b": 2}
	tb.midway = func() { midway <- struct{}{}; <-midway }
	w := newWriter(j, tb.source())
	<-midway
	tb.set("a", 4)
	w.tick(time.Now())
	expectOnDisk(t, j, usage{"a": 4, "b": 2})
	tb.set("c", 1)
	close(midway)
	w.finishRewrite(time.Now(), <-w.drafted)
	expectOnDisk(t, j, usage{"a": 4, "b": 2, "c": 1})
}

func TestAPartialSourceIsAppendedAndNeverReplacesTheFile(t *testing.T) {
	j, _, _ := open(t, sampleFile())
	tb, partial := newTable(), true
	source := tb.source()
	source.Partial = func() bool { return partial }
	w := newWriter(j, source)
	tb.set("a", 4)
	w.tick(time.Now())
	w.close(time.Now())
	expectOnDisk(t, j, usage{"a": 4, "b": 2})

	w = newWriter(j, source)
	partial = false
	w.tick(time.Now())
	w.finishRewrite(time.Now(), <-w.drafted)
	expectOnDisk(t, j, usage{"a": 4})
}

func TestAFullDiskIsCountedLoggedOnceAndRecoveredFrom(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip("this system has no /dev/full")
	}
	j, _, log := open(t, nil)
	tb, now := newTable(), time.Now()
	tb.set("a", 1)
	w := startWriter(j, tb)
	w.file.Close()
	w.file = full
	if err := os.Symlink(full.Name(), j.path+".new"); err != nil {
		t.Fatal(err)
	}

	tb.set("a", 2)
	w.tick(now)
	w.finishRewrite(now, <-w.drafted)
	if stats := j.Stats(); stats.WriteErrors != 2 || !strings.Contains(stats.Error, "no space left") {
		t.Errorf("after a failed append and a failed rewrite: %+v", stats)
	}
	expectOnDisk(t, j, usage{"a": 1})
	if w.tick(now.Add(retryDelay / 2)); w.drafted != nil {
		t.Fatal("the rewrite was retried at once")
	}

	w.tick(now.Add(retryDelay))
	w.finishRewrite(now, <-w.drafted)
	expectOnDisk(t, j, usage{"a": 2})
	if j.Stats().Error != "" || strings.Count(log.String(), "cannot write") != 1 || !strings.Contains(log.String(), "written again") {
		t.Errorf("after recovery: %+v, log %q", j.Stats(), log)
	}
}
