package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/internal/textfile"
)

// configure sets the flags that a file of `up`'s settings names, unless the command line has, and returns its pools. It passes over settings that are not among the flags.
func (y *yamlFile) configure(flags *pflag.FlagSet) (pools []poolConfig, err error) {
	root, err := readMapping(y.path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration %s: %w", y.path, err)
	}
	all := newFlagSet()
	all.AddFlagSet(flags)
	all.AddFlagSet((&upCommand{}).declare())
	settings := y.settings(root)
	declared, hasPools := extract(&settings, "pools")
	if y.apply(settings, all, "pools"); hasPools {
		pools = y.pools(declared)
	}
	return pools, y.err()
}

// extract takes out the setting of a key.
func extract(settings *[]entry, key string) (e entry, found bool) {
	i := slices.IndexFunc(*settings, func(e entry) bool { return e.key == key })
	if i < 0 {
		return e, false
	}
	e = (*settings)[i]
	*settings = slices.Delete(*settings, i, i+1)
	return e, true
}

// yamlFile collects the faults of a file that a person wrote, to report them all together.
type yamlFile struct {
	path   string
	faults []error
	// simulating says that nothing which it names is going to be run.
	simulating bool
}

// entry is a key of a mapping, with its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

func (y *yamlFile) fault(e entry, format string, args ...any) {
	y.faults = append(y.faults, fmt.Errorf("%s:%d: %s: %w", y.path, e.line, e.key, fmt.Errorf(format, args...)))
}

func (y *yamlFile) err() error { return errors.Join(y.faults...) }

// entries returns those of a mapping in order, and then those that it merges in with "<<".
func (y *yamlFile) entries(of entry, spell func(string) string) (all []entry) {
	mapping := cmp.Or(of.value.Alias, of.value)
	if mapping.Kind != yaml.MappingNode && mapping.Tag != "!!null" {
		y.fault(of, "expected indented `key: value` lines under it")
		return nil
	}
	place := func(key string) int { return slices.IndexFunc(all, func(e entry) bool { return e.key == key }) }
	merged := map[string]yaml.Node{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		e := entry{spell(pair[0].Value), pair[0].Line, cmp.Or(pair[1].Alias, pair[1])}
		if pair[0].Tag == "!!merge" {
			if err := (&yaml.Node{Kind: yaml.MappingNode, Content: pair}).Decode(&merged); err != nil {
				y.fault(e, "%w", err)
			}
		} else if earlier := place(e.key); earlier >= 0 {
			y.fault(e, "it is already set on line %d; keep one", all[earlier].line)
		} else {
			all = append(all, e)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		if value := merged[key]; place(spell(key)) < 0 {
			all = append(all, entry{spell(key), value.Line, cmp.Or(value.Alias, &value)})
		}
	}
	return all
}

// settings are entries whose keys are ours, so that neither case nor "-" for "_" matters.
func (y *yamlFile) settings(of entry) []entry {
	return y.entries(of, func(key string) string { return strings.ReplaceAll(strings.ToLower(key), "-", "_") })
}

// names are entries whose keys are the user's.
func (y *yamlFile) names(of entry) []entry { return y.entries(of, strings.TrimSpace) }

func (y *yamlFile) unknown(e entry, known ...string) {
	y.fault(e, "there is no such setting; the settings are %s", strings.Join(known, ", "))
}

// keyOf is a flag's name in a file.
func keyOf(flag *pflag.Flag) string { return strings.ReplaceAll(flag.Name, "-", "_") }

// apply sets flags. Known is any other keys that the caller has taken out, for the message about one that is neither.
func (y *yamlFile) apply(settings []entry, flags *pflag.FlagSet, known ...string) {
	flags.VisitAll(func(flag *pflag.Flag) { known = append(known, keyOf(flag)) })
	for _, e := range settings {
		if flag := flags.Lookup(strings.ReplaceAll(e.key, "_", "-")); flag == nil {
			y.unknown(e, known...)
		} else if !flag.Changed {
			if err := setFromYAML(flag, e.value); err != nil {
				y.fault(e, "%w", err)
			}
			flag.Changed = true
		}
	}
}

// readMapping returns a file's documents as one mapping.
func readMapping(path string) (entry, error) {
	all := entry{value: &yaml.Node{Kind: yaml.MappingNode}}
	text, err := textfile.Read(path)
	if err != nil {
		return all, err
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, fmt.Errorf("%w; look for a tab or other unusual space, or text that needs quotes", err)
		}
		if root := document.Content[0]; root.Kind == yaml.MappingNode {
			all.value.Content = append(all.value.Content, root.Content...)
		} else if root.Tag != "!!null" {
			return all, fmt.Errorf("line %d: expected settings, one a line, as `key: value`", root.Line)
		}
	}
}

func setFromYAML(flag *pflag.Flag, value *yaml.Node) error {
	list, isList := flag.Value.(pflag.SliceValue)
	var items []string
	var pairs map[string]string
	var text string
	switch {
	case isList && value.Kind == yaml.SequenceNode && value.Decode(&items) == nil && list.Replace(items) == nil:
	case isList && flag.Name == "env" && value.Kind == yaml.MappingNode && value.Decode(&pairs) == nil:
		for _, name := range slices.Sorted(maps.Keys(pairs)) {
			_ = list.Append(name + "=" + pairs[name]) // Any text will do.
		}
	case value.Kind != yaml.ScalarNode:
		return fmt.Errorf("expected %s", expectation(flag))
	case value.Decode(&text) != nil || flag.Value.Set(text) != nil:
		return fmt.Errorf("%q is not %s", value.Value, expectation(flag))
	}
	return nil
}

// expectation says what a flag takes, in words that are not Go's.
func expectation(flag *pflag.Flag) string {
	return cmp.Or(map[string]string{
		"bool":          "true or false",
		"int":           "a whole number",
		"uint8":         "a whole number from 0 to 255",
		"uint16":        "a whole number from 0 to 65535",
		"uint32":        "a whole number from 0",
		"float64":       "a number",
		"duration":      "a duration, such as 30s",
		"size":          "a size, such as 200MiB",
		"string":        "one value",
		"intSlice":      "a list of whole numbers, such as 4,2,1",
		"durationSlice": "a list of durations, such as [54m, 5m, 1m]",
	}[flag.Value.Type()], "a list of words")
}
