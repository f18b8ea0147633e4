// Package catalog keeps rule sets, plan assignments, overrides and profiles in the ledger, and carries them
// to commands and agents.
//
//	service := catalog.NewService(catalog.ServiceConfig{Prefix: prefix, Redis: client, Roster: roster, Publish: publish}) // in the hub
//
//	editor, err := catalog.Open(ctx, catalog.NewAdmin(session, prefix)) // in a command
//	err = editor.Push(ctx, catalog.Push{Set: set, IfVersion: catalog.AnyVersion})
//
// The catalog is a small [Head] that names parts: each rule set, each page of assignments and of profiles, and the
// overrides. A part is stored and sent as chunks named by their hash. A change uploads new chunks and
// then swaps the head, so it is all or nothing at any size, and a reader fetches only the parts
// that differ from those it holds.
package catalog

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
)

// A change that passes one of these bounds is refused.
const (
	// MaxAssignments bounds the clients that are on a plan.
	MaxAssignments = 1_000_000
	// MaxProfiles bounds the clients that have more than a plan, if only a version.
	MaxProfiles = 2_000_000
	// maxOverrides bounds the slot of overrides. Beyond it, one that names one attribute goes to its client's profile.
	maxOverrides = 10_000
	// maxChunks bounds the whole catalog, and keeps its head within a NATS message.
	maxChunks = 8192
)

const (
	// maxHistory rule sets are kept. A further push drops the oldest.
	maxHistory = 20
	// chunkSize is well within NATS's default max_payload, and short enough not to hold up its pings.
	chunkSize = 128 << 10

	rulesSlots    = "rules."
	plansSlots    = "plans."
	overridesSlot = "overrides"
)

var (
	slotForm  = regexp.MustCompile(`^[a-z]{1,16}(\.\d{1,15})?$`)
	chunkForm = regexp.MustCompile(`^[0-9a-f]{32}$`)
)

func rulesSlot(version int64) string { return rulesSlots + strconv.FormatInt(version, 10) }

// A Mark names one state of a catalog. The zero Mark is an empty store.
type Mark struct {
	// Born is the Stamp of the first change. It tells one catalog from another.
	Born int64 `json:"born"`
	// Stamp grows with every change. It follows Redis's clock in microseconds, so
	// that a store that was rolled back does not use a number twice.
	Stamp int64 `json:"stamp"`
}

// Supersedes reports whether a store at other has lost what m has. A catalog
// that began anew is not older, so a stray agent cannot overwrite it.
func (m Mark) Supersedes(other Mark) bool {
	return m.Stamp > other.Stamp && (other.Stamp == 0 || other.Born == m.Born)
}

// A Revision describes a pushed rule set.
type Revision struct {
	Version int64 `json:"version"`
	// Hash is the set's rules.Set.Version.
	Hash  string    `json:"hash"`
	Rules int       `json:"rules"`
	At    time.Time `json:"at"`
	By    string    `json:"by,omitempty"`
	Note  string    `json:"note,omitempty"`
}

// A part is the content of one slot. With no chunks the slot is empty.
type part struct {
	Chunks []string `json:"chunks,omitempty"`
	// Count is the number of assignments, profiles or overrides.
	Count    int       `json:"count,omitempty"`
	Revision *Revision `json:"revision,omitempty"`
}

func (p part) id() string { return strings.Join(p.Chunks, "") }

