package main

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/hub/natsserver"
)

const listenFlag = "nats-listen"

// addListenFlags adds the flags of the NATS server inside a ledger.
func addListenFlags(cmd *cobra.Command) *natsserver.Config {
	c, flags := new(natsserver.Config), cmd.Flags()
	flags.Lookup("nats").Usage = "`URL`s of NATS, separated by commas (required, unless --nats-listen is given)"
	flags.StringVar(&c.Addr, listenFlag, "", "run a NATS server in this process, on this `HOST:PORT`, in place of --nats")
	addSecretFlag(cmd, &c.Agent, "nats-listen-agent-password-file", "QUOTASYNC_NATS_LISTEN_AGENT_PASSWORD", "the password of that server's user agent")
	addSecretFlag(cmd, &c.Operator, "nats-listen-operator-password-file", "QUOTASYNC_NATS_LISTEN_OPERATOR_PASSWORD", "the password of its user operator, who may run every command")
	addSecretFlag(cmd, &c.Viewer, "nats-listen-viewer-password-file", "QUOTASYNC_NATS_LISTEN_VIEWER_PASSWORD", "the password of its user viewer, who may only read")
	addSecretFlag(cmd, &c.Ledger, "nats-listen-ledger-password-file", "QUOTASYNC_NATS_LISTEN_LEDGER_PASSWORD", "the password of its user ledger, for further workers")
	addSecretFlag(cmd, &c.Cert, "nats-listen-cert-file", "QUOTASYNC_NATS_LISTEN_CERT", "that server's PEM certificate, which makes TLS a must")
	addSecretFlag(cmd, &c.Key, "nats-listen-key-file", "QUOTASYNC_NATS_LISTEN_KEY", "that certificate's private key")
	flags.StringVar(&c.StoreDir, "nats-listen-store-dir", "", "`folder` for that server's JetStream, which only the audit trail needs (default: no JetStream)")
	flags.BoolVar(&c.Insecure, "insecure", false, "let --nats-listen be off loopback with no passwords, so that anyone who reaches it can change rules, and --api with no TLS")
	return c
}

// checkNATS validates the flags of whichever NATS the ledger has, and refuses those of the other.
// The server is nil if the ledger connects to one elsewhere.
func (f *ledgerFlags) checkNATS(cmd *cobra.Command) (*natsserver.Config, error) {
	ofServer := givenFlags(cmd, listenFlag)
	ofClient := slices.DeleteFunc(givenFlags(cmd, "nats"), func(name string) bool { return slices.Contains(ofServer, name) })
	listens := f.listen.Addr != ""
	if f.listen.Insecure && (!listens || f.listen.HasPasswords()) && !f.api.Exposed() { // no error: a shared setting may be meant for agents
		slog.Warn("--insecure does nothing here: it is for --nats-listen without passwords, or --api off loopback without TLS")
	}
	switch {
	case !listens && len(ofServer) > 0:
		return nil, usageErrorf("%s: only for a ledger with --nats-listen HOST:PORT", strings.Join(ofServer, ", "))
	case !listens:
		return nil, f.link.check()
	case len(ofClient) > 0:
		return nil, usageErrorf("with --nats-listen the ledger uses its own NATS server and no other: remove %s from its flags, environment and config file",
			strings.Join(ofClient, ", "))
	}
	f.listen.Prefix = f.link.prefix
	if err := cmp.Or(f.link.checkPrefix(), f.listen.Check()); err != nil {
		return nil, usageError{err}
	}
	if f.listen.HasPasswords() && !f.hub.SealKeys.Given() {
		slog.Warn("without --seal-key-file, agents cannot put back the rules and plans if Redis loses them; make a key with 'quotasync keygen FILE'")
	}
	return f.listen, nil
}
