package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quotasync/quotasync/region"
	"github.com/quotasync/quotasync/region/state/xds"
)

func addListenTLSFlags(cmd *cobra.Command, c *region.ListenTLS) {
	addSecretFlag(cmd, &c.Cert, "listen-cert-file", "QUOTASYNC_LISTEN_CERT", "the PEM certificate for TLS on --listen, reloaded when it changes")
	addSecretFlag(cmd, &c.Key, "listen-key-file", "QUOTASYNC_LISTEN_KEY", "that certificate's private key")
	addSecretFlag(cmd, &c.ClientCA, "listen-client-ca-file", "QUOTASYNC_LISTEN_CLIENT_CA", "the PEM authorities, one of which must have signed each client's certificate")
}

func addXDSFlags(cmd *cobra.Command, s *xds.Server) {
	f := cmd.Flags()
	f.StringVar(&s.Addr, "xds", "", "take Envoy's limits from the xDS server at this `HOST:PORT`, beside any --rules")
	f.StringVar(&s.Node, "xds-node", xds.DefaultNode, "node `id` under which the xDS server keeps them")
	f.StringVar(&s.Name, "xds-server-name", "", "`name` that the xDS server's certificate must have; turns TLS on (default: the host of --xds)")
	addSecretFlag(cmd, &s.CA, "xds-ca-file", "QUOTASYNC_XDS_CA", "the PEM authorities of the xDS server's certificate; turns TLS on")
	addSecretFlag(cmd, &s.Cert, "xds-cert-file", "QUOTASYNC_XDS_CERT", "a PEM certificate to show the xDS server; turns TLS on")
	addSecretFlag(cmd, &s.Key, "xds-key-file", "QUOTASYNC_XDS_KEY", "that certificate's private key")
}

// checkAgentTLS comes after socket activation, which may stand in for --listen.
func checkAgentTLS(cmd *cobra.Command, c *region.Config) error {
	return errors.Join(checkFlagsOf(cmd, "listen", c.Listen, c.ListenTLS.Check), checkFlagsOf(cmd, "xds", c.XDS.Addr, c.XDS.Check))
}

// checkFlagsOf checks the flags whose names start with that of an address. Without the address it refuses them.
func checkFlagsOf(cmd *cobra.Command, name, addr string, check func() error) error {
	if addr != "" {
		return wrongUsage(check())
	}
	idle := givenFlags(cmd, name+"-")
	if len(idle) > 0 {
		return usageErrorf("%s: only for %s with --%s HOST:PORT", strings.Join(idle, ", "), withArticle[cmd.Name()], name)
	}
	return nil
}

// givenFlags names each flag with a prefix that was given a value, or the variable that holds its secret.
func givenFlags(cmd *cobra.Command, prefix string) (given []string) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		switch file, isSecret := flag.Value.(*secretFile); {
		case !strings.HasPrefix(flag.Name, prefix):
		case isSecret && file.File != "", flag.Changed && flagText(flag) != "":
			given = append(given, "--"+flag.Name)
		case isSecret && file.Variable != "":
			given = append(given, file.Variable)
		}
	})
	return given
}

var withArticle = map[string]string{"agent": "an agent", "ledger": "a ledger"}