func chunkName(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

func newPart(data []byte, count int) part {
	p := part{Count: count}
	for chunk := range slices.Chunk(data, chunkSize) {
		p.Chunks = append(p.Chunks, chunkName(chunk))
	}
	return p
}

// A Head lists the parts of one state of the catalog. It never changes.
type Head struct {
	Mark
	Parts map[string]part `json:"parts,omitempty"`
	// Seal is set on the way to an agent and back, if the ledger has seal keys.
	Seal Seal `json:"seal,omitempty"`
}

// History returns the rule sets that are kept, newest first.
func (h Head) History() []Revision {
	history := []Revision{}
	for _, p := range h.Parts {
		if p.Revision != nil {
			history = append(history, *p.Revision)
		}
	}
	slices.SortFunc(history, func(a, b Revision) int { return int(b.Version - a.Version) })
	return history
}

// Current returns the rule set in force. Its Version is 0 if none was pushed.
func (h Head) Current() Revision {
	if history := h.History(); len(history) > 0 {
		return history[0]
	}
	return Revision{}
}

// Assignments returns how many clients are on a plan.
func (h Head) Assignments() int { return planLayer.count(h) }

// Profiles returns how many clients have more than a plan.
func (h Head) Profiles() int { return profileLayer.count(h) }

// ids changes whenever one of the slots does. It is not empty even if they all are.
func (h Head) ids(slots []string) (all string) {
	for _, slot := range slots {
		all += h.Parts[slot].id() + " "
	}
	return all
}

// with returns the head with some parts replaced, and no more history than is kept.
func (h Head) with(mark Mark, parts map[string]part) Head {
	next := Head{Mark: mark, Parts: make(map[string]part, len(h.Parts)+len(parts))}
	maps.Copy(next.Parts, h.Parts)
	maps.Copy(next.Parts, parts)
	maps.DeleteFunc(next.Parts, func(_ string, p part) bool { return len(p.Chunks) == 0 })
	history := next.History()
	for _, old := range history[min(len(history), maxHistory):] {
		delete(next.Parts, rulesSlot(old.Version))
	}
	return next
}

// inForce returns the head without earlier rule sets.
func (h Head) inForce() Head {
	next, current := h.with(h.Mark, nil), rulesSlot(h.Current().Version)
	next.Seal = h.Seal
	maps.DeleteFunc(next.Parts, func(slot string, p part) bool { return p.Revision != nil && slot != current })
	return next
}

// A FullError means that a change would pass one of the catalog's bounds, and was not made.
type FullError struct{ error }

// check holds a head to the bounds, and its names to forms that are safe in Redis keys and file names.
func (h Head) check() error {
	chunks := 0
	for slot, p := range h.Parts {
		misplaced := p.Revision != nil && slot != rulesSlot(p.Revision.Version)
		if !slotForm.MatchString(slot) || misplaced || slices.ContainsFunc(p.Chunks, func(name string) bool { return !chunkForm.MatchString(name) }) {
			return fmt.Errorf("the part %.40q is malformed", slot)
		}
		chunks += len(p.Chunks)
	}
	switch {
	case h.Assignments() > MaxAssignments:
		return FullError{fmt.Errorf("that makes %d plan assignments, and the limit is %d", h.Assignments(), MaxAssignments)}
	case h.Profiles() > MaxProfiles:
		return FullError{fmt.Errorf("that makes %d clients with a profile, and the limit is %d", h.Profiles(), MaxProfiles)}
	case h.Parts[overridesSlot].Count > maxOverrides:
		return FullError{fmt.Errorf("that makes %d overrides, and the limit is %d; one that names exactly one attribute can still be set", h.Parts[overridesSlot].Count, maxOverrides)}
	case chunks > maxChunks:
		return FullError{fmt.Errorf("that makes rule sets, plans, overrides and profiles larger than %d MiB in all", maxChunks*chunkSize>>20)}
	}
	return nil
}

// A Change leads from one head to the next. It is broadcast, and whoever misses one asks for the head.
type Change struct {
	After Mark            `json:"after"`
	Mark  Mark            `json:"mark"`
	Parts map[string]part `json:"parts"`
	// Edits and Profiles, if there are few, let an agent rewrite its pages and so fetch nothing.
	Edits    []rules.Assignment `json:"edits,omitempty"`
	Profiles []string           `json:"profiles,omitempty"`
	// Seal is that of the head at Mark.
	Seal Seal `json:"seal,omitempty"`
}

// An Agent is what the ledger last heard of one.
type Agent struct {
	Region string `json:"region"`
	Name   string `json:"name"`
	// ID tells apart agents of one name, and outlives a restart.
	ID string `json:"id"`
	// Release is its program's version, unless that is too old to tell.
	Release string `json:"release,omitempty"`
	// Mark is the state that it has put in force.
	Mark Mark `json:"mark"`
	// Unsealed is set by a ledger with seal keys if the agent has no seal for its Mark, and so could put nothing back.
	Unsealed bool `json:"unsealed,omitempty"`
	// OwnRules is set if it follows a file and not the pushed set, to that file's rules.Set.Version.
	OwnRules string `json:"own_rules,omitempty"`
	// Profiles is set unless it is of a release that ignores them.
	Profiles bool `json:"profiles,omitempty"`
	// Refusal is why the pushed set is not in force, though the agent has it.
	Refusal string    `json:"refusal,omitempty"`
	HeardAt time.Time `json:"heard_at,omitzero"`
}

// String returns region/name.
func (a Agent) String() string { return a.Region + "/" + a.Name }
