package project

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/code/interpreter"
	pb "github.com/hotpin/hotpin/messages"
)

var decorator = regexp.MustCompile(`(?m)(?:^|\r)[ \t]*@`)

// Function is a function or a DAG that is to be deployed.
type Function struct {
	Definition *pb.Function
	layout     Layout
	check      *optionsCheck // Nil for a program, and for a DAG that is not from a Python file.
}

// optionsCheck lets a replica compare its decorator's options with those that were read on this machine.
type optionsCheck struct {
	// Cause completes the sentence "They could not be read, since". It is empty if nothing went wrong in reading them.
	Cause string `json:"cause,omitempty"`
	// Read has a fingerprint of each option that was read.
	Read map[string]string `json:"read,omitempty"`
	// Given are the options that the deploy overrides.
	Given []string `json:"given,omitempty"`
}

// Reader reads the projects of one deploy. The zero value is ready to use.
type Reader struct {
	interpreters map[string]func() (string, error)
}

// python is [interpreter.Find], run once for each name.
func (r *Reader) python(ctx context.Context, name string) (string, error) {
	if r.interpreters[name] == nil {
		if r.interpreters == nil {
			r.interpreters = map[string]func() (string, error){}
		}
		path, err := interpreter.Find(ctx, name)
		r.interpreters[name] = func() (string, error) { return path, err }
	}
	return r.interpreters[name]()
}

// Read returns a symbol's function, with the options of its decorator. A DAG comes after
// the functions that it calls. With no symbol, it returns all that a Python file marks.
// The file is read with env, the variables that the deploy gives its functions.
func (r *Reader) Read(ctx context.Context, l Layout, symbol string, env map[string]string) ([]*Function, error) {
	plain := &pb.Function{File: l.File, Symbol: symbol, Program: l.Scope == bundle.Program, Options: &pb.Options{}}
	plain.Name = cmp.Or(symbol, strings.TrimSuffix(filepath.Base(l.File), filepath.Ext(l.File)))
	if plain.Program {
		return []*Function{{Definition: plain, layout: l}}, nil
	}
	found, err := r.describe(ctx, l, symbol, env)
	if err != nil {
		return nil, fmt.Errorf("read the decorators: %w", err)
	}
	var cause string
	if found.PassedOver != "" {
		cause = "a statement failed there (" + found.PassedOver + ")"
	}
	var all []*Function
	for _, declared := range found.functions {
		all = append(all, &Function{Definition: declared, layout: l, check: &optionsCheck{Cause: cause, Read: found.Read[declared.Name]}})
	}
	if all == nil && symbol != "" {
		cause = cmp.Or(cause, "hotpin.function is applied where the file does not show it")
		plain.Options.Methods = found.unmarked.GetMethods()
		all = []*Function{{Definition: plain, layout: l, check: &optionsCheck{Cause: cause}}}
	}
	return all, nil
}

// description is the answer of `describe` in hotpin/_analysis/describe.py.
type description struct {
	Error      string                       `json:"error"`
	Deploy     json.RawMessage              `json:"deploy"`
	Read       map[string]map[string]string `json:"read"`
	PassedOver string                       `json:"passed_over"`
	Unmarked   json.RawMessage              `json:"unmarked"`
	functions  []*pb.Function
	unmarked   *pb.Options // It has the methods of a symbol that is not marked as a function.
}

func (r *Reader) describe(ctx context.Context, l Layout, symbol string, env map[string]string) (found description, err error) {
	source, err := os.ReadFile(filepath.Join(l.Root, l.File))
	if err != nil {
		return found, err
	}
	mentionsHotpin := bytes.Contains(source, []byte("hotpin"))
	if !mentionsHotpin && definesPlainly(source, symbol) {
		return found, nil
	}
	python, err := r.python(ctx, "")
	if err != nil && !mentionsHotpin { // A file that seems to have no decorator can be deployed from a machine without Python.
		return description{PassedOver: err.Error()}, nil //nolint:nilerr // A replica checks the options.
	} else if err != nil {
		return found, err
	}
	fallback := append(filepath.SplitList(env["PYTHONPATH"]), l.fallbackPath()...)
	arguments := map[string]any{"file": l.File, "symbol": symbol, "path": l.importPath(), "fallback": fallback}
	if err := interpreter.Ask(ctx, python, interpreter.Question{Topic: "options", Arguments: arguments, Root: l.Root, Env: env}, &found); err != nil {
		return found, err
	}
	var declared pb.Deploy
	if found.Error != "" {
		err = pb.Errorf(pb.ErrInvalid, "%s", found.Error)
	} else if found.Deploy != nil {
		found.unmarked = &pb.Options{}
		err = cmp.Or(protojson.Unmarshal(found.Deploy, &declared), protojson.Unmarshal(found.Unmarked, found.unmarked))
	}
	found.functions = declared.Functions
	return found, err
}

// definesPlainly reports whether Python source defines a symbol, never assigns to it, and has no decorator at all.
// A class must have no base, since that may have marked methods.
func definesPlainly(source []byte, symbol string) bool {
	name := regexp.QuoteMeta(strings.ToValidUTF8(symbol, "?"))
	defined := regexp.MustCompile(`(?m)^(?:(?:async )?def ` + name + `\(|class ` + name + `:)`)
	assigned := regexp.MustCompile(`\b` + name + `\s*=`)
	return defined.Match(source) && !assigned.Match(source) && !decorator.Match(source)
}

// Override sets some fields of a function's options to those of given. The variables of env are added to the function's own.
func (f *Function) Override(given *pb.Options, fields []protoreflect.FieldDescriptor) {
	if f.Definition.Dag != nil {
		return
	}
	from, to := proto.CloneOf(given).ProtoReflect(), f.Definition.Options.ProtoReflect()
	for _, field := range fields {
		switch {
		case field.IsMap():
			env := map[string]string{}
			maps.Copy(env, f.Definition.Options.Env)
			maps.Copy(env, given.Env)
			f.Definition.Options.Env = env
		case from.Has(field):
			to.Set(field, from.Get(field))
		default:
			to.Clear(field)
		}
		if f.check != nil {
			f.check.Given = append(f.check.Given, string(field.Name()))
		}
	}
}
