package cli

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

// application reads a hotpin.yaml, which docs/functions.md and docs/dags.md describe.
type application struct {
	*yamlfile.File
	code *codeReader
}

func readApplication(ctx context.Context, path string, code *codeReader) (all []*project.Function, err error) {
	code.read.Add(path)
	file, err := yamlfile.Read(path, "functions", "dags")
	if err != nil {
		return nil, fmt.Errorf("read the application %s: %w", path, err)
	}
	note(file.Notes)
	a := &application{file, code}
	for _, section := range a.Settings(a.Root) {
		switch {
		case section.Key == "functions":
			for _, e := range a.Names(section) {
				all = append(all, a.function(ctx, e)...)
			}
		case section.Key == "dags":
			for _, e := range a.Names(section) {
				all = append(all, &project.Function{Function: &pb.Function{Name: e.Key, Dag: a.dag(e)}})
			}
		case !strings.HasPrefix(section.Key, "x_"): // A place for anchors.
			a.Unknown(section, "functions", "dags")
		}
	}
	if all == nil && a.Err() == nil {
		return nil, fmt.Errorf("%s has nothing to deploy; list it under `functions:`, as in `greet: {code: hello.py:greet}`", path)
	}
	return all, a.Err()
}

func (a *application) function(ctx context.Context, function yamlfile.Entry) []*project.Function {
	dir := filepath.Dir(a.Path)
	options := newOptionFlags(dir)
	var code string
	var plain []yamlfile.Entry
	for _, e := range a.Settings(function) {
		switch e.Key {
		case "code":
			code = a.text(e)
		case "init":
			_ = options.Set("init", a.json(e)) // Any text will do.
		default:
			plain = append(plain, e)
		}
	}
	if a.Apply(plain, options.FlagSet, "code"); code == "" {
		a.Fault(function, "it needs `code`, such as `code: hello.py:greet`")
		return nil
	}
	env, _ := environment(options.env) // override reports the error.
	all, main, err := a.code.functions(ctx, dir, code, function.Key, env)
	if err == nil {
		main.Name, err = function.Key, options.override(all, a.code.read)
	}
	if err != nil {
		a.Fault(function, "%w", err)
	}
	return all
}

func (a *application) dag(of yamlfile.Entry) *pb.Dag {
	dag := &pb.Dag{}
	var colocate *yamlfile.Entry
	for _, e := range a.Settings(of) {
		switch e.Key {
		case "steps":
			for _, step := range a.Names(e) {
				dag.Steps = append(dag.Steps, a.step(step))
			}
		case "result":
			dag.Result = a.text(e)
		case "store_as":
			dag.StoreAs = a.text(e)
		case "colocate":
			colocate = &e
		default:
			a.Unknown(e, "steps", "result", "colocate", "store_as")
		}
	}
	var everyStep bool
	if colocate != nil && colocate.Value.Decode(&everyStep) != nil && colocate.Value.Decode(&dag.Colocate) != nil {
		a.Fault(*colocate, "expected true, or a list of steps")
	}
	for _, step := range dag.Steps {
		if everyStep {
			dag.Colocate = append(dag.Colocate, step.Name)
		}
	}
	return dag
}

func (a *application) step(of yamlfile.Entry) *pb.Step {
	step := &pb.Step{Name: of.Key, Function: of.Key}
	args, kwargs := []*pb.Input{{Source: &pb.Input_Argument{}}}, []*pb.Input{}
	for _, e := range a.Settings(of) {
		switch e.Key {
		case "function":
			step.Function = a.text(e)
		case "args":
			items := []*yaml.Node{e.Value}
			if args = nil; e.Value.Kind == yaml.SequenceNode {
				items = e.Value.Content
			}
			for _, item := range items {
				args = append(args, a.input("", e.Item(item)))
			}
		case "kwargs":
			for _, named := range a.Names(e) {
				kwargs = append(kwargs, a.input(named.Key, named))
			}
		default:
			a.Unknown(e, "function", "args", "kwargs")
		}
	}
	step.Inputs = slices.Concat(args, kwargs)
	return step
}

// input reads $1, a step's name, or a constant. One that is text or a mapping is written {value: …}.
func (a *application) input(keyword string, e yamlfile.Entry) *pb.Input {
	input := &pb.Input{Keyword: keyword}
	digits, isArgument := strings.CutPrefix(e.Value.Value, "$")
	switch {
	case e.Value.Tag == "!!str" && isArgument:
		number, _ := strconv.ParseUint(digits, 10, 16)
		if input.Source = (&pb.Input_Argument{Argument: uint32(number)}); number == 0 && digits != "*" {
			a.Fault(e, "%s is not an argument of the call; write $1 for the first, $* for all, or {value: TEXT} for text", e.Value.Value)
		}
	case e.Value.Tag == "!!str":
		input.Source = &pb.Input_Step{Step: e.Value.Value}
	case e.Value.Kind != yaml.MappingNode:
		input.Source = &pb.Input_Json{Json: a.json(e)}
	default:
		if inner := a.Settings(e); len(inner) == 1 && inner[0].Key == "value" {
			input.Source = &pb.Input_Json{Json: a.json(inner[0])}
		} else {
			a.Fault(e, "a constant that is a mapping is written {value: {…}}")
		}
	}
	return input
}

func (a *application) text(e yamlfile.Entry) string {
	if e.Value.Kind != yaml.ScalarNode {
		a.Fault(e, "expected text on the same line")
	}
	return e.Value.Value
}

func (a *application) json(e yamlfile.Entry) string {
	err := e.Value.Decode(new(any))
	var text []byte
	if err == nil {
		text, err = json.Marshal(a.asTyped(e))
	}
	if err != nil {
		a.Fault(e, "it must be a value that JSON can hold: %w", err)
	}
	return string(text)
}

// asTyped returns a value as its author wrote it, where Decode would make 1.0 whole, 01234 octal, and a date a time.
func (a *application) asTyped(e yamlfile.Entry) (value any) {
	switch node := cmp.Or(e.Value.Alias, e.Value); {
	case node.Kind == yaml.MappingNode:
		members := map[string]any{}
		for _, member := range a.Names(e) {
			members[member.Key] = a.asTyped(member)
		}
		return members
	case node.Kind == yaml.SequenceNode:
		items := []any{}
		for _, item := range node.Content {
			items = append(items, a.asTyped(e.Item(item)))
		}
		return items
	case node.Tag == "!!timestamp" || paddedNumber.MatchString(node.Value):
		return node.Value
	case node.Tag == "!!float" && json.Valid([]byte(node.Value)):
		return json.Number(node.Value)
	default:
		_ = node.Decode(&value) // The whole has been decoded once.
		return value
	}
}
