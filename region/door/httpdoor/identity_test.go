package httpdoor

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/quotasync/quotasync/bucket/rules"
)

func parseTop(t testing.TB, top string) *rules.Set {
	t.Helper()
	set, err := rules.Parse(rules.File{Name: "rules.yaml", Data: []byte(top + "\nrules: []")})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// headOf takes headers divided by " | ", with XFF for X-Forwarded-For and URI for X-Forwarded-Uri.
func headOf(headers string) []byte {
	spelt := strings.NewReplacer(" | ", "\r\n", "XFF", "X-Forwarded-For", "URI", "X-Forwarded-Uri").Replace(headers)
	return []byte("GET /v1/auth HTTP/1.1\r\n" + spelt + "\r\n\r\n")
}

func (id *identity) readHead(set *rules.Set, head []byte) {
	attributes := id.attributes[:0]
	id.forget()
	id.set, id.attributes = set, attributes
	id.read(form{}, head)
	id.resolve()
}

func wantValues(t *testing.T, top, attribute string, values map[string]string) {
	t.Helper()
	set := parseTop(t, top)
	for headers, want := range values {
		var id identity
		id.readHead(set, headOf(headers))
		got := string(id.value(attribute))
		if address := rules.ParseAddress([]byte(got)); attribute == "ip" && address.IsValid() {
			got = address.String()
		}
		if id.ambiguous {
			got = "403"
		}
		if got != want {
			t.Errorf("with %s\n%s gives %q, want %q", top, headers, got, want)
		}
	}
}

func TestAuthorizationHasOneSpelling(t *testing.T) {
	wantValues(t, "headers: {api_key: Authorization}", "api_key", map[string]string{
		"Authorization: bEARER \t K":                        "Bearer K",
		"Authorization: BASIC QQ==":                         "Basic QQ==",
		"Authorization: apikey K":                           "ApiKey K",
		"Authorization: rawKey":                             "rawKey",
		"Authorization: Bearer K | authorization: bearer K": "Bearer K",
		"X-API-Key: K":                                      "",
	})
}

func TestAKeyFromSeveralSources(t *testing.T) {
	wantValues(t, "headers: {api_key: [{bearer: Authorization}, X-API-Key, {query: key}, {cookie: sid}]}", "api_key", map[string]string{
		"Authorization: bearer  K":                   "K",
		"Authorization: Basic K":                     "",
		"Authorization: Bearer":                      "",
		"Authorization: Basic QQ== | X-API-Key: K":   "K",
		"URI: /a?monkey=1&k%65y=%4B+%2b%zz%4":        "K +%zz%4",
		"URI: /a?key=&key=K#1":                       "K",
		"URI: /a?x=#&key=K":                          "K",
		"URI: /key=K":                                "",
		`Cookie: xsid=1; SID=2 | Cookie: sid="%4B+"`: "K+",
		"Cookie: sid=K | URI: /?key=K | X-API-Key: K | Authorization: Bearer K": "K",
		"URI: /a?key=K&key=L":                    "403",
		"Cookie: sid=K; sid=L":                   "403",
		"Authorization: Bearer K | URI: /?key=k": "403",
	})
	wantValues(t, "lowercase: account\nheaders: {account: [{query: user}, X-User], path: X-Original-Uri}", "account", map[string]string{
		"X-User: Ann | X-Original-Uri: /?user=ann": "Ann",
		"URI: /?user=ann":                          "",
	})
}

func TestAnAddressHeaderCountsOnlyFromATrustedSender(t *testing.T) {
	wantValues(t, "trusted_proxies: [10.0.0.0/8]\nheaders: {ip: [CF-Connecting-IP, True-Client-IP, X-Forwarded-For]}", "ip", map[string]string{
		"CF-Connecting-IP: 192.0.2.1 | XFF: 192.0.2.2, 10.0.0.1":                     "192.0.2.1",
		"CF-Connecting-IP: 192.0.2.1 | XFF: 10.0.0.1, 192.0.2.2":                     "192.0.2.2",
		"CF-Connecting-IP: 192.0.2.1 | XFF: 10.0.0.1 | XFF: 192.0.2.2":               "192.0.2.2",
		"CF-Connecting-IP: 192.0.2.1 | CF-Connecting-IP: 192.0.2.3 | XFF: 192.0.2.2": "192.0.2.2",
		"CF-Connecting-IP: 192.0.2.1 | True-Client-IP: 192.0.2.3 | XFF: 10.0.0.1":    "403",
		"CF-Connecting-IP: 192.0.2.1 | True-Client-IP: 192.0.2.1:80 | XFF: 10.0.0.1": "192.0.2.1",
		"CF-Connecting-IP: junk | XFF: 192.0.2.2, 10.0.0.1":                          "192.0.2.2",
		"CF-Connecting-IP: 192.0.2.1":                                                "",
		"XFF: 192.0.2.2":                                                             "192.0.2.2",
	})
	wantValues(t, "headers: {ip: X-Real-IP}", "ip", map[string]string{
		"X-Real-IP: 192.0.2.1 | XFF: 192.0.2.2": "192.0.2.1",
		"X-Real-IP: unix:":                      "unix:",
		"XFF: 192.0.2.2":                        "192.0.2.2",
	})
	for _, trusted := range []string{"10.0.0.0/8", "10.0.0.0/8, 198.51.100.0/24"} {
		wantValues(t, "trusted_proxies: ["+trusted+"]\nheaders: {ip: {header: H, from: [198.51.100.0/24]}}", "ip", map[string]string{
			"H: 192.0.2.1 | XFF: 192.0.2.9, 198.51.100.7, 10.0.0.2, 10.0.0.1": "192.0.2.1",
			"H: 192.0.2.1 | XFF: 192.0.2.2, 10.0.0.1":                         "192.0.2.2",
			"H: 192.0.2.1 | XFF: 198.51.100.7, 192.0.2.2, 10.0.0.1":           "192.0.2.2",
			"H: 192.0.2.1 | XFF: 10.0.0.1":                                    "10.0.0.1",
		})
	}
}

func TestTheHeadersOfCDNsAndBalancers(t *testing.T) {
	const v4, v6, full = "192.0.2.1", "2001:db8::1", "2001:db8:1:2:3:4:5:6"
	single := map[string]string{v4: v4, v6: v6, v4 + ":443": v4, "[" + v6 + "]:443": v6, "192.0.2.9, " + v4: v4}
	list := map[string]string{"192.0.2.9, " + v4 + ":5000, 10.0.0.2:80": v4, full + ":443": full, v6 + ":52384": v6, "::ffff:" + v4 + ":80": v4}
	for names, values := range map[string]map[string]string{
		"CF-Connecting-IP True-Client-IP Fastly-Client-IP X-Real-IP X-Azure-ClientIP X-Azure-SocketIP X-Envoy-External-Address Fly-Client-IP": single,
		"X-Forwarded-For X-Original-Forwarded-For X-Vercel-Forwarded-For":                                                                     list,
		"CloudFront-Viewer-Address": {v4 + ":46532": v4, v6 + ":443": v6, full + ":46532": full, "[" + v6 + "]:443": v6, "2001:db8:::443": "2001:db8::", v4: v4},
		"Forwarded": {
			"for=" + v4: v4,
			`proto=https;For="[` + v6 + `]:4711";by=10.0.0.1`:       v6,
			`for="open, for=` + v4 + `, for=10.0.0.2`:               v4,
			`for=` + v4 + `;host="a\",for=192.0.2.9;for=192.0.2.9"`: v4,
			"for=192.0.2.9 | Forwarded: for=" + v4:                  v4,
			"for=192.0.2.9, for=_hidden":                            "10.0.0.1",
			"for=192.0.2.9, proto=https":                            "10.0.0.1",
		},
	} {
		for name := range strings.FieldsSeq(names) {
			requests := map[string]string{}
			for value, want := range values {
				requests[fmt.Sprintf("%s: %s | XFF: 10.0.0.1", name, value)] = want
			}
			wantValues(t, "trusted_proxies: [10.0.0.0/8]\nheaders: {ip: "+name+"}", "ip", requests)
		}
	}
}

const (
	everySource = `trusted_proxies: [10.0.0.0/8]
headers:
  ip: [{header: Forwarded, from: [10.0.0.0/24]}, CloudFront-Viewer-Address, X-Real-IP]
  api_key: [{bearer: Authorization}, {query: key}, {cookie: sid}]
  whole: Authorization`
	everyHeader = `XFF: 192.0.2.1 | XFF: 10.0.0.1 | Forwarded: for="[2001:db8::1]:80" | CloudFront-Viewer-Address: 2001:db8::1:443 | ` +
		`X-Real-IP: 2001:db8::1 | Authorization: bearer K | URI: /?a=b&key=%4B | Cookie: a=b; sid=K`
)

func TestReadingSourcesAllocatesNothing(t *testing.T) {
	set, head := parseTop(t, everySource), headOf(everyHeader)
	var id identity
	if allocations := testing.AllocsPerRun(10, func() { id.readHead(set, head) }); allocations > 0 || id.ambiguous || len(id.attributes) != 4 {
		t.Errorf("%v allocations, for %s (ambiguous: %t)", allocations, id.attributes, id.ambiguous)
	}
}

func FuzzAnUntrustedSenderKeepsItsAddress(f *testing.F) {
	f.Add(everyHeader)
	set := parseTop(f, everySource)
	f.Fuzz(func(t *testing.T, headers string) {
		var id identity
		id.readHead(set, headOf(headers+" | XFF: 10.0.0.1")) // only so that every parser runs
		id.readHead(set, headOf(headers+" | XFF: 203.0.113.7"))
		hasEmpty := slices.ContainsFunc(id.attributes, func(a rules.Attribute) bool { return len(a.Value) == 0 })
		if string(id.value("ip")) != "203.0.113.7" || hasEmpty {
			t.Errorf("got %s", id.attributes)
		}
	})
}
