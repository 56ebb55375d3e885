package yamlfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
)

// Apply gives each entry's value to the flag of the same name, unless that flag already has a value.
// others are the keys that the caller handles itself. They are suggested for an unknown key.
func (f *File) Apply(entries []Entry, flags *pflag.FlagSet, others ...string) {
	for _, e := range entries {
		flag := flags.Lookup(strings.ReplaceAll(e.Key, "_", "-"))
		if flag == nil {
			f.Unknown(e, slices.Concat(others, Keys(flags))...)
		} else if err := setting.Fill(flag, f.place(e), func() error { return f.set(flag, e) }); err != nil {
			f.Fault(e, "%w", err)
		}
	}
}

// Keys returns the flags' names in a file.
func Keys(flags *pflag.FlagSet) (keys []string) {
	flags.VisitAll(func(flag *pflag.Flag) { keys = append(keys, setting.Key(flag)) })
	return keys
}

func (f *File) set(flag *pflag.Flag, e Entry) error {
	value := e.Value
	list, isList := flag.Value.(pflag.SliceValue)
	var items []string
	var text string
	switch {
	case isList && flag.Name == "env":
		return list.Replace(f.environment(e))
	case isList && value.Tag == "!!null": // A key with no items under it leaves the list as it is.
	case isList && value.Kind == yaml.SequenceNode && value.Decode(&items) == nil && list.Replace(items) == nil:
	case value.Kind != yaml.ScalarNode || (value.Tag == "!!null" && flag.DefValue != ""):
		return fmt.Errorf("expected %s", setting.Expectation(flag))
	case value.Decode(&text) != nil || flag.Value.Set(text) != nil:
		return setting.InvalidValue(flag, value.Value)
	}
	return nil
}
