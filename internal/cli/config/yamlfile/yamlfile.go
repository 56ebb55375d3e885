// Package yamlfile reads YAML that a person wrote. It keeps each key's line, and collects the faults to report them all together.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/internal/base/spelling"
	"github.com/hotpin/hotpin/internal/base/textfile"
)

// File is a parsed file, and the faults that its readers have found in it.
type File struct {
	Path string
	// Root has all the file's documents, merged into one mapping.
	Root Entry
	// Faults are those that have been recorded so far.
	Faults []error
}

// Entry is a key of a mapping, with its value.
type Entry struct {
	Key   string
	Line  int
	Value *yaml.Node
}

// Item returns the entry for an item of the list that is e's value.
func (e Entry) Item(item *yaml.Node) Entry { return Entry{e.Key, item.Line, cmp.Or(item.Alias, item)} }

// Read parses a file, and tells note of each line that it skips as a title.
// It uses keys, which are those that the top level may have, to tell a title from a setting that lacks its colon.
func Read(path string, note func(string), keys ...string) (*File, error) {
	f := &File{Path: path, Root: Entry{Value: &yaml.Node{Kind: yaml.MappingNode}}}
	text, err := textfile.Read(path)
	if err == nil {
		text, err = commentOutTitle(path, text, keys, note)
	}
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return f, checkAliases(f.Root.Value, len(text))
		} else if err != nil {
			return nil, fmt.Errorf("%w; look for a tab or other unusual space, a ``` fence, or text that needs quotes", err)
		}
		if root := document.Content[0]; root.Kind == yaml.MappingNode {
			f.Root.Value.Content = append(f.Root.Value.Content, root.Content...)
		} else if root.Tag != "!!null" {
			return nil, fmt.Errorf("line %d: expected settings, one a line, as `key: value`", root.Line)
		}
	}
}

// checkAliases refuses a file that its aliases make huge or endless, so that its readers can follow them freely.
func checkAliases(root *yaml.Node, fileSize int) error {
	budget, line := 1<<20+4*fileSize, 0
	for queue := []*yaml.Node{root}; len(queue) > 0; queue = queue[1:] {
		node := queue[0]
		if node.Alias != nil {
			node, line = node.Alias, node.Line
		}
		if budget -= len(node.Content) + len(node.Value); budget < 0 {
			return fmt.Errorf("line %d: aliases repeat over a mebibyte, or an anchor contains itself; use fewer, or split the file", line)
		}
		queue = append(queue, node.Content...)
	}
	return nil
}

// Fault records what is wrong with an entry. It drops a repeat of an earlier fault.
func (f *File) Fault(e Entry, format string, args ...any) {
	fault := fmt.Errorf("%s: %s: %w", f.place(e), e.Key, fmt.Errorf(format, args...))
	if !slices.ContainsFunc(f.Faults, func(earlier error) bool { return earlier.Error() == fault.Error() }) {
		f.Faults = append(f.Faults, fault)
	}
}

func (f *File) place(e Entry) string { return fmt.Sprintf("%s:%d", f.Path, e.Line) }

// Unknown records that an entry's key is not one of the known keys.
func (f *File) Unknown(e Entry, known ...string) {
	if meant := spelling.Closest(e.Key, known); meant != "" {
		f.Fault(e, "there is no such setting; did you mean %s?", meant)
	} else {
		f.Fault(e, "there is no such setting; the settings are %s", strings.Join(known, ", "))
	}
}

// Err returns the faults so far.
func (f *File) Err() error { return errors.Join(f.Faults...) }

// Settings returns the entries of a mapping whose keys hotpin defines. It puts each key in lower case, with "_" for "-".
func (f *File) Settings(of Entry) []Entry { return f.entries(of, asKey) }

func asKey(text string) string { return strings.ReplaceAll(strings.ToLower(text), "-", "_") }

// Names returns the entries of a mapping whose keys the user chooses.
func (f *File) Names(of Entry) []Entry { return f.entries(of, strings.TrimSpace) }

// entries returns a mapping's own entries in order, and then those that it merges in with "<<". normalize rewrites each key.
func (f *File) entries(of Entry, normalize func(string) string) (all []Entry) {
	mapping := cmp.Or(of.Value.Alias, of.Value)
	if mapping.Kind != yaml.MappingNode && mapping.Tag != "!!null" {
		f.Fault(of, "expected indented `key: value` lines under it")
		return nil
	}
	lines, merged := map[string]int{}, map[string]yaml.Node{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		e := Entry{normalize(pair[0].Value), pair[0].Line, cmp.Or(pair[1].Alias, pair[1])}
		if pair[0].Tag == "!!merge" {
			if err := (&yaml.Node{Kind: yaml.MappingNode, Content: pair}).Decode(&merged); err != nil {
				f.Fault(e, "%w", err)
			}
		} else if earlier, isSet := lines[e.Key]; isSet {
			f.Fault(e, "it is already set on line %d; keep one", earlier)
		} else {
			all, lines[e.Key] = append(all, e), e.Line
		}
	}
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		if value := merged[key]; lines[normalize(key)] == 0 {
			all, lines[normalize(key)] = append(all, Entry{normalize(key), value.Line, cmp.Or(value.Alias, &value)}), value.Line
		}
	}
	return all
}

// Items returns the items of a list of mappings.
func (f *File) Items(of Entry) (all []Entry) {
	if of.Value.Kind != yaml.SequenceNode && of.Value.Tag != "!!null" {
		f.Fault(of, "expected a list, with each item beginning `- name: …`")
		return nil
	}
	for _, item := range of.Value.Content {
		all = append(all, of.Item(item))
	}
	return all
}

// Extract takes the entry of a key out of a list.
func Extract(entries *[]Entry, key string) (e Entry, found bool) {
	i := slices.IndexFunc(*entries, func(e Entry) bool { return e.Key == key })
	if i < 0 {
		return e, false
	}
	e = (*entries)[i]
	*entries = slices.Delete(*entries, i, i+1)
	return e, true
}

// Locate makes a path absolute. A relative path starts at the file's folder.
func (f *File) Locate(path string) string {
	if path != "" && !filepath.IsAbs(path) {
		path, _ = filepath.Abs(filepath.Join(filepath.Dir(f.Path), path)) // If there is no working directory, the reader of the path reports that.
	}
	return path
}
