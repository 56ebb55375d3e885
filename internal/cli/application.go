package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	paddedNumber = regexp.MustCompile(`^0\d+$`)
	variable     = regexp.MustCompile(`^\$\{(\w+)\}$`)
)

// application reads a hotpin.yaml, which docs/functions.md and docs/dags.md describe.
type application struct{ yamlFile }

func readApplication(ctx context.Context, path string) (all []client.Deployment, err error) {
	root, err := readMapping(path)
	if err != nil {
		return nil, fmt.Errorf("read the application %s: %w", path, err)
	}
	a := &application{yamlFile{path: path}}
	for _, section := range a.settings(root) {
		switch {
		case section.key == "functions":
			for _, e := range a.names(section) {
				all = append(all, a.function(ctx, e)...)
			}
		case section.key == "dags":
			for _, e := range a.names(section) {
				all = append(all, client.Deployment{Name: e.key, Dag: a.dag(e)})
			}
		case !strings.HasPrefix(section.key, "x_"): // A place for anchors.
			a.unknown(section, "functions", "dags")
		}
	}
	if all == nil && a.err() == nil {
		return nil, fmt.Errorf("%s has nothing to deploy; list it under `functions:`, as in `greet: {code: hello.py:greet}`", path)
	}
	return all, a.err()
}

func (a *application) function(ctx context.Context, function entry) []client.Deployment {
	dir := filepath.Dir(a.path)
	options := newOptionFlags(dir)
	var code string
	var plain []entry
	for _, e := range a.settings(function) {
		switch {
		case e.key == "code":
			code = a.text(e)
		case e.key == "init":
			_ = options.Set("init", a.json(e)) // Any text will do for these two.
		case e.key == "env" && e.value.Kind == yaml.MappingNode:
			for _, assigned := range a.names(e) {
				_ = options.Set("env", assigned.key+"="+a.variable(assigned))
			}
		default:
			plain = append(plain, e)
		}
	}
	if a.apply(plain, options.FlagSet); code == "" {
		a.fault(function, "it needs `code`, such as `code: hello.py:greet`")
		return nil
	}
	if client.IsPython(code) {
		code += ":" + function.key
	}
	all, main, err := deployments(ctx, dir, code)
	if err == nil {
		main.Name, err = function.key, options.override(all)
	}
	if err != nil {
		a.fault(function, "%w", err)
	}
	return all
}

// variable reads a value of env. With none, or with ${NAME}, it is that of the variable here.
func (a *application) variable(e entry) string {
	name := e.key
	if match := variable.FindStringSubmatch(e.value.Value); match != nil {
		name = match[1]
	} else if e.value.Tag != "!!null" {
		return a.text(e)
	}
	value, ok := os.LookupEnv(name)
	if !ok {
		a.fault(e, "its value is to come from %s, which is not set here; export that, or give it one", name)
	}
	return value
}

func (a *application) dag(of entry) *pb.Dag {
	dag := &pb.Dag{}
	var colocate *entry
	for _, e := range a.settings(of) {
		switch e.key {
		case "steps":
			for _, step := range a.names(e) {
				dag.Steps = append(dag.Steps, a.step(step))
			}
		case "result":
			dag.Result = a.text(e)
		case "store_as":
			dag.StoreAs = a.text(e)
		case "colocate":
			colocate = &e
		default:
			a.unknown(e, "steps", "result", "colocate", "store_as")
		}
	}
	var everyStep bool
	if colocate != nil && colocate.value.Decode(&everyStep) != nil && colocate.value.Decode(&dag.Colocate) != nil {
		a.fault(*colocate, "expected true, or a list of steps")
	}
	for _, step := range dag.Steps {
		if everyStep {
			dag.Colocate = append(dag.Colocate, step.Name)
		}
	}
	return dag
}

func (a *application) step(of entry) *pb.Step {
	step := &pb.Step{Name: of.key, Function: of.key}
	args, kwargs := []*pb.Input{{Source: &pb.Input_Argument{}}}, []*pb.Input{}
	for _, e := range a.settings(of) {
		switch e.key {
		case "function":
			step.Function = a.text(e)
		case "args":
			items := []*yaml.Node{e.value}
			if args = nil; e.value.Kind == yaml.SequenceNode {
				items = e.value.Content
			}
			for _, item := range items {
				args = append(args, a.input("", entry{e.key, item.Line, cmp.Or(item.Alias, item)}))
			}
		case "kwargs":
			for _, named := range a.names(e) {
				kwargs = append(kwargs, a.input(named.key, named))
			}
		default:
			a.unknown(e, "function", "args", "kwargs")
		}
	}
	step.Inputs = slices.Concat(args, kwargs)
	return step
}

// input reads $1, a step's name, or a constant. One that is text or a mapping is written {value: …}.
func (a *application) input(keyword string, e entry) *pb.Input {
	input := &pb.Input{Keyword: keyword}
	digits, isArgument := strings.CutPrefix(e.value.Value, "$")
	switch {
	case e.value.Tag == "!!str" && isArgument:
		number, _ := strconv.ParseUint(digits, 10, 16)
		if input.Source = (&pb.Input_Argument{Argument: uint32(number)}); number == 0 && digits != "*" {
			a.fault(e, "%s is not an argument of the call; write $1 for the first, $* for all, or {value: TEXT} for text", e.value.Value)
		}
	case e.value.Tag == "!!str":
		input.Source = &pb.Input_Step{Step: e.value.Value}
	case e.value.Kind != yaml.MappingNode:
		input.Source = &pb.Input_Json{Json: a.json(e)}
	default:
		if inner := a.settings(e); len(inner) == 1 && inner[0].key == "value" {
			input.Source = &pb.Input_Json{Json: a.json(inner[0])}
		} else {
			a.fault(e, "a constant that is a mapping is written {value: {…}}")
		}
	}
	return input
}

func (a *application) text(e entry) string {
	if e.value.Kind != yaml.ScalarNode {
		a.fault(e, "expected text on the same line")
	}
	return e.value.Value
}

func (a *application) json(e entry) string {
	err := e.value.Decode(new(any)) // It refuses an anchor that contains itself.
	var text []byte
	if err == nil {
		text, err = json.Marshal(a.asTyped(e))
	}
	if err != nil {
		a.fault(e, "it must be a value that JSON can hold: %w", err)
	}
	return string(text)
}

// asTyped returns a value as its author wrote it, where Decode would make 1.0 whole, 01234 octal, and a date a time.
func (a *application) asTyped(e entry) (value any) {
	switch node := cmp.Or(e.value.Alias, e.value); {
	case node.Kind == yaml.MappingNode:
		members := map[string]any{}
		for _, member := range a.names(e) {
			members[member.key] = a.asTyped(member)
		}
		return members
	case node.Kind == yaml.SequenceNode:
		items := []any{}
		for _, item := range node.Content {
			items = append(items, a.asTyped(entry{e.key, item.Line, item}))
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
