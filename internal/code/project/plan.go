package project

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/code/interpreter"
	"github.com/hotpin/hotpin/internal/code/upload"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// packagesFolder holds the local packages that requirements name.
	packagesFolder = ".hotpin-packages"
	// modulesFolder holds the local modules that a function imports from outside its root.
	modulesFolder = ".hotpin-modules"
)

// Plan is a deploy, and the bundles that its functions need.
type Plan struct {
	Deploy  *pb.Deploy
	Bundles []*Bundle
}

// Bundle is shared by the functions that have the same root and the same Python environment.
type Bundle struct {
	Source bundle.Source
	// Listing is set by [Plan.List].
	Listing   *bundle.Listing
	Functions []*Function
	imports   importScan
}

// projectFile is read by hotpin/_worker/project.py.
type projectFile struct {
	// Path has the bundle's folders that go first on sys.path.
	Path []string `json:"path"`
	// Withheld has the folders and import hooks of this machine's editable installs, which a worker must not use.
	Withheld []string `json:"withheld,omitempty"`
	// Checks is keyed by function name.
	Checks map[string]*optionsCheck `json:"checks,omitempty"`
}

// Plan decides what goes in each function's bundle. local is true if the cluster can use this machine's interpreters.
func (r *Reader) Plan(ctx context.Context, functions []*Function, local bool) (plan *Plan, err error) {
	plan = &Plan{Deploy: &pb.Deploy{}}
	for _, f := range functions {
		f.Definition.FromFile = true
		plan.Deploy.Functions = append(plan.Deploy.Functions, f.Definition)
	}
	if err := plan.Deploy.Validate(); err != nil {
		return nil, err
	}
	for _, f := range functions {
		if f.Definition.Dag != nil {
			continue
		}
		if local && !f.Definition.Program {
			if f.Definition.Options.Python, err = r.python(ctx, f.Definition.Options.Python); err != nil {
				return nil, err
			}
		}
		plan.bundleFor(f).add(f)
	}
	for _, b := range plan.Bundles {
		if first := b.Functions[0]; !first.Definition.Program {
			python := first.Definition.Options.Python
			if !local {
				python, _ = r.python(ctx, "") // A machine with no Python has no editable installs.
			}
			if err := b.addImports(ctx, python); err != nil {
				return nil, err
			}
		}
	}
	return plan, nil
}

func (p *Plan) bundleFor(f *Function) *Bundle {
	key := func(f *Function) string {
		l := f.layout
		if f.Definition.Program {
			return fmt.Sprint(l)
		}
		return fmt.Sprintf("%q %q %d %q %t", l.Root, l.ImportRoot, l.Scope, f.Definition.Options.Python, f.Definition.Options.Requirements == nil)
	}
	at := slices.IndexFunc(p.Bundles, func(b *Bundle) bool { return key(b.Functions[0]) == key(f) })
	if at < 0 {
		at, p.Bundles = len(p.Bundles), append(p.Bundles, &Bundle{Source: f.layout.Source()})
	}
	return p.Bundles[at]
}

// add adds a function to the bundle, and rewrites its local requirements to point into the bundle.
func (b *Bundle) add(f *Function) {
	b.Functions = append(b.Functions, f)
	root := b.Source.Root
	if !slices.Contains(b.Source.Entries, f.Definition.File) {
		b.Source.Entries = append(b.Source.Entries, f.Definition.File)
	}
	for i, line := range f.Definition.Options.Requirements {
		local, ok := FindRequirement(line, root, filepath.Join(root, filepath.Dir(f.Definition.File)), bundle.ProjectRoot(root))
		if !ok {
			continue
		}
		place, inside := within(root, local.Path)
		if !inside || isFile(local.Path) { // A wheel is usually in a folder that git ignores.
			name := filepath.Base(local.Path)
			place = path.Join(b.addExtra(packagesFolder, bundle.Extra{Path: name, Origin: local.Path, Named: true}), name)
		}
		f.Definition.Options.Requirements[i] = local.Line(strings.TrimSuffix("./"+place, "/."))
	}
}

