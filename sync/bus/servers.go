package bus

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// servers are the URLs of NATS, joined by commas.
type servers struct {
	// dialed may hold passwords and tokens. Only shown may be printed.
	dialed, shown string
	// addrs has each one's HOST:PORT.
	addrs []string
}

// defaultPorts has every scheme.
var defaultPorts = map[string]string{"nats": "4222", "tls": "4222", "ws": "80", "wss": "443"}

// CheckURLs reports what is wrong with the URLs of NATS, without repeating their credentials.
func CheckURLs(urls []string) error {
	_, err := parseServers(urls)
	return err
}

// Warnings says which parts of the URLs are ignored or may surprise, without repeating a credential.
func (e Endpoint) Warnings() (warnings []string) {
	servers, err := parseServers(e.URLs)
	if err != nil {
		return nil
	}
	var plain, anonymous []string
	for text := range strings.SplitSeq(servers.dialed, ",") {
		u, err := url.Parse(text)
		if err != nil {
			continue
		}
		shown := u.Scheme + "://" + u.Host
		if !strings.HasPrefix(u.Scheme, "ws") && strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
			warnings = append(warnings, "what follows "+shown+" is ignored; remove it, and use --prefix and the --nats-* flags, or tls:// for TLS")
		}
		if u.Scheme == "nats" || u.Scheme == "ws" {
			plain = append(plain, shown)
		}
		if u.User == nil {
			anonymous = append(anonymous, shown)
		}
	}
	if len(plain) > 0 && len(plain) < len(servers.addrs) {
		warnings = append(warnings, strings.Join(plain, ", ")+" must speak TLS, since another URL asks for it; give all the same scheme")
	}
	if len(anonymous) > 0 && len(anonymous) < len(servers.addrs) {
		warnings = append(warnings, "another URL's credentials are not sent to "+strings.Join(anonymous, ", ")+
			"; put them in each URL, or use --nats-user and --nats-password-file, or --nats-token-file")
	}
	return warnings
}

func parseServers(urls []string) (servers, error) {
	var dialed, shown, addrs []string
	websockets := 0
	for text := range strings.SplitSeq(strings.Join(urls, ","), ",") {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		u, err := parseServer(text)
		if err != nil {
			return servers{}, fmt.Errorf("NATS URL %d: %w", len(dialed)+1, err)
		}
		if strings.HasPrefix(u.Scheme, "ws") {
			websockets++
		}
		dialed, shown = append(dialed, u.String()), append(shown, u.Scheme+"://"+u.Host)
		addrs = append(addrs, hostPort(u))
	}
	switch {
	case len(dialed) == 0:
		return servers{}, errors.New("no NATS URL is given; want one such as nats://HOST:4222")
	case websockets != 0 && websockets != len(dialed):
		return servers{}, errors.New("NATS URLs mix WebSocket and other schemes")
	}
	return servers{dialed: strings.Join(dialed, ","), shown: strings.Join(shown, ","), addrs: addrs}, nil
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// parseServer quotes no part of the text in its errors, since in a malformed URL any part may be a password.
func parseServer(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "nats://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("want nats://[USER:PASSWORD@]HOST[:PORT], with special characters in the password percent-encoded")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("the port is not between 1 and 65535")
	}
	if defaultPorts[u.Scheme] == "" {
		return nil, errors.New("the scheme is none of nats, tls, ws and wss")
	}
	return u, nil
}
