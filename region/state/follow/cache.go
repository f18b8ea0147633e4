package follow

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/quotasync/quotasync/region/internal/atomicfile"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

const (
	cacheFolder = "catalog"
	headFile    = "head"
	// saveRetry separates attempts on a disk that fails.
	saveRetry = 5 * time.Second
)

// A cache is a snapshot on disk: a file for each part, and a head that is written last.
type cache struct {
	dir string
	log *slog.Logger
	due chan struct{}
	// saved is what the folder is known to hold.
	saved *catalog.Snapshot
}

func newCache(stateDir string, log *slog.Logger) *cache {
	return &cache{dir: filepath.Join(stateDir, cacheFolder), log: log, due: make(chan struct{}, 1), saved: new(catalog.Snapshot)}
}

func (c *cache) read(name string) ([]byte, error) { return os.ReadFile(filepath.Join(c.dir, name)) }

// load returns nil if there is nothing usable.
func (c *cache) load() *catalog.Snapshot {
	head, err := c.read(headFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var snapshot *catalog.Snapshot
	if err == nil {
		snapshot, err = catalog.FromFiles(head, c.read)
	}
	if err != nil {
		c.log.Warn("the cached rules, plans and overrides cannot be used; waiting for the ledger's", "folder", c.dir, "error", err)
		return nil
	}
	c.saved = snapshot
	return snapshot
}

// keep saves in the background, so that a slow or full disk holds up no change.
func (c *cache) keep(ctx context.Context, current func() *catalog.Snapshot) {
	var retry <-chan time.Time
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-c.due:
		case <-retry:
		}
		err := c.save(current())
		if err != nil && retry == nil {
			c.log.Warn("cannot cache rules, plans and overrides; will keep trying", "error", err)
		}
		retry = nil
		if err != nil {
			retry = time.After(saveRetry)
		}
	}
	_ = c.save(current()) // what came during the last save; a failure was logged above
}

func (c *cache) save(next *catalog.Snapshot) error {
	if next.Head.Mark == c.saved.Head.Mark && next.Head.Seal == c.saved.Head.Seal {
		return nil
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	_, had := c.saved.Files()
	head, parts := next.Files()
	for name, data := range parts {
		path := filepath.Join(c.dir, name)
		if _, err := os.Stat(path); err != nil || had[name] == nil {
			if err := atomicfile.Write(path, data); err != nil {
				return err
			}
		}
	}
	if err := atomicfile.Write(filepath.Join(c.dir, headFile), head); err != nil {
		return err
	}
	c.saved = next
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		if name := entry.Name(); name != headFile && parts[name] == nil {
			err = errors.Join(err, os.Remove(filepath.Join(c.dir, name)))
		}
	}
	return err
}
