// Package setting lets a flag be given in two more ways: --max-payload is also the variable HOTPIN_MAX_PAYLOAD and
// the key max_payload. A flag keeps the first value that it is given, so sources are read in their order of precedence.
// A flag also remembers where its value came from, so that an error can say so.
package setting

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
)

const originAnnotation = "origin"

// NewSet returns a set with the flags of the given sets. Help lists them in the order of their declaration.
func NewSet(of ...*pflag.FlagSet) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	for _, more := range of {
		flags.AddFlagSet(more) // If two flags have the same name, the first stays.
	}
	return flags
}

// Key returns a flag's name in a file.
func Key(flag *pflag.Flag) string { return strings.ReplaceAll(flag.Name, "-", "_") }

// Variable returns a flag's name in the environment.
func Variable(flag *pflag.Flag) string { return "HOTPIN_" + strings.ToUpper(Key(flag)) }

// Fill calls set to give a flag its value, unless the flag already has one. origin says where the value is from, such as a file and a line.
func Fill(flag *pflag.Flag, origin string, set func() error) error {
	if flag.Changed {
		return nil
	}
	flag.Changed = true
	annotate(flag, originAnnotation, origin)
	return set()
}

// FromVariable gives a flag the value of a variable. An empty variable counts as unset.
func FromVariable(flag *pflag.Flag, name string) error {
	text := os.Getenv(name)
	if text == "" || isServiceLink(name, text) {
		return nil
	}
	return Fill(flag, name, func() error {
		if flag.Value.Set(text) != nil {
			return fmt.Errorf("%s: %w", name, InvalidValue(flag, text))
		}
		return nil
	})
}

// isServiceLink reports whether Kubernetes set a variable. It sets HOTPIN_PORT in every pod beside a Service named hotpin.
func isServiceLink(name, value string) bool {
	return strings.HasSuffix(name, "_PORT") && strings.HasPrefix(value, "tcp://")
}

// Arguments returns command-line arguments for those of the named flags that were given.
func Arguments(flags *pflag.FlagSet, names ...string) (args []string) {
	for _, name := range names {
		if flag := flags.Lookup(name); flag.Changed {
			args = append(args, "--"+name+"="+flag.Value.String())
		}
	}
	return args
}

var flagMention = regexp.MustCompile(`--[a-z-]+`)

// WithOrigins adds to each line of an error where the flags that it mentions were set. It says nothing of those from the command line.
func WithOrigins(err error, flags *pflag.FlagSet) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		for _, name := range flagMention.FindAllString(line, -1) {
			flag := flags.Lookup(name[2:])
			if flag == nil || flag.Annotations[originAnnotation] == nil {
				continue
			}
			if origin := fmt.Sprintf(" (%s is set by %s)", name, flag.Annotations[originAnnotation][0]); !strings.Contains(lines[i], origin) {
				lines[i] += origin
			}
		}
	}
	return errors.New(strings.Join(lines, "\n"))
}

func annotate(flag *pflag.Flag, key string, values ...string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[key] = values
}
