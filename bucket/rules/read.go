package rules

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// maxFileSize bounds a rule file. A larger one is refused.
const maxFileSize = 16 << 20

// A File is a rule file's content, and the name that errors call it by. The ledger, backups and
// state folders keep it as JSON.
type File struct {
	Name string `json:"name"`
	// Data is bytes, and so base64, because a rule file need not be UTF-8.
	Data []byte `json:"data"`
}

// Load reads and parses a file or a folder.
func Load(path string) (*Set, error) {
	files, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(files...)
}

// Read returns a file, or a folder's YAML and JSON files in name order. It
// follows symbolic links, and skips subfolders, hidden files and editors'
// leftovers. A folder with no rule file is an error.
func Read(path string) ([]File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("reading rules: %w", err)
	}
	names := []string{path}
	if info.IsDir() {
		if names, err = listFolder(path); err != nil {
			return nil, fmt.Errorf("reading rules: %w", err)
		}
	}
	files := make([]File, len(names))
	for i, name := range names {
		data, err := userfile.Read(name, maxFileSize)
		if err != nil {
			return nil, fmt.Errorf("reading rules: %w", err)
		}
		files[i] = File{name, data}
	}
	return files, nil
}

func listFolder(folder string) ([]string, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		extension := strings.ToLower(filepath.Ext(entry.Name()))
		if !slices.Contains([]string{".yaml", ".yml", ".json"}, extension) || strings.ContainsAny(entry.Name()[:1], ".#~") {
			continue
		}
		name := filepath.Join(folder, entry.Name())
		// A broken link is an error: to skip it would drop its rules.
		info, err := os.Stat(name)
		if err != nil {
			return nil, err
		}
		if info.Mode().IsRegular() {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("the folder %s holds no .yaml, .yml or .json file", folder)
	}
	return names, nil
}
