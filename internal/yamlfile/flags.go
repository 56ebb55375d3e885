package yamlfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/internal/setting"
)

// Apply gives each entry's value to its flag, unless that has one. Others are the keys that the caller has taken out.
func (f *File) Apply(entries []Entry, flags *pflag.FlagSet, others ...string) {
	for _, e := range entries {
		flag := flags.Lookup(strings.ReplaceAll(e.Key, "_", "-"))
		if flag == nil {
			f.Unknown(e, slices.Concat(others, Keys(flags))...)
		} else if err := setting.Give(flag, f.place(e), func() error { return set(flag, e.Value) }); err != nil {
			f.Fault(e, "%w", err)
		}
	}
}

// Keys returns the flags' names in a file.
func Keys(flags *pflag.FlagSet) (keys []string) {
	flags.VisitAll(func(flag *pflag.Flag) { keys = append(keys, setting.Key(flag)) })
	return keys
}

func set(flag *pflag.Flag, value *yaml.Node) error {
	list, isList := flag.Value.(pflag.SliceValue)
	var items []string
	var pairs map[string]string
	var text string
	switch {
	case isList && value.Tag == "!!null": // A heading whose items have all been taken out.
	case isList && value.Kind == yaml.SequenceNode && value.Decode(&items) == nil && list.Replace(items) == nil:
	case isList && flag.Name == "env" && value.Kind == yaml.MappingNode && value.Decode(&pairs) == nil:
		for _, name := range slices.Sorted(maps.Keys(pairs)) {
			_ = list.Append(name + "=" + pairs[name]) // Any text will do.
		}
	case value.Kind != yaml.ScalarNode || (value.Tag == "!!null" && flag.DefValue != ""):
		return fmt.Errorf("expected %s", setting.Expectation(flag))
	case value.Decode(&text) != nil || flag.Value.Set(text) != nil:
		return setting.Unfit(flag, value.Value)
	}
	return nil
}
