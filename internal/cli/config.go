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

// applyConfig sets the flags that a YAML file names, unless the command line has.
func applyConfig(path string, flags *pflag.FlagSet) error {
	root, err := readMapping(path)
	if err != nil {
		return fmt.Errorf("read the configuration %s: %w", path, err)
	}
	file := &yamlFile{path: path}
	file.apply(file.settings(root), flags)
	return file.err()
}

// yamlFile collects the faults of a file that a person wrote, to report them all together.
type yamlFile struct {
	path   string
	faults []error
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

func (y *yamlFile) apply(settings []entry, flags *pflag.FlagSet) {
	var known []string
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
	if list, ok := flag.Value.(pflag.SliceValue); ok && value.Kind == yaml.SequenceNode {
		var items []string
		return errors.Join(value.Decode(&items), list.Replace(items))
	}
	var text string
	if value.Decode(&text) != nil || flag.Value.Set(text) != nil {
		example := cmp.Or(map[string]string{"duration": "30s", "size": "200MiB"}[flag.Value.Type()], flag.DefValue)
		return fmt.Errorf("%q is not a valid %s, such as %s", value.Value, flag.Value.Type(), example)
	}
	return nil
}
