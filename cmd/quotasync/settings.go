package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quotasync/quotasync/bucket/userfile"
)

const configFlag = "config"

// A setting is a flag's value from somewhere other than the command line.
type setting struct {
	// place is a variable's name, or a file, line and key.
	place  string
	values []string
	isList bool
}

// applySettings fills the flags that the command line left out, from the environment or else
// from the config file. A flag that is filled counts as Changed.
func applySettings(cmd *cobra.Command) error {
	path := cmd.Flag(configFlag).Value.String()
	if s, ok := fromEnvironment(configFlag); ok && !cmd.Flag(configFlag).Changed {
		path = s.values[0]
	}
	file, err := readConfigFile(path)
	if err != nil {
		return err
	}
	problems := unknownKeys(cmd.Root(), file)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || !isSetting(flag) {
			return
		}
		s, found := fromEnvironment(flag.Name)
		for section := cmd; !found && section != nil; section = section.Parent() {
			s, found = file[configKey(section, flag.Name)]
		}
		if !found || len(s.values) == 0 && !s.isList {
			return
		}
		if err := s.applyTo(flag); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", s.place, err))
		}
	})
	return errors.Join(problems...)
}

// isSetting leaves out --version, since deployments often set QUOTASYNC_VERSION to pick an image.
func isSetting(flag *pflag.Flag) bool {
	return flag.Name != configFlag && flag.Annotations[cobra.FlagSetByCobraAnnotation] == nil
}

// fromEnvironment treats an empty variable as unset, as templates leave many so.
func fromEnvironment(flagName string) (setting, bool) {
	name := "QUOTASYNC_" + strings.ToUpper(strings.ReplaceAll(flagName, "-", "_"))
	value := os.Getenv(name)
	return setting{place: name, values: []string{value}}, value != ""
}

// configKey returns a flag's key in a command's section. The root's section is the top level.
func configKey(section *cobra.Command, flagName string) string {
	return strings.Join(append(strings.Fields(section.CommandPath())[1:], flagName), ".")
}

// unknownKeys reports the keys that no command takes. Those of other commands pass, so that
// one file can serve them all.
func unknownKeys(root *cobra.Command, file map[string]setting) []error {
	known := map[string]bool{}
	eachCommand(root, func(cmd *cobra.Command) {
		add := func(flag *pflag.Flag) {
			for section := cmd; section != nil && isSetting(flag); section = section.Parent() {
				known[configKey(section, flag.Name)] = true
			}
		}
		cmd.LocalFlags().VisitAll(add)
		cmd.InheritedFlags().VisitAll(add)
	})
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(file)) {
		// A key without a value sets nothing. It may be a section whose lines are commented out.
		if s := file[key]; !known[key] && (len(s.values) > 0 || s.isList) {
			hint := "keys are named as the flags in --help"
			if known[key+"-file"] {
				hint = "a secret does not belong here: put it in a file of its own, and name that with " + key + "-file"
			}
			problems = append(problems, fmt.Errorf("%s: unknown setting; %s", s.place, hint))
		}
	}
	return problems
}

func (s setting) applyTo(flag *pflag.Flag) error {
	flag.Changed = true
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		if s.isList {
			return list.Replace(s.values)
		}
		return list.Replace(splitList(s.values[0]))
	}
	if s.isList {
		return errors.New("want one value, not a list")
	}
	value := s.values[0]
	if truth, known := userfile.ParseBool(value); known && flag.Value.Type() == "bool" {
		value = strconv.FormatBool(truth)
	}
	err := flag.Value.Set(value)
	if err == nil {
		return nil
	}
	switch flag.Value.Type() {
	case "duration":
		return fmt.Errorf("%q is not a duration; give a unit, as in 100ms, 5s or 2m", value)
	case "bool":
		return fmt.Errorf("%q is neither true nor false", value)
	case "int", "int64", "uint", "uint64":
		return fmt.Errorf("%q is not a whole number in range", value)
	default:
		return fmt.Errorf("invalid value %q: %w", value, err)
	}
}
