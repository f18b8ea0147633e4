package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/secret"
)

// addSecretFlag adds a flag for a file that holds a secret. Without it the secret is the value of
// variable. It has no flag of its own, since every user of a host can read a command line.
func addSecretFlag(cmd *cobra.Command, into *secret.Source, flag, variable, what string) {
	*into = secret.Source{Name: "--" + flag}
	if os.Getenv(variable) != "" {
		into.Variable = variable
	}
	cmd.Flags().Var((*secretFile)(into), flag, "`file` with "+what+" (default: the value of "+variable+")")
}

// A secretFile is the flag of a secret.Source.
type secretFile secret.Source

func (f *secretFile) String() string { return "" }
func (f *secretFile) Type() string   { return "file" }

func (f *secretFile) Set(path string) error {
	f.File = path
	return nil
}
