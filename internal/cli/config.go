package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/internal/textfile"
)

// applyConfig sets the flags that a YAML file names, unless the command line
// has. A key is a flag's name, with "_" or "-".
func applyConfig(path string, flags *pflag.FlagSet) error {
	entries, err := readMapping(path)
	if err != nil {
		return fmt.Errorf("read the configuration %s: %w", path, err)
	}
	var known []string
	flags.VisitAll(func(f *pflag.Flag) { known = append(known, strings.ReplaceAll(f.Name, "-", "_")) })

	var problems []error
	lines := map[*pflag.Flag]int{}
	for entry := range slices.Chunk(entries, 2) {
		key, value := entry[0], entry[1]
		flag := flags.Lookup(strings.ReplaceAll(strings.ToLower(key.Value), "_", "-"))
		var err error
		switch {
		case flag == nil:
			err = fmt.Errorf("there is no such setting; the settings are %s", strings.Join(known, ", "))
		case lines[flag] != 0:
			err = fmt.Errorf("it is already set on line %d; keep one", lines[flag])
		case !flag.Changed:
			err = setFromYAML(flag, value)
		}
		if lines[flag] = key.Line; err != nil {
			problems = append(problems, fmt.Errorf("%s:%d: %s: %w", path, key.Line, key.Value, err))
		}
	}
	return errors.Join(problems...)
}

// readMapping returns a file's keys and values, alternately.
func readMapping(path string) (entries []*yaml.Node, err error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; root.Kind == yaml.MappingNode {
			entries = append(entries, root.Content...)
		} else if root.Tag != "!!null" {
			return nil, fmt.Errorf("line %d: expected settings, one a line, such as `threads: 8`", root.Line)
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
		return fmt.Errorf("%q is not a valid %s, such as %s", value.Value, flag.Value.Type(), flag.DefValue)
	}
	return nil
}
