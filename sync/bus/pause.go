package bus

import (
	"context"
	"time"
)

// Pause reports whether the span passed before ctx ended.
func Pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}
