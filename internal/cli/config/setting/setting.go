// Package setting lets a flag be given in two more ways: --max-payload is also the variable HOTPIN_MAX_PAYLOAD and
// the key max_payload. A flag keeps the first value that it is given, so the order of reading is that of precedence,
// and it remembers where that value came from.
package setting

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
)

const originNote = "origin"

// NewSet returns flags that help lists in the order of their declaration.
func NewSet(of ...*pflag.FlagSet) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	for _, more := range of {
		flags.AddFlagSet(more) // Of two with one name, the first stays.
	}
	return flags
}

// Key is a flag's name in a file.
func Key(flag *pflag.Flag) string { return strings.ReplaceAll(flag.Name, "-", "_") }

// Variable is its name in the environment.
func Variable(flag *pflag.Flag) string { return "HOTPIN_" + strings.ToUpper(Key(flag)) }

// Give has set fill in a flag that has no value yet. Origin says from where, such as a file and a line.
func Give(flag *pflag.Flag, origin string, set func() error) error {
	if flag.Changed {
		return nil
	}
	flag.Changed = true
	annotate(flag, originNote, origin)
	return set()
}

// FromVariable gives a flag the value of a variable. An empty one counts as unset.
func FromVariable(flag *pflag.Flag, name string) error {
	text := os.Getenv(name)
	if text == "" || isServiceLink(name, text) {
		return nil
	}
	return Give(flag, name, func() error {
		if err := Parse(flag, text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

// isServiceLink recognises what Kubernetes puts in every pod that is beside a Service named hotpin, or hotpin-monitor.
func isServiceLink(name, value string) bool {
	return strings.HasSuffix(name, "_PORT") && strings.HasPrefix(value, "tcp://")
}

// FromEnvironment gives each flag the value of its variable.
func FromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) { err = errors.Join(err, FromVariable(flag, Variable(flag))) })
	return err
}

// UnsetVariables takes the flags' variables out of the environment, so that no child inherits them.
func UnsetVariables(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) { _ = os.Unsetenv(Variable(flag)) }) // It fails only for a name that is not one.
}

// Arguments spells those of the named flags that were given, for the command line of a child.
func Arguments(flags *pflag.FlagSet, names ...string) (args []string) {
	for _, name := range names {
		if flag := flags.Lookup(name); flag.Changed {
			args = append(args, "--"+name+"="+flag.Value.String())
		}
	}
	return args
}

var mention = regexp.MustCompile(`--[a-z-]+`)

// Trace adds to each line of an error the origins of the flags that it mentions, unless that is the command line.
func Trace(err error, flags *pflag.FlagSet) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		for _, name := range mention.FindAllString(line, -1) {
			flag := flags.Lookup(name[2:])
			if flag == nil || flag.Annotations[originNote] == nil {
				continue
			}
			if origin := fmt.Sprintf(" (%s is set by %s)", name, flag.Annotations[originNote][0]); !strings.Contains(lines[i], origin) {
				lines[i] += origin
			}
		}
	}
	return errors.New(strings.Join(lines, "\n"))
}

func annotate(flag *pflag.Flag, note string, values ...string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[note] = values
}
