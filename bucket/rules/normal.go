package rules

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"unsafe"
)

// appendCleanPath appends the path of a raw URI, decoded once and cleaned, with
// no final slash. slashed reports whether one was dropped.
func appendCleanPath(dst, uri []byte) (_ []byte, slashed bool) {
	root := len(dst)
	dst = append(dst, '/')
	start := len(dst) // of the segment in hand
	inParameters := false
	uri = trimOrigin(uri)
	for i := 0; ; i++ {
		last := i == len(uri) || uri[i] == '?' || uri[i] == '#'
		c := byte('/')
		if !last {
			c = uri[i]
		}
		if c == '%' && i+2 < len(uri) && isHex(uri[i+1]) && isHex(uri[i+2]) {
			var decoded [1]byte
			_, _ = hex.Decode(decoded[:], uri[i+1:i+3])
			c, i = decoded[0], i+2
		}
		if c != '/' && c != '\\' {
			inParameters = inParameters || c == ';'
			if !inParameters {
				dst = append(dst, c)
			}
			continue
		}
		slashed = true
		switch string(dst[start:]) {
		case "", ".":
			dst = dst[:start]
		case "..":
			dst = dst[:root+bytes.LastIndexByte(dst[root:max(start-1, root+1)], '/')+1]
		default:
			dst, slashed = append(dst, '/'), false
		}
		start, inParameters = len(dst), false
		if last && len(dst) == root+1 {
			return dst, false
		} else if last {
			return dst[:len(dst)-1], slashed
		}
	}
}

func isHex(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// trimOrigin drops the scheme and host of a URI in absolute form.
func trimOrigin(uri []byte) []byte {
	if len(uri) == 0 || uri[0] == '/' {
		return uri
	}
	scheme, rest, found := bytes.Cut(uri, []byte("://"))
	if !found || bytes.ContainsAny(scheme, "/?#") {
		return uri
	}
	if end := bytes.IndexAny(rest, "/?#"); end >= 0 {
		return rest[end:]
	}
	return nil
}

// trimHost drops a host's port and final dots, unless nothing would be left.
func trimHost(host []byte) []byte {
	if bare := bytes.TrimRight(trimPort(bytes.TrimSpace(host)), "."); len(bare) > 0 {
		return bare
	}
	return host
}

func trimPort(host []byte) []byte {
	if len(host) > 0 && host[0] == '[' {
		if end := bytes.IndexByte(host, ']'); end > 0 {
			return host[:end+1]
		}
	} else if name, port, _ := bytes.Cut(host, []byte(":")); bytes.IndexByte(port, ':') < 0 {
		return name
	}
	return host
}

// appendFolded appends text with the alphabet that starts at from changed to the one at to.
func appendFolded(dst, text []byte, from, to byte) []byte {
	for _, c := range text {
		if c-from < 26 {
			c += to - from
		}
		dst = append(dst, c)
	}
	return dst
}

// appendIP appends an address in its one normal form, and anything else as it is.
func appendIP(dst, text []byte) ([]byte, netip.Addr) {
	if address, ok := parseIPv4(text); ok {
		return append(dst, text...), address
	}
	if address := parseAddress(text); address.IsValid() {
		return address.AppendTo(dst), address
	}
	return append(dst, text...), netip.Addr{}
}

// ParseAddress reads an IP address with any port, brackets or zone. The result is not valid if there is none.
func ParseAddress(text []byte) netip.Addr { return parseAddress(text) }

func parseAddress(text []byte) netip.Addr {
	text = bytes.Trim(trimPort(bytes.TrimSpace(text)), "[]")
	if address, ok := parseIPv4(text); ok || bytes.IndexByte(text, ':') < 0 {
		return address
	}
	text, _, _ = bytes.Cut(text, []byte("%"))
	if colon := bytes.LastIndexByte(text, ':'); colon > 0 && endsInPort(text[:colon], text[colon+1:]) {
		text = text[:colon]
	}
	// A copy would allocate. Only an error or a zone could keep the string, and neither is kept.
	address, _ := netip.ParseAddr(unsafe.String(unsafe.SliceData(text), len(text)))
	return address.Unmap()
}

// endsInPort reports whether the last group of an IPv6 address without brackets can only be a port.
func endsInPort(address, group []byte) bool {
	const groupDigits, colons = 4, 7
	full := bytes.Count(address, []byte(":")) == colons && address[len(address)-1] != ':' && !bytes.Contains(address, []byte("::"))
	return len(group) > 0 && len(bytes.Trim(group, "0123456789")) == 0 && (full || len(group) > groupDigits || bytes.IndexByte(address, '.') >= 0)
}

// parseIPv4 accepts only the normal form. Unlike netip it allocates no error for the rest.
func parseIPv4(text []byte) (netip.Addr, bool) {
	var octets [4]byte
	field, value, digits := 0, 0, 0
	for _, c := range text {
		switch {
		case isDigit(c) && (digits == 0 || value > 0):
			value, digits = value*10+int(c-'0'), digits+1
			if value > 255 {
				return netip.Addr{}, false
			}
			octets[field] = byte(value)
		case c == '.' && digits > 0 && field < 3:
			field, value, digits = field+1, 0, 0
		default:
			return netip.Addr{}, false
		}
	}
	if field < 3 || digits == 0 {
		return netip.Addr{}, false
	}
	return netip.AddrFrom4(octets), true
}
