// Package application works out what `hotpin deploy` is to deploy, from its target and its flags.
// The target is a Python file or module, a program, or an application file that lists several of those.
package application

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/watch"
	"github.com/hotpin/hotpin/internal/code/project"
)

// Target is what a deploy names.
type Target struct {
	// Path is FILE.py[:NAME], MODULE[:NAME], PROGRAM, or an application file.
	Path string
	// Name, if set, replaces the name of the target's one function.
	Name string
	// Options override those of every function.
	Options *Options
	// Canary, if above 0, makes every function a canary with that share of its calls.
	Canary setting.Share
}

// Plan returns the functions and bundles to deploy. local is true if the cluster is on this machine.
// Plan adds each file that it depends on to watched, which may be nil, and passes remarks about an application file to note.
func (t Target) Plan(ctx context.Context, local bool, watched *watch.Files, note func(string)) (plan *project.Plan, err error) {
	code := &codeReader{watched: watched}
	if code.env, err = environment(t.Options.env); err != nil {
		return nil, err
	}
	var all []*project.Function
	var main *project.Function
	if slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(t.Path))) {
		all, err = readFile(ctx, t.Path, code, note)
	} else {
		all, main, err = code.functions(ctx, "", t.Path, "", nil)
	}
	switch {
	case err != nil:
		return nil, err
	case t.Name != "" && main == nil:
		return nil, errors.New("--name is for one function; name it as FILE.py:NAME, or set each one's name in the file")
	case t.Name != "":
		main.Definition.Name = t.Name
	}
	for _, f := range all {
		f.Definition.CanaryShare = float64(t.Canary)
	}
	if err := t.Options.override(all, watched); err != nil {
		return nil, err
	}
	if plan, err = code.project.Plan(ctx, all, local); err != nil {
		return nil, err
	}
	for _, b := range plan.Bundles {
		watched.AddBundle(b.Source)
	}
	return plan, nil
}

// codeReader finds the functions in the code that a target or an application file names.
type codeReader struct {
	project project.Reader
	watched *watch.Files
	env     map[string]string // These variables come from the command's --env flags.
}

// functions returns all the functions that code stands for, and the main one if there is one.
// code is FILE.py[:NAME], MODULE[:NAME] or PROGRAM[:NAME], relative to dir. For Python, symbol is the default NAME.
// env has the variables of the function's entry in an application file.
func (r *codeReader) functions(ctx context.Context, dir, code, symbol string, env map[string]string) (all []*project.Function, main *project.Function, err error) {
	place, named := code, ""
	if colon := strings.LastIndexByte(code, ':'); colon > 0 && !strings.Contains(code[colon:], "/") && !project.IsPython(code) {
		place, named = code[:colon], code[colon+1:]
	}
	file := place
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	var layout project.Layout
	if info, missing := os.Stat(file); (missing != nil || info.IsDir()) && project.IsModuleName(place) {
		layout, err = project.FindModule(dir, place)
	} else {
		layout, err = project.Locate(file)
	}
	if err != nil {
		r.watched.Add(file) // The file may be created later.
		return nil, nil, err
	}
	if named == "" && project.IsPython(layout.File) {
		named = symbol
	}
	r.watched.AddBundle(layout.Source())
	given := map[string]string{}
	maps.Copy(given, env)
	maps.Copy(given, r.env)
	if all, err = r.project.Read(ctx, layout, named, given); err != nil {
		return nil, nil, err
	} else if all == nil {
		return nil, nil, fmt.Errorf("nothing in %s is marked with @hotpin.function; mark what to deploy, or name a function or class, as in hello.py:greet", file)
	}
	if named != "" || len(all) == 1 {
		main = all[len(all)-1] // A DAG comes after its functions.
	}
	return all, main, nil
}
