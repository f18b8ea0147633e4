package ledger

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// AskPrimaries asks every primary at once, and returns by name what those gave that did not fail, with one of the
// failures. A cluster's primaries are named by their addresses. Any other has the name only.
func AskPrimaries[T any](ctx context.Context, client redis.UniversalClient, only string,
	ask func(ctx context.Context, server redis.UniversalClient, name string) (T, error),
) (map[string]T, error) {
	var mu sync.Mutex
	answers := map[string]T{}
	collect := func(ctx context.Context, server redis.UniversalClient, name string) error {
		answer, err := ask(ctx, server, name)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			answers[name] = answer
		}
		return err
	}
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		return answers, collect(ctx, client, only)
	}
	return answers, cluster.ForEachMaster(ctx, func(ctx context.Context, server *redis.Client) error {
		return collect(ctx, server, server.Options().Addr)
	})
}

// Forbidden reports whether Redis does not permit a command, or does not know it.
func Forbidden(err error) bool {
	return redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command")
}
