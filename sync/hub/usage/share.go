package usage

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/quotasync/quotasync/bucket"
)

// A cell's parts are stored under the same field in a second hash, which earlier releases do not know. They are
// a cell too, whose accounts have a tag after the run: /<plan>/<period's start>/<its end>, and then creditTag for credit.
const creditTag = "/credit"

func (t terms) tag() string {
	return fmt.Sprintf("/%s/%d/%d", url.QueryEscape(t.Plan), t.StartMS, t.EndMS)
}

func parseTag(tag string) (t terms, credit bool, err error) {
	tag, credit = strings.CutSuffix(tag, creditTag)
	fields := strings.Split(tag, "/")
	if len(fields) != 4 || fields[0] != "" {
		return t, false, fmt.Errorf("malformed tag %.80q", tag)
	}
	if t.Plan, err = url.QueryUnescape(fields[1]); err == nil {
		t.StartMS, err = strconv.ParseInt(fields[2], 10, 64)
	}
	if err == nil {
		t.EndMS, err = strconv.ParseInt(fields[3], 10, 64)
	}
	return t, credit, err
}

// partsCell returns a run's parts of a total.
func partsCell(run string, t *total) (c cell) {
	for _, p := range t.Parts {
		if used := (amounts{p.Used, p.Refunded}); used != (amounts{}) {
			c += newCell(run+p.tag(), t.Incarnation, used)
		}
		if credit := (amounts{p.CreditUsed, p.CreditRefunded}); credit != (amounts{}) {
			c += newCell(run+p.tag()+creditTag, t.Incarnation, credit)
		}
	}
	return c
}

// tags lists those of a cell's accounts, in the order in which they came.
func (c cell) tags() (tags []string) {
	for text := range strings.SplitSeq(string(c), ";") {
		name, _, _ := strings.Cut(text, "=")
		if _, tag := cutTag(name); text != "" && !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}

// A share is usage under some terms, and how much of it, net of refunds, credit paid.
type share struct {
	terms
	amounts
	credit bucket.Tokens
}

// addShare adds to the share that has the same terms, or else appends.
func addShare(shares []share, s share) []share {
	i := slices.IndexFunc(shares, func(other share) bool { return other.terms == s.terms })
	if i < 0 {
		return append(shares, s)
	}
	shares[i].amounts, shares[i].credit = shares[i].plus(s.amounts), shares[i].credit+s.credit
	return shares
}

// readShares divides a cell by its parts, reusing some memory. The shares sum to the cell, whatever the parts say.
func readShares(into []share, whole, parts cell, closed map[string]bool) ([]share, error) {
	r, err := whole.read(closed, "")
	if err != nil {
		return nil, err
	}
	shares, rest := into[:0], r.sum()
	shares = append(shares, share{})
	for _, tag := range parts.tags() {
		t, credit, err := parseTag(tag)
		if err == nil {
			r, err = parts.read(closed, tag)
		}
		if err != nil {
			return nil, err
		}
		s := share{terms: t}
		if sum := r.sum(); credit {
			s.credit = sum.net()
		} else {
			s.amounts = amounts{min(sum.used, rest.used), min(sum.refunded, rest.refunded)}
			rest = amounts{rest.used - s.used, rest.refunded - s.refunded}
		}
		shares = addShare(shares, s)
	}
	shares[0].amounts = shares[0].plus(rest)
	if len(shares) > 1 && shares[0] == (share{}) {
		shares = slices.Delete(shares, 0, 1)
	}
	return shares, nil
}
