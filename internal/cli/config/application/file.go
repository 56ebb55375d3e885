package application

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/internal/cli/config/yamlfile"
	"github.com/hotpin/hotpin/internal/code/project"
	pb "github.com/hotpin/hotpin/messages"
)

var paddedNumber = regexp.MustCompile(`^0\d+$`)

// fileReader reads a hotpin.yaml, which docs/functions.md and docs/dags.md describe. It records each fault in file.
type fileReader struct {
	file *yamlfile.File
	code *codeReader
}

func readFile(ctx context.Context, path string, code *codeReader, note func(string)) (all []*project.Function, err error) {
	code.watched.Add(path)
	file, err := yamlfile.Read(path, note, "functions", "dags")
	if err != nil {
		return nil, fmt.Errorf("read the application %s: %w", path, err)
	}
	r := &fileReader{file, code}
	for _, section := range r.file.Settings(r.file.Root) {
		switch {
		case section.Key == "functions":
			for _, e := range r.file.Names(section) {
				all = append(all, r.function(ctx, e)...)
			}
		case section.Key == "dags":
			for _, e := range r.file.Names(section) {
				all = append(all, &project.Function{Definition: &pb.Function{Name: e.Key, Dag: r.dag(e)}})
			}
		case !strings.HasPrefix(section.Key, "x_"): // A section that starts with x- only holds anchors.
			r.file.Unknown(section, "functions", "dags")
		}
	}
	if all == nil && r.file.Err() == nil {
		return nil, fmt.Errorf("%s has nothing to deploy; list it under `functions:`, as in `greet: {code: hello.py:greet}`", path)
	}
	return all, r.file.Err()
}

func (r *fileReader) function(ctx context.Context, function yamlfile.Entry) []*project.Function {
	dir := filepath.Dir(r.file.Path)
	options := NewOptions(dir)
	var code string
	var plain []yamlfile.Entry
	for _, e := range r.file.Settings(function) {
		switch e.Key {
		case "code":
			code = r.text(e)
		case "init":
			_ = options.Flags.Set("init", r.json(e)) // A string flag accepts any text.
		default:
			plain = append(plain, e)
		}
	}
	r.file.Apply(plain, options.Flags, "code")
	if code == "" {
		r.file.Fault(function, "it needs `code`, such as `code: hello.py:greet`")
		return nil
	}
	env, _ := environment(options.env) // The call of override below reports this error.
	all, main, err := r.code.functions(ctx, dir, code, function.Key, env)
	if err == nil {
		main.Definition.Name, err = function.Key, options.override(all, r.code.watched)
	}
	if err != nil {
		r.file.Fault(function, "%w", err)
	}
	return all
}

func (r *fileReader) dag(of yamlfile.Entry) *pb.Dag {
	dag := &pb.Dag{}
	var colocate *yamlfile.Entry
	for _, e := range r.file.Settings(of) {
		switch e.Key {
		case "steps":
			for _, step := range r.file.Names(e) {
				dag.Steps = append(dag.Steps, r.step(step))
			}
		case "result":
			dag.Result = r.text(e)
		case "store_as":
			dag.StoreAs = r.text(e)
		case "colocate":
			colocate = &e
		default:
			r.file.Unknown(e, "steps", "result", "colocate", "store_as")
		}
	}
	var everyStep bool
	if colocate != nil && colocate.Value.Decode(&everyStep) != nil && colocate.Value.Decode(&dag.Colocate) != nil {
		r.file.Fault(*colocate, "expected true, or a list of steps")
	}
	for _, step := range dag.Steps {
		if everyStep {
			dag.Colocate = append(dag.Colocate, step.Name)
		}
	}
	return dag
}

func (r *fileReader) step(of yamlfile.Entry) *pb.Step {
	step := &pb.Step{Name: of.Key, Function: of.Key}
	args, kwargs := []*pb.Input{{Source: &pb.Input_Argument{}}}, []*pb.Input{}
	for _, e := range r.file.Settings(of) {
		switch e.Key {
		case "function":
			step.Function = r.text(e)
		case "args":
			items := []*yaml.Node{e.Value}
			if args = nil; e.Value.Kind == yaml.SequenceNode {
				items = e.Value.Content
			}
			for _, item := range items {
				args = append(args, r.input("", e.Item(item)))
			}
		case "kwargs":
			for _, named := range r.file.Names(e) {
				kwargs = append(kwargs, r.input(named.Key, named))
			}
		default:
			r.file.Unknown(e, "function", "args", "kwargs")
		}
	}
	step.Inputs = slices.Concat(args, kwargs)
	return step
}

// input reads an argument such as $1, a step's name, or a constant. A constant that is text or a mapping is written {value: …}.
func (r *fileReader) input(keyword string, e yamlfile.Entry) *pb.Input {
	input := &pb.Input{Keyword: keyword}
	digits, isArgument := strings.CutPrefix(e.Value.Value, "$")
	switch {
	case e.Value.Tag == "!!str" && isArgument:
		number, _ := strconv.ParseUint(digits, 10, 16)
		if input.Source = (&pb.Input_Argument{Argument: uint32(number)}); number == 0 && digits != "*" {
			r.file.Fault(e, "%s is not an argument of the call; write $1 for the first, $* for all, or {value: TEXT} for text", e.Value.Value)
		}
	case e.Value.Tag == "!!str":
		input.Source = &pb.Input_Step{Step: e.Value.Value}
	case e.Value.Kind != yaml.MappingNode:
		input.Source = &pb.Input_Json{Json: r.json(e)}
	default:
		if inner := r.file.Settings(e); len(inner) == 1 && inner[0].Key == "value" {
			input.Source = &pb.Input_Json{Json: r.json(inner[0])}
		} else {
			r.file.Fault(e, "a constant that is a mapping is written {value: {…}}")
		}
	}
	return input
}

func (r *fileReader) text(e yamlfile.Entry) string {
	if e.Value.Kind != yaml.ScalarNode {
		r.file.Fault(e, "expected text on the same line")
	}
	return e.Value.Value
}

func (r *fileReader) json(e yamlfile.Entry) string {
	err := e.Value.Decode(new(any))
	var text []byte
	if err == nil {
		text, err = json.Marshal(r.asWritten(e))
	}
	if err != nil {
		r.file.Fault(e, "it must be a value that JSON can hold: %w", err)
	}
	return string(text)
}

// asWritten returns a value as its author wrote it. Decode would turn 1.0 into an integer, 01234 into octal, and a date into a time.
func (r *fileReader) asWritten(e yamlfile.Entry) (value any) {
	switch node := cmp.Or(e.Value.Alias, e.Value); {
	case node.Kind == yaml.MappingNode:
		members := map[string]any{}
		for _, member := range r.file.Names(e) {
			members[member.Key] = r.asWritten(member)
		}
		return members
	case node.Kind == yaml.SequenceNode:
		items := []any{}
		for _, item := range node.Content {
			items = append(items, r.asWritten(e.Item(item)))
		}
		return items
	case node.Tag == "!!timestamp" || paddedNumber.MatchString(node.Value):
		return node.Value
	case node.Tag == "!!float" && json.Valid([]byte(node.Value)):
		return json.Number(node.Value)
	default:
		_ = node.Decode(&value) // The caller has already decoded the whole value without error.
		return value
	}
}
