// Package userfile reads files as people write and save them, and words their faults. Rule files,
// scenarios, lists of plans and settings share it.
//
//	data, err := userfile.Read(path, 1<<20)
//	text := userfile.ToUTF8(data)
//	if userfile.CheckText(text, fail) { // fail adds to a Problems
//		for document := range userfile.Documents(text, nil, fail) { ... }
//	}
//	return problems.Err() // every fault, as "file:line: cause"
package userfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Read returns a file's content. One of over maxSize bytes, a whole number of MiB, is refused.
func Read(name string, maxSize int64) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadFrom(file, name, maxSize)
}

// ReadFrom is Read for what is open already, such as standard input.
func ReadFrom(input io.Reader, name string, maxSize int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(input, maxSize+1))
	if int64(len(data)) > maxSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxSize>>20)
	}
	return data, err
}

// ToUTF8 undoes what editors do to text: UTF-16, byte order marks and other line ends.
func ToUTF8(data []byte) []byte {
	if len(data) >= 2 {
		little, big := data[0] == 0xFF && data[1] == 0xFE, data[0] == 0xFE && data[1] == 0xFF
		little = little || data[0] != 0 && data[1] == 0
		if little || big || data[0] == 0 && data[1] != 0 {
			decoder := unicode.UTF16(unicode.Endianness(little), unicode.IgnoreBOM).NewDecoder()
			if decoded, err := decoder.Bytes(data); err == nil {
				data = decoded
			}
		}
	}
	// Files joined with cat have a mark at the start of each part.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	return []byte(strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\n\uFEFF", "\n"))
}

// A Fail is told of a fault on a line.
type Fail func(line int, cause string)

// CheckText reports whether text is UTF-8 without control characters. If not, it fails the first bad line.
func CheckText(text []byte, fail Fail) bool {
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) || bytes.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }) {
			fail(i+1, "the line has a control character or is not UTF-8: save the file as UTF-8")
			return false
		}
	}
	return true
}
