package yamlfile

import (
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	named     = regexp.MustCompile(`^\$\{(\w+)\}$`)
)

// environment reads an `env`, which is a mapping, or one or more of NAME=VALUE.
// In a mapping, a name with no value takes its value from this process's environment.
func (f *File) environment(of Entry) (assignments []string) {
	switch {
	case of.Value.Kind == yaml.MappingNode:
		for _, e := range f.Names(of) {
			if e.Value.Tag == "!!null" {
				assignments = append(assignments, e.Key+"="+f.lookUp(e, e.Key))
			} else {
				assignments = append(assignments, e.Key+"="+f.expand(e))
			}
		}
	case of.Value.Kind == yaml.SequenceNode:
		for _, item := range f.Items(of) {
			assignments = append(assignments, f.expand(item))
		}
	case of.Value.Tag != "!!null":
		assignments = append(assignments, f.expand(of))
	}
	return assignments
}

// expand returns a value with each ${NAME} replaced by that variable's value here, and each $${ by ${.
func (f *File) expand(e Entry) string {
	if e.Value.Kind != yaml.ScalarNode {
		f.Fault(e, "expected text on the same line")
	}
	return reference.ReplaceAllStringFunc(e.Value.Value, func(written string) string {
		if strings.HasPrefix(written, "$$") {
			return "${"
		}
		match := named.FindStringSubmatch(written)
		if match == nil {
			f.Fault(e, "${ must be followed by a variable's name and }, as in ${HOME}; write $${ for the text ${")
			return written
		}
		return f.lookUp(e, match[1])
	})
}

func (f *File) lookUp(e Entry, name string) string {
	value, ok := os.LookupEnv(name)
	if !ok {
		f.Fault(e, "its value is to come from %s, which is not set here; export that, or give it one", name)
	}
	return value
}
