// Package rulefile keeps an agent's rules in step with a file or folder, and with what an xDS server offers.
//
//	follower, err := rulefile.Start(rulefile.Config{Path: "rules.yaml", StateDir: dir, OnChange: setRules, OnRefusal: note, Logger: logger})
//	defer follower.Close()
//	follower.Reload() // on SIGHUP
//
// It polls content instead of watching for events, and so needs no knowledge of how editors,
// deployment tools and Kubernetes each replace a file.
package rulefile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
)

// pollInterval is also how long a writer may pause before its half-written file is believed.
// A change takes effect within two intervals.
const pollInterval = 500 * time.Millisecond

// Config says which rules to follow. Calls of its functions never overlap, and must not call the Follower.
type Config struct {
	// Path is a rule file or a folder of them. It may be empty if Offered is set.
	Path string
	// Offered means that part of the set comes through Offer. Until it has, or StateDir has it, no set is in force.
	Offered bool
	// StateDir, if set, keeps the last good set for a start at which Path is broken or missing.
	StateDir string
	// OnChange gets the first set, unless that awaits an offer, before Start returns, and then each new one.
	OnChange func(*rules.Set)
	// OnRefusal is told once of each content that is refused, and gets nil once all is good again.
	OnRefusal func(error)
	Logger    *slog.Logger
}

// A Follower polls until it is closed. Its methods are safe for concurrent use.
type Follower struct {
	config  Config
	log     *slog.Logger
	stop    func()
	polling sync.WaitGroup

	mu      sync.Mutex
	tracker tracker
	// Each source has its own refusal, so that one's recovery does not hide the other's.
	pathRefusal, offerRefusal error
	// unsaved is the set in force until it has reached StateDir.
	unsaved    *rules.Set
	saveFailed bool
}

// Start loads the rules and begins to follow them. It fails only if there is a Path, and neither it nor StateDir has a good set.
func Start(config Config) (*Follower, error) {
	f := &Follower{config: config, log: config.Logger}
	if config.Path != "" {
		f.log = f.log.With("path", config.Path)
		if err := f.loadPath(); err != nil {
			return nil, err
		}
	}
	if config.Offered {
		f.restoreOffer()
	}

	stopped := make(chan struct{})
	f.stop = sync.OnceFunc(func() { close(stopped) })
	f.polling.Go(func() { f.poll(stopped) })
	return f, nil
}

func (f *Follower) loadPath() error {
	first := f.tracker.judge(read(f.config.Path))
	if first.refusal != nil {
		saved, err := loadSavedOfPath(f.config.StateDir)
		if errors.Is(err, fs.ErrNotExist) {
			return first.refusal
		} else if err != nil {
			return fmt.Errorf("%w\nand the last good rules cannot be used: %w", first.refusal, err)
		}
		f.tracker.inForce, f.tracker.source = saved, rules.Listing{Files: saved.Files()}
		f.log.Warn("starting from the last good rules", "state_dir", f.config.StateDir, "version", saved.Version())
		if !f.config.Offered {
			f.config.OnChange(saved)
		}
	}
	f.act(first, &f.pathRefusal)
	return nil
}

// Reload reads Path now and trusts that it is whole. A refusal is reported even if it is not new.
func (f *Follower) Reload() {
	if f.config.Path == "" {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	v := f.tracker.judge(read(f.config.Path))
	if v == (verdict{}) {
		f.log.Info("rules are unchanged")
	}
	f.act(v, &f.pathRefusal)
}

// Close stops polling.
func (f *Follower) Close() {
	f.stop()
	f.polling.Wait()
}

func (f *Follower) poll(stopped <-chan struct{}) {
	for {
		// Not a ticker, which after a stall would put two polls side by side.
		select {
		case <-time.After(pollInterval):
		case <-stopped:
			return
		}
		f.mu.Lock()
		if f.config.Path != "" {
			f.act(f.tracker.observe(read(f.config.Path)), &f.pathRefusal)
		} else {
			f.saveIfDue()
		}
		f.mu.Unlock()
	}
}

// act takes a verdict on one source, and the place of that source's refusal.
func (f *Follower) act(v verdict, refusal *error) {
	switch {
	case v.set != nil && f.config.Offered && f.tracker.offered == nil: // half a set would lift the other half's limits
	case v.set != nil:
		f.config.OnChange(v.set)
		f.unsaved = v.set
		f.log.Info("rules loaded", "version", v.set.Version())
		for _, warning := range v.set.Warnings() {
			f.log.Warn("the rules may not do what was meant", "warning", warning)
		}
	case v.refusal != nil:
		f.log.Error("rules refused; the last good set stays in force", "error", v.refusal)
	case v.recovered:
		f.log.Info("rules are good again, and unchanged")
	}
	if v.refusal != nil || v.recovered {
		*refusal = v.refusal
		f.config.OnRefusal(cmp.Or(v.refusal, f.pathRefusal, f.offerRefusal))
	}
	f.saveIfDue()
}

// saveIfDue is tried at every poll until it works: a full disk must not hold up a rule change.
func (f *Follower) saveIfDue() {
	if f.unsaved == nil || f.config.StateDir == "" {
		return
	}
	err := save(f.config.StateDir, f.unsaved)
	if err == nil {
		f.unsaved = nil
	} else if !f.saveFailed {
		f.log.Warn("cannot keep the last good rules; will keep trying", "error", err)
	}
	f.saveFailed = err != nil
}
