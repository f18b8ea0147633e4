package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/region/doctor"
	"github.com/quotasync/quotasync/sync/hub"
)

// maxAdminPorts are asked at once. Each agent's asks the whole fleet, and workers answer through NATS, so a few are enough.
const maxAdminPorts = 8

type doctorFlags struct {
	socket, proxyUser string
	admins            []string
	link              *hubLink
	redis             *redisLink
	timeout           time.Duration
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a deployment, and say what to do about each fault",
		Long: `Check the socket and its permissions, the agents, gossip, NATS and its roles, the
ledger, Redis's version, eviction and room, clocks and versions. It changes nothing,
and says which checks it could not make.

With no flags it checks this host's agent and worker. With --nats and a viewer's
login it checks the hub from any host, Redis included. Given an agent's or a worker's
--config, it sees what they see.

The exit status is 1 if it finds a fault, or nothing to check. Warnings leave it 0.`,
		Example: `  quotasync doctor --proxy-user www-data
  quotasync doctor --nats tls://nats:4222 --nats-user viewer --nats-password-file viewer.password
  quotasync doctor --config /etc/quotasync/ledger.yaml
  quotasync doctor --redis redis://redis:6379    # before the first worker starts
  quotasync doctor --json | jq '.findings[] | select(.cause)'`,
		Args: cobra.NoArgs,
	}
	f, flags := &doctorFlags{link: addHubLinkFlags(cmd), redis: addRedisFlags(cmd, new(hub.Config))}, cmd.Flags()
	flags.StringVar(&f.socket, "socket", defaultSocket, "`path` of the agent's Unix socket; empty for none")
	flags.StringVar(&f.proxyUser, "proxy-user", "", "check that this `user` may connect to the socket: a name, or UID:GID for one in a container")
	flags.StringSliceVar(&f.admins, "admin", []string{defaultAgentAdmin, defaultLedgerAdmin}, "`HOST:PORT`s of agents' and workers' admin ports, separated by commas; empty for none")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Second, "how long all the checks together may take")
	for name, usage := range map[string]string{
		"nats":             "`URL`s of NATS, separated by commas, through which the workers and the roster are asked",
		"redis":            "`URL` of Redis, to check it from here as a worker would",
		"redis-wait":       "the `number` of replicas that the workers wait for",
		"redis-max-memory": "the `size` that the workers keep each Redis primary within",
	} {
		cmd.Flag(name).Usage = usage
	}
	addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		probes, err := f.probes(cmd)
		if err != nil {
			return err
		}
		if probes.redis != nil {
			defer probes.redis.Redis.Close()
		}
		report := doctor.Judge(probes.gather(cmd.Context()))
		if err := cmd.Context().Err(); err != nil { // what a signal cut short is no fault
			return err
		}
		return failIf(report.Faults > 0, show(cmd, report, func(w io.Writer) { printDiagnosis(w, report, columnsOf(cmd)) }))
	}
	return cmd
}

// probes validates the flags.
func (f *doctorFlags) probes(cmd *cobra.Command) (_ *probes, err error) {
	p := &probes{timeout: f.timeout, prefix: f.link.prefix, portsNamed: cmd.Flag("admin").Changed}
	if err := checkTimeoutFlag(cmd); err != nil {
		return nil, err
	}
	admins := splitList(strings.Join(f.admins, ","))
	if len(admins) > maxAdminPorts {
		return nil, usageErrorf("--admin has %d ports, want at most %d: one agent asks the others, and --nats reaches every worker", len(admins), maxAdminPorts)
	}
	for i, addr := range admins {
		p.ports = append(p.ports, adminPort{addr, f.timeout})
		if p.ports[i].request(cmd.Context(), "") == nil {
			return nil, usageErrorf("--admin: address %d is malformed, want HOST:PORT", i+1) // a URL may hold a password
		}
	}
	if f.socket != "" {
		p.socket = &doctor.Socket{Path: f.socket, Expected: cmd.Flag("socket").Changed}
	}
	if f.socket != "" && f.proxyUser != "" {
		if p.socket.Proxy, err = lookUpUser(f.proxyUser); err != nil {
			return nil, usageErrorf("--proxy-user: %w; want a name, or UID:GID", err)
		}
	}
	checkLink := f.link.checkPrefix
	if flagText(cmd.Flag("nats")) != "" {
		p.nats, checkLink = f.link.endpoint, f.link.check
	}
	if err := checkLink(); err != nil || f.redis.url == "" {
		return p, err
	}
	p.redis = f.redis.config
	p.redis.Prefix = p.prefix
	return p, f.redis.open()
}

// columnsOf returns the terminal's width, or 0 for any other output.
func columnsOf(cmd *cobra.Command) int {
	if screen := terminalOf(cmd.OutOrStdout()); screen != nil {
		columns, _, _ := term.GetSize(int(screen.Fd())) // 0 if it does not say
		return columns
	}
	return 0
}

// linesPerCheck keeps the text to a screen. The worst findings come first.
const linesPerCheck = 5

func printDiagnosis(w io.Writer, report doctor.Report, columns int) {
	shown := map[string]int{}
	row := func(level, check, text string) {
		const margin = 19
		for _, line := range wrap(terminalText(text), columns-margin-1) {
			fmt.Fprintf(w, "%-9s%-10s%s\n", level, check, line)
			level, check = "", ""
		}
	}
	for _, f := range report.Findings {
		level, text := string(f.Level), f.Text
		if f.Level == doctor.Fault {
			level = strings.ToUpper(level)
		}
		if len(f.Where) > 0 {
			text = doctor.Some(f.Where) + ": " + text
		}
		shown[f.Check]++
		switch {
		case shown[f.Check] == linesPerCheck+1:
			row("", f.Check, "--json has more")
		case shown[f.Check] > linesPerCheck:
		case f.Cause != "":
			row(level, f.Check, text)
			row("", "", "-> "+f.Action)
		default:
			row(level, f.Check, strings.TrimSuffix(text+". "+f.Action, ". "))
		}
	}
	fmt.Fprintf(w, "\n%s, %s, %d skipped\n", userfile.Plural(report.Faults, "fault"), userfile.Plural(report.Warnings, "warning"), report.Skipped)
}
