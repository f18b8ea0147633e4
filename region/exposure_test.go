package region

import (
	"testing"

	"github.com/quotasync/quotasync/sync/secret"
)

func TestOnlyLoopbackMayGoWithoutAKey(t *testing.T) {
	for _, c := range []struct {
		config  Config
		refused bool
	}{
		{Config{}, false},
		{Config{Gossip: "127.0.0.2:1", Peer: "[::1]:2"}, false},
		{Config{Gossip: "localhost:1"}, false},
		{Config{Join: []string{"127.0.0.1:1"}}, false},
		{Config{Gossip: ":1"}, true},
		{Config{Gossip: "[::]:1"}, true},
		{Config{Gossip: "127.0.0.1:1", Peer: "0.0.0.0:2"}, true},
		{Config{Gossip: "192.0.2.1:1", Peer: "127.0.0.1:2"}, true},
		{Config{Join: []string{"192.0.2.1:1"}}, true},
		{Config{Gossip: ":1", Insecure: true}, false},
		{Config{Gossip: ":1", Keys: secret.Source{File: "keys"}}, false},
	} {
		if err := c.config.checkExposure(); (err != nil) != c.refused {
			t.Errorf("%+v: %v", c.config, err)
		}
	}
}
