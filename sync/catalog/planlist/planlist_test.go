package planlist

import (
	"errors"
	"strings"
	"testing"

	"github.com/quotasync/quotasync/bucket/rules"
)

func read(text, attribute string) string {
	list, err := Read("f", []byte(text), Options{Attribute: attribute, Known: []string{"api_key", "tenant"},
		Assign: func(attribute, value, plan string) (a rules.Assignment, err error) {
			if a.Plan = rules.PlanName(plan); a.Plan != "pro" && a.Plan != "free" {
				return a, errors.New("unknown plan")
			}
			a.Client, err = rules.NewClient(attribute, value, false)
			return a, err
		}})
	if err != nil {
		return err.Error()
	}
	var rows []string
	for _, a := range list.Assignments {
		rows = append(rows, a.String()+":"+a.Plan)
	}
	return strings.Join(rows, " ")
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	const clean, want = "api_key,plan\n007,pro\nZoé,free\n", "api_key=007:pro api_key=Zoé:free"
	utf16 := "\xFF\xFE"
	for _, r := range strings.ReplaceAll(clean, ",", "\t") {
		utf16 += string([]byte{byte(r), 0})
	}
	for _, text := range []string{
		clean, utf16, clean + clean,
		"\uFEFFAPI Key;Plan\r\n007;PRO\r\nZoé;Free",
		"apiKey|plan\r007|pro\rZo\xE9|free\r",
		"sep=,\nCustomers by plan,,\n\n,,\nplan,name,API-Key\npro,\"Bond, J\",007\n,,\nfree,\"two\nlines\",Zoé\n\n",
		" \"api_key\" , \"plan\" \n \"007\" , pro\u00A0\n\tZoé ,free,,\n",
		",api_key,plan\n0,=\"007\",pro\n# a remark\n1,Zoé,free\n",
	} {
		if got := read(text, ""); got != want {
			t.Errorf("%q gives %q", text, got)
		}
	}
	if got := read("id,plan\n1,pro", "tenant") + " " + read("tenant,api_key,plan\n2,k,pro", "tenant") + " " + read("Org ID,plan\n3,pro", ""); got != "tenant=1:pro tenant=2:pro org_id=3:pro" {
		t.Errorf("got %q", got)
	}
}

func TestListsThatCouldBeMisread(t *testing.T) {
	for text, want := range map[string]string{
		"":                                            "f: there is no header",
		"42,pro\n":                                    "f: there is no header",
		"tenant,plan\n":                               "no row under the header",
		"PK\x03\x04":                                  "save it as CSV",
		"tenant,plan\né,pro\n\xE9,pro":                "neither UTF-8 nor",
		"tenant,api_key,plan\n1,k,pro":                "f:1: it is not clear which",
		"tenant,plan,Plan\n1,pro,free":                "two columns are named plan",
		"Title\ntenant,plan\n\n1,pro\n1,free":         `f:5: tenant=1 is on plan "free" here, and on "pro" on line 4`,
		"tenant,plan\n1,\n,pro\n2,gold":               "f:2: the row has no plan: fill it in, or remove the row\nf:3: tenant is empty\nf:4: unknown plan",
		"tenant,plan\n1.23457E+11,pro":                "rewritten by a spreadsheet",
		"tenant,plan\n1,000,pro":                      "3 cells and the header 2",
		"plan,tenant\npro,\"1\npro,2\n":               "quote left open",
		"tenant,plan\n" + strings.Repeat("1,\n", 105): "and 5 more",
	} {
		if got := read(text, ""); !strings.Contains(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