// addExtra puts a file or a folder into a folder of the bundle, and returns that folder. If the name is taken there, it uses a subfolder.
func (b *Bundle) addExtra(folder string, extra bundle.Extra) string {
	placed := extra
	placed.Path = path.Join(folder, extra.Path)
	at := slices.IndexFunc(b.Source.Extras, func(other bundle.Extra) bool { return other.Path == placed.Path })
	if at < 0 {
		b.Source.Extras = append(b.Source.Extras, placed)
	} else if b.Source.Extras[at] != placed {
		return b.addExtra(path.Join(folder, "more"), extra)
	}
	return folder
}

// addImports adds the local modules that the functions import, and the project file. Python is "" if this machine has none.
func (b *Bundle) addImports(ctx context.Context, python string) (err error) {
	first := b.Functions[0]
	found := &b.imports
	if python != "" {
		byPath := []string{}
		for _, f := range b.Functions {
			if !f.layout.AsModule {
				byPath = append(byPath, f.layout.File)
			}
		}
		arguments := map[string]any{"files": b.Source.Entries, "by_path": byPath, "path": first.layout.importPath(), "fallback": first.layout.fallbackPath()}
		// An environment that is built from requirements has nothing of what is installed here.
		question := interpreter.Question{Topic: "imports", Arguments: arguments, Root: b.Source.Root, Bare: first.Definition.Options.Requirements != nil}
		if err := interpreter.Ask(ctx, python, question, found); err != nil {
			return fmt.Errorf("find what %s imports: %w", first.Definition.File, err)
		} else if found.Error != "" {
			return pb.Errorf(pb.ErrInvalid, "%s", found.Error)
		}
	}
	m := projectFile{Path: first.layout.importPath(), Withheld: found.Withheld, Checks: map[string]*optionsCheck{}}
	for _, origin := range slices.Sorted(maps.Keys(found.Modules)) {
		if folder := b.addModule(found.Modules[origin], origin); !slices.Contains(m.Path, folder) {
			m.Path = append(m.Path, folder)
		}
	}
	for _, f := range b.Functions {
		if f.check != nil {
			m.Checks[f.Definition.Name] = f.check
		}
	}
	b.Source.Project, err = json.Marshal(m)
	return err
}

// addModule makes sure that the bundle has a module's file or a package's folder, and returns the folder to import it from.
func (b *Bundle) addModule(module, origin string) string {
	place := strings.ReplaceAll(module, ".", "/")
	if isFile(origin) {
		_, suffix, _ := strings.Cut(filepath.Base(origin), ".")
		place += "." + suffix
	}
	if folder, named := strings.CutSuffix(origin, "/"+place); named {
		isEntry := slices.ContainsFunc(b.Source.Entries, func(entry string) bool { return strings.HasPrefix(entry+"/", place+"/") })
		if inside, ok := within(realPath(b.Source.Root), realPath(folder)); ok && (b.Source.Scope != bundle.Package || isEntry) {
			return inside
		}
	}
	return b.addExtra(modulesFolder, bundle.Extra{Path: place, Origin: origin})
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// List sets each bundle's Listing.
func (p *Plan) List() (err error) {
	for _, b := range p.Bundles {
		if b.Listing, err = b.Source.List(); err != nil {
			return err
		}
		for _, f := range b.Functions {
			if err := checkBundled(f.Definition.Options.Requirements, b.Listing); err != nil {
				return err
			}
		}
	}
	return nil
}

// Upload stores the bundles, which must have been listed, and makes each function name its own.
func (p *Plan) Upload(ctx context.Context, uploader *upload.Uploader) error {
	for _, b := range p.Bundles {
		digest, err := uploader.Upload(ctx, b.Listing)
		if err != nil {
			return err
		}
		for _, f := range b.Functions {
			f.Definition.Bundle = digest
		}
	}
	return nil
}
