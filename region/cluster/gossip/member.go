package gossip

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/memberlist"
)

// A Member is one start of an agent. Its Region and Name identify the agent across starts.
type Member struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	// Peer is the HOST:PORT at which it grants leases.
	Peer string `json:"peer"`
	// Boot differs with each start.
	Boot uint64 `json:"boot"`
	// Holds is false for an agent of a release that has none.
	Holds bool `json:"holds,omitempty"`
}

// Compare orders members by region and name.
func Compare(a, b Member) int {
	return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.Name, b.Name))
}

// metadataVersion changes only when a field changes its meaning: readers skip fields they do not know.
const metadataVersion = 1

// metadata is what each member tells the others about itself.
type metadata struct {
	Version int `json:"v"`
	Member
	// StartedMicros orders the starts of one agent. If its clock stepped back between two,
	// the old start stands until it is found dead.
	StartedMicros int64 `json:"started_us"`
}

func encodeMetadata(self Member, started time.Time) ([]byte, error) {
	if self.Name == "" {
		return nil, errors.New("a gossip member needs a name")
	}
	encoded, err := json.Marshal(metadata{metadataVersion, self, started.UnixMicro()})
	if excess := len(encoded) - memberlist.MetaMaxSize; excess > 0 {
		return nil, fmt.Errorf("name %q, region %q and peer address %q are together %d bytes too long for gossip",
			self.Name, self.Region, self.Peer, excess)
	}
	return encoded, err
}

func decodeMetadata(encoded []byte) (metadata, error) {
	var meta metadata
	if err := json.Unmarshal(encoded, &meta); err != nil {
		return metadata{}, fmt.Errorf("unreadable metadata: %w", err)
	}
	if meta.Version != metadataVersion {
		return metadata{}, fmt.Errorf("metadata has version %d, want %d", meta.Version, metadataVersion)
	}
	return meta, nil
}

// metadataDelegate is a memberlist.Delegate that publishes metadata and exchanges nothing else.
type metadataDelegate []byte

func (d metadataDelegate) NodeMeta(int) []byte           { return d }
func (metadataDelegate) NotifyMsg([]byte)                {}
func (metadataDelegate) GetBroadcasts(int, int) [][]byte { return nil }
func (metadataDelegate) LocalState(bool) []byte          { return nil }
func (metadataDelegate) MergeRemoteState([]byte, bool)   {}
