package rules

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// envoyproxy/ratelimit loads every file below its folder, whatever its name. A stray is such a file that is
// not one of the folder's own YAML and JSON files. A folder that is valid without its strays stays valid.

const (
	// maxEntries bounds a search for strays, which an agent makes twice a second. At the bound it stops, with a warning.
	maxEntries = 10_000
	// maxUnnamedSize is the size above which a file that is not named as YAML or JSON is taken for something else.
	maxUnnamedSize = 1 << 20
)

var (
	envoyFileForm  = regexp.MustCompile(`(?m)(^|[{,]\s*)["']?(domain|descriptors)["']?\s*:`)
	nativeFileForm = regexp.MustCompile(`(?m)(^|[{,]\s*)["']?(rules|regions|sensitive|lowercase|trusted_proxies|headers)["']?\s*:\s*([\[{\n#&]|$)`)
	// leftoverForm is the name of a backup, of a file that is switched off, or of a document.
	leftoverForm = regexp.MustCompile(`(?i)\.(ya?ml|json)[.~_-]|~$|\.(bak|md|rst)$|^readme`)
)

type straySearch struct {
	strays  []File
	unread  []string
	entries int
	// seen holds real paths, since links may lead to one place twice, or in a circle.
	seen map[string]bool
}

// findStrays searches a folder, whose own rule files are listed.
func findStrays(folder string, listed []string) (strays []File, unread []string) {
	s := straySearch{seen: map[string]bool{}}
	for _, name := range append([]string{folder}, listed...) {
		s.isNew(name)
	}
	s.search(folder)
	if s.entries > maxEntries {
		s.unread = append(s.unread, fmt.Sprintf("%s: only the first %d entries were searched for Envoy ratelimit files: give the rules a folder of their own", folder, maxEntries))
	}
	return s.strays, s.unread
}

func (s *straySearch) isNew(name string) bool {
	absolute, _ := filepath.Abs(name)
	target, err := filepath.EvalSymlinks(absolute)
	fresh := err == nil && !s.seen[target]
	s.seen[target] = true
	return fresh
}

func (s *straySearch) search(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil && filepath.Base(folder) != "lost+found" {
		s.unread = append(s.unread, fmt.Sprintf("%s: not searched for rule files (%v): make it readable, or start its name with a dot", folder, err))
	}
	for _, entry := range entries {
		s.entries++
		if s.entries > maxEntries {
			return
		}
		name := filepath.Join(folder, entry.Name())
		if isHidden(entry.Name()) || isLeftover(entry.Name()) {
			continue
		}
		switch info, err := os.Stat(name); {
		case err != nil:
			s.noteUnread(name, err)
		case info.IsDir() && s.isNew(name):
			s.search(name)
		case info.Mode().IsRegular():
			s.read(name, info)
		}
	}
}

// isLeftover leaves out rules.yaml.txt, which is what Notepad makes of a new file.
func isLeftover(name string) bool {
	return leftoverForm.MatchString(name) && !hasRuleExtension(strings.TrimSuffix(name, ".txt"))
}

func (s *straySearch) read(name string, info fs.FileInfo) {
	if !hasRuleExtension(name) && info.Size() > maxUnnamedSize || !s.isNew(name) {
		return
	}
	data, err := userfile.Read(name, maxFileSize)
	if err != nil {
		s.noteUnread(name, err)
		return
	}
	text := userfile.ToUTF8(data)
	mayBeHalfWritten := hasLoadableName(name) && len(bytes.TrimSpace(text)) == 0
	if mayBeHalfWritten || envoyFileForm.Match(text) || nativeFileForm.Match(text) {
		s.strays = append(s.strays, File{name, data})
	}
}

// noteUnread keeps quiet about other names, such as that of a secret which only root may read.
func (s *straySearch) noteUnread(name string, err error) {
	if hasRuleExtension(name) {
		s.unread = append(s.unread, notLoaded(name, "%v: make it readable, or remove it", err))
	}
}

func hasLoadableName(name string) bool { return hasRuleExtension(name) || filepath.Ext(name) == "" }

func isLoadable(stray File) bool {
	return hasLoadableName(stray.Name) && envoyFileForm.Match(userfile.ToUTF8(stray.Data))
}

func notLoaded(name, format string, args ...any) string {
	return name + ": not loaded: " + fmt.Sprintf(format, args...)
}

// LeftOut says why a file of the set's folder is not part of it, or returns "".
func (s *Set) LeftOut(name string) string { return s.leftOut[name] }

// choose returns the files of the set, and by name why each other stray is left out. In a
// folder of nothing but strays, their faults are the set's.
func (l Listing) choose() (files []File, leftOut map[string]string) {
	if len(l.strays) == 0 {
		return l.Files, nil
	}
	definers := map[string][]string{}
	alone := make([]*parser, len(l.strays))
	for i, file := range slices.Concat(l.strays, l.Files) {
		p := parseFiles(file)
		if i < len(alone) {
			alone[i] = p
		}
		for domain := range p.set.domains {
			if i >= len(alone) || isLoadable(file) {
				definers[domain] = append(definers[domain], file.Name)
			}
		}
	}
	files, leftOut = slices.Clone(l.Files), map[string]string{}
	for i, stray := range l.strays {
		if why := whyLeftOut(stray, alone[i], definers); why == "" || len(l.Files) == 0 && isLoadable(stray) {
			files = append(files, stray)
		} else {
			leftOut[stray.Name] = notLoaded(stray.Name, "%s", why)
		}
	}
	return files, leftOut
}

func whyLeftOut(stray File, alone *parser, definers map[string][]string) string {
	const orHide = ", or start its name with a dot to leave it out"
	switch {
	case len(alone.written) > 0 || !isLoadable(stray) && len(bytes.TrimSpace(stray.Data)) > 0:
		return "only an Envoy ratelimit file may lie in a subfolder or have no extension: move it to the top of the folder as a .yaml file" + orHide
	case alone.problems.Count() > 0:
		return strings.SplitN(alone.problems.Err().Error(), "\n", 2)[0] + ": mend it" + orHide
	}
	for _, domain := range slices.Sorted(maps.Keys(alone.set.domains)) {
		if i := slices.IndexFunc(definers[domain], func(name string) bool { return name != stray.Name }); i >= 0 {
			return fmt.Sprintf("%s defines the domain %s too: put its descriptors in one file%s", definers[domain][i], userfile.Quote(domain), orHide)
		}
	}
	return ""
}
