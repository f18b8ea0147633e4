package catalog

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

// formatVersion changes only when a field changes its meaning. Unknown fields are skipped.
const formatVersion = 1

// A verb is the last token of a request's subject.
type verb string

const (
	verbView    verb = "view"
	verbGet     verb = "get"
	verbPut     verb = "put"
	verbCheckIn verb = "checkin"
	verbOutline verb = "outline"
	// verbOffer and verbRestore both put a head back. The second always needs a seal, so NATS may permit it to agents.
	verbOffer   verb = "offer"
	verbRestore verb = "restore"
	// verbCommit is served to commands only.
	verbCommit verb = "commit"
)

func adminSubjects(prefix wire.Prefix) string { return prefix.Admin("catalog.") }

// outlineSlot is where get finds the outline of an agent's own rules, by their version.
const outlineSlot = "outline"

type chunkRef struct {
	Slot string `json:"slot"`
	Name string `json:"name"`
}

type request struct {
	bus.Header
	// Entry is for checkin. Its Agent also names the sender of an offer.
	Entry
	// Chunk is for get, and with Data for put and outline.
	Chunk chunkRef `json:"chunk,omitzero"`
	Data  []byte   `json:"data,omitempty"`
	// Head is for offer and restore.
	Head Head `json:"head,omitzero"`
	// A commit puts Parts in slots that still hold the ids in Expect.
	Parts  map[string]part    `json:"parts,omitempty"`
	Expect map[string]string  `json:"expect,omitempty"`
	Edits  []rules.Assignment `json:"edits,omitempty"`
	// Profiles are broadcast with Edits. Chunks are put first, which saves small changes two round trips.
	Profiles []string      `json:"profiles,omitempty"`
	Chunks   []inlineChunk `json:"chunks,omitempty"`
	// Have is a head whose parts the answer to a view or a commit may leave out. NoRoster has a view leave out the agents.
	Have     Mark `json:"have,omitzero"`
	NoRoster bool `json:"no_roster,omitempty"`
	// Layered is set by a sender that reads recent plans.
	Layered bool `json:"layered,omitempty"`
}

type inlineChunk struct {
	chunkRef
	Data []byte `json:"data"`
}

type answer struct {
	bus.Header
	// View has only Head and Now in answer to anything but view. A checkin gets Head.Parts only if it is behind.
	View
	// Data is empty if there is no such chunk.
	Data []byte `json:"data,omitempty"`
	// Missing lists chunks to put before a commit or an offer is tried again.
	Missing     []chunkRef `json:"missing,omitempty"`
	Conflict    bool       `json:"conflict,omitempty"`
	WantOutline bool       `json:"want_outline,omitempty"`
	// SameParts means that Head has only its Mark. Its parts are those at the request's Have, with a commit's own.
	SameParts bool `json:"same_parts,omitempty"`
	// Layered is set in the answer to a view by a worker that knows of recent plans.
	Layered bool `json:"layered,omitempty"`
	// Sealing tells a checkin that the ledger has seal keys.
	Sealing bool `json:"sealing,omitempty"`
}

// A View is the catalog and its agents at one moment.
type View struct {
	Head Head      `json:"head,omitzero"`
	Now  time.Time `json:"now,omitzero"`
	// Opened is when the store was first used, or first after it lost everything.
	Opened time.Time `json:"opened,omitzero"`
	// Agents were heard in the last minute. Those at another Mark come first, and Unlisted more did not fit.
	Agents   []Agent `json:"agents,omitempty"`
	Unlisted int     `json:"unlisted,omitempty"`
	// Outdated counts the agents that know nothing of profiles.
	Outdated int `json:"outdated,omitempty"`
}

// An envelope gives a stored or broadcast value its version.
type envelope[T any] struct {
	Version int `json:"version"`
	Body    T   `json:"body"`
}

func wrap[T any](body T) []byte { return wire.EncodeJSON(envelope[T]{formatVersion, body}) }

func unwrap[T any](what string, data []byte) (T, error) {
	var read envelope[T]
	err := json.Unmarshal(data, &read)
	if read.Version != formatVersion && (err == nil || read.Version != 0) {
		err = fmt.Errorf("its format has version %d, and this release knows %d", read.Version, formatVersion)
	}
	if err != nil {
		return read.Body, fmt.Errorf("read %s: %w", what, err)
	}
	return read.Body, nil
}

// DecodeChange reads a message from the prefix's CatalogChanges.
func DecodeChange(data []byte) (Change, error) { return unwrap[Change]("a change", data) }
