// Package doctor judges a deployment by what was seen of it. It opens nothing and reads no clock.
//
//	report := doctor.Judge(evidence)
//	for _, f := range report.Findings {
//		fmt.Println(f.Level, f.Check, f.Text, f.Action)
//	}
package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Level is how a finding stands.
type Level string

// The levels. With a Fault limits are not enforced as written, or a part is down. A Warning is a risk of that.
const (
	OK      Level = "ok"
	Skipped Level = "skipped"
	Warning Level = "warning"
	Fault   Level = "fault"
)

var worstFirst = []Level{Fault, Warning, OK, Skipped}

// A Finding is one result of a check.
type Finding struct {
	Check string `json:"check"`
	Level Level  `json:"level"`
	// Cause names the kind of a Fault or a Warning, for scripts. docs/reference/doctor.md lists them.
	Cause string `json:"cause,omitempty"`
	// Where names the agents, workers or regions that it is true of, in order.
	Where []string `json:"where,omitempty"`
	Text  string   `json:"text"`
	// Action says how to mend it, or how to make a check that was skipped.
	Action string `json:"action,omitempty"`
}

// A Report has at least one finding for each check, and each check's worst first.
type Report struct {
	Faults   int       `json:"faults"`
	Warnings int       `json:"warnings"`
	Skipped  int       `json:"skipped"`
	Findings []Finding `json:"findings"`
}

// The checks follow the path of a request, so the last fault is most often the cause of the others.
var checks = []struct {
	name  string
	judge func(*findings, *deployment)
}{
	{"socket", judgeSocket}, {"agents", judgeAgents}, {"gossip", judgeGossip}, {"nats", judgeNATS},
	{"ledger", judgeLedger}, {"redis", judgeRedis}, {"clocks", judgeClocks}, {"versions", judgeVersions},
}

// Judge returns what the evidence shows, and what it cannot.
func Judge(e Evidence) (report Report) {
	d := assemble(e)
	for _, check := range checks {
		f := findings{check: check.name}
		check.judge(&f, d)
		slices.SortStableFunc(f.all, func(a, b Finding) int { return slices.Index(worstFirst, a.Level) - slices.Index(worstFirst, b.Level) })
		report.Findings = append(report.Findings, f.all...)
	}
	counts := map[Level]int{}
	for _, f := range report.Findings {
		slices.Sort(f.Where)
		counts[f.Level]++
	}
	if counts[Skipped] == len(report.Findings) { // which must not pass for health
		f := findings{check: "doctor"}
		f.fault("nothing_found", "", "there is nothing here to check", "Name a deployment with --socket, --admin, --nats or --redis, or with its --config.")
		report.Findings, counts[Fault] = append(report.Findings, f.all...), 1
	}
	report.Faults, report.Warnings, report.Skipped = counts[Fault], counts[Warning], counts[Skipped]
	return report
}

// findings are those of one check.
type findings struct {
	check string
	all   []Finding
}

// add makes one finding of what is true in several places.
func (f *findings) add(level Level, cause, where, text, action string) {
	i := slices.IndexFunc(f.all, func(old Finding) bool { return old.Level == level && old.Cause == cause && old.Text == text })
	if i < 0 {
		i, f.all = len(f.all), append(f.all, Finding{Check: f.check, Level: level, Cause: cause, Text: text, Action: action})
	}
	if where != "" && !slices.Contains(f.all[i].Where, where) {
		f.all[i].Where = append(f.all[i].Where, where)
	}
}

func (f *findings) fault(cause, where, text, action string) { f.add(Fault, cause, where, text, action) }
func (f *findings) warn(cause, where, text, action string) {
	f.add(Warning, cause, where, text, action)
}
func (f *findings) skip(text, action string) { f.add(Skipped, "", "", text, action) }

// pass says what was found in order, unless there is a fault. So it comes last.
func (f *findings) pass(format string, args ...any) {
	if !f.has(Fault) {
		f.add(OK, "", "", fmt.Sprintf(format, args...), "")
	}
}

func (f *findings) has(level Level) bool {
	return slices.ContainsFunc(f.all, func(found Finding) bool { return found.Level == level })
}

// A symptom is known by its signs in a text. Agents and workers, of any release, tell their troubles only in words.
type symptom struct {
	signs         []string
	level         Level
	cause, action string
}

// match adds the first of the symptoms that the text shows, and reports whether there is one.
func (f *findings) match(symptoms []symptom, where, text string) bool {
	i := slices.IndexFunc(symptoms, func(s symptom) bool { return s.shownBy(text) })
	if i >= 0 {
		f.add(symptoms[i].level, symptoms[i].cause, where, text, symptoms[i].action)
	}
	return i >= 0
}

func (s symptom) shownBy(text string) bool {
	return slices.ContainsFunc(s.signs, func(sign string) bool { return strings.Contains(text, sign) })
}

// Some lists the first few names.
func Some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// whoHasWhat is such as "v2 at a, b; v1 at c", with the commonest first.
func whoHasWhat(holders map[string][]string) string {
	var parts []string
	for _, what := range slices.SortedFunc(maps.Keys(holders), func(a, b string) int { return cmp.Or(len(holders[b])-len(holders[a]), cmp.Compare(a, b)) }) {
		parts = append(parts, what+" at "+Some(holders[what]))
	}
	return strings.Join(parts, "; ")
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
