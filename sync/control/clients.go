package control

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

// A Client is a profile as it stands, without its credit.
type Client struct {
	Attribute string `json:"attribute"`
	// Value is as operations take it. A sensitive one is a prefix and a hash.
	Value string `json:"value"`
	ClientRequest
}

// A ClientChange has the client as a write left it.
type ClientChange struct {
	Client
	// Existed says whether it had a plan, a limit, an anchor, a scheduled change or credit before.
	Existed bool `json:"existed"`
	delivered
}

// PutClient replaces all but a client's credit. Without a version it keeps the one that is stored.
func (s *Session) PutClient(ctx context.Context, who Attribute, r ClientRequest) (*ClientChange, error) {
	return s.writeClient(ctx, who, r.asPatch(), true)
}

// PatchClient changes the fields that are given. It makes a client that does not exist.
func (s *Session) PatchClient(ctx context.Context, who Attribute, patch ClientPatch) (*ClientChange, error) {
	return s.writeClient(ctx, who, patch, false)
}

// DeleteClient removes all but a client's credit and version. version may be nil. It is no error if there was no such client.
func (s *Session) DeleteClient(ctx context.Context, who Attribute, version *int64) (*ClientChange, error) {
	return s.PutClient(ctx, who, ClientRequest{Version: version})
}

func (s *Session) writeClient(ctx context.Context, who Attribute, patch ClientPatch, afresh bool) (*ClientChange, error) {
	known, clients, err := s.resolve(ctx, who)
	if err != nil {
		return nil, err
	}
	checked, err := known.checkPatch(clients[0], patch)
	if err != nil {
		return nil, err
	}
	change, late := new(ClientChange), false
	err = s.editProfile(ctx, clients[0], func(p *rules.Profile) error {
		change.Existed, late = p.Exists(), checked.hasHadItsTurn(p)
		if late {
			change.Client = known.describe(p)
			return nil
		}
		if afresh {
			*p = rules.Profile{Client: p.Client, Version: p.Version, Grants: p.Grants}
		}
		err := checked.apply(p, known, s.editor.Now)
		change.Client = known.describe(p)
		return err
	})
	if err != nil {
		return nil, err
	}
	if late {
		s.warn("nothing was changed: this version's scheduled change has begun. To schedule it anew, give a higher version")
	}
	s.warnOfPatch(known, clients[0], checked)
	return change, nil
}

// editProfile changes one client atomically. edit gets the profile as it stands, or an empty one, and is called again
// after a conflict. If it fails, nothing changes. Other writes wait for it, so it must be quick and must not write.
// The catalog must be open.
func (s *Session) editProfile(ctx context.Context, client rules.Client, edit func(*rules.Profile) error) error {
	return explainCatalog(s.editor.Edit(ctx, catalog.Write{Client: client, Edit: edit}))
}

// readProfile opens the catalog, and returns the known rules and a client as it stands, or an empty profile.
func (s *Session) readProfile(ctx context.Context, who Attribute) (knownRules, rules.Profile, error) {
	known, clients, err := s.resolve(ctx, who)
	if err != nil {
		return known, rules.Profile{}, err
	}
	p, err := s.editor.Profile(ctx, clients[0])
	return known, p, err
}

// A ClientQuery asks for one page of clients. Fields that are empty select all.
type ClientQuery struct {
	Attribute, Plan string
	// Prefix is how the value begins. A sensitive value is found by the prefix that lists show, or whole.
	Prefix string
	// After is the Next of the page before.
	After string
	// Limit is the size of a page. With 0, one page has all.
	Limit int
}

// A ClientPage is sorted in itself. Pages follow each other in the order of the values' hashes.
type ClientPage struct {
	Clients []Client `json:"clients"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
}

// ListClients returns one page. A client that exists throughout a listing is on exactly one.
func (s *Session) ListClients(ctx context.Context, q ClientQuery) (*ClientPage, error) {
	known, _, err := s.resolve(ctx)
	if err != nil {
		return nil, err
	}
	walk := catalog.Walk{Only: known.search(q), Plan: rules.PlanName(q.Plan)}
	if walk.After, err = parseCursor(q.After); err != nil {
		return nil, err
	}
	page := &ClientPage{Clients: []Client{}}
	var last rules.Client
	err = s.editor.Walk(ctx, walk, func(p *rules.Profile) bool {
		switch {
		case !p.Exists():
		case q.Limit > 0 && len(page.Clients) == q.Limit:
			page.Next = cursorAt(last)
		default:
			page.Clients, last = append(page.Clients, known.describe(p)), p.Client
		}
		return page.Next == ""
	})
	if _, unknown := known.plan(q.Plan); q.Plan != "" && len(page.Clients) == 0 && unknown != nil {
		s.OnWarning(unknown.Error())
	}
	slices.SortFunc(page.Clients, compareClients)
	return page, err
}

func compareClients(a, b Client) int {
	return catalog.CompareClients(rules.Client{Attribute: a.Attribute, Value: a.Value}, rules.Client{Attribute: b.Attribute, Value: b.Value})
}

// search returns nil if the query takes every value.
func (k knownRules) search(q ClientQuery) func(rules.Client) bool {
	if q.Attribute == "" && q.Prefix == "" {
		return nil
	}
	type sought struct {
		prefix    string
		whole     rules.Client
		sensitive bool
	}
	byAttribute := map[string]*sought{}
	return func(c rules.Client) bool {
		if q.Attribute != "" && c.Attribute != q.Attribute {
			return false
		}
		wanted := byAttribute[c.Attribute]
		if wanted == nil {
			whole, _ := k.client(c.Attribute, q.Prefix) // a prefix need not be a value
			wanted = &sought{k.lowered(c.Attribute, q.Prefix), whole, k.sensitive(c.Attribute)}
			byAttribute[c.Attribute] = wanted
		}
		if wanted.sensitive {
			c = c.Hidden() // or a search would spell out a value that was stored whole
		}
		plain, _ := url.PathUnescape(c.Value)
		return c == wanted.whole || strings.HasPrefix(plain, wanted.prefix)
	}
}

// cursorAt holds a hash, and nothing of the value.
func cursorAt(c rules.Client) string {
	digest := c.Digest()
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s=#%x", c.Attribute, digest))
}

func parseCursor(cursor string) (rules.Client, error) {
	if cursor == "" {
		return rules.Client{}, nil
	}
	text, _ := base64.RawURLEncoding.DecodeString(cursor) // a bad one fails the comparison
	attribute, value, _ := strings.Cut(string(text), "=")
	if after := (rules.Client{Attribute: attribute, Value: value}); cursorAt(after) == cursor {
		return after, nil
	}
	return rules.Client{}, BadRequestError{fmt.Errorf("the cursor %.40q is not the `next` of a page of clients", cursor)}
}

func (k knownRules) describe(p *rules.Profile) Client {
	c := Client{p.Attribute, k.listed(p.Client), ClientRequest{Plan: p.Plan, Limits: shownLimits(p.Limits), Anchor: p.Anchor, Version: p.Version}}
	if next := p.Scheduled; next != nil {
		c.Scheduled = &Schedule{Plan: next.Plan, Limits: shownLimits(next.Limits), At: next.At}
	}
	return c
}

func shownLimits(stored map[string]string) (shown map[string]Limit) {
	if len(stored) > 0 {
		shown = map[string]Limit{}
	}
	for rule, text := range stored {
		shown[rule] = Limit(strings.Replace(text, " concurrent", "", 1))
	}
	return shown
}

// wholeSeconds is how anchors and schedules are kept.
func wholeSeconds(t time.Time) time.Time { return t.Truncate(time.Second).UTC() }
