package bundle

import (
	"path/filepath"
	"slices"
	"strings"
)

// Source is what goes in a bundle.
type Source struct {
	// Root is a folder. It goes in the bundle, less what the ignore files and hotpin's own rules leave out.
	Root string
	// Entries are the functions' files, from Root and with slashes. No rule leaves one out.
	Entries []string
	Scope   Scope
	Extras  []Extra
	// Project, if it is set, is a file that tells a worker how to import from the bundle.
	Project []byte
}

// Extra is a file or a folder from outside a source's root. The rules of its own project apply to it.
type Extra struct {
	// Path is its place in the bundle. Origin is its absolute path on this machine.
	Path, Origin string
	// Named is true if the user named it. Then no rule leaves out the extra itself, but only what is inside it.
	Named bool
}

// Scope says how much of a source's root goes in its bundle.
type Scope int

const (
	// Folder is all of the root.
	Folder Scope = iota
	// Program is only the entries, unless the root has an IgnoreFile.
	Program
	// Package is only the folders of the root that hold entries, and what an IgnoreFile brings back.
	Package
)

// List says what the bundle holds and what it leaves out.
func (s *Source) List() (*Listing, error) {
	listing, extras := &Listing{Root: s.Root}, s.Extras
	if s.Scope == Program && !exists(filepath.Join(s.Root, IgnoreFile)) {
		for _, entry := range s.Entries {
			extras = append(slices.Clone(extras), Extra{entry, filepath.Join(s.Root, entry), true})
		}
	} else {
		var err error
		if listing, err = (&lister{entries: s.Entries}).list(s.Root, s.Scope); err != nil {
			return nil, err
		}
	}
	for _, extra := range extras {
		if err := listing.include(extra); err != nil {
			return nil, err
		}
	}
	listing.project, listing.takesWholeRoot = s.Project, s.Scope == Folder
	return listing, nil
}

func (l *Listing) include(extra Extra) error {
	parent := &lister{only: filepath.Base(extra.Origin)}
	if extra.Named {
		parent.entries = []string{parent.only}
	}
	inner, err := parent.list(filepath.Dir(extra.Origin), Folder)
	if err != nil {
		return err
	}
	moved := func(path string) string { return extra.Path + strings.TrimPrefix(path, parent.only) }
	for _, file := range inner.Files {
		file.Path = moved(file.Path)
		l.Files = append(l.Files, file)
	}
	for _, left := range inner.LeftOut {
		left.Path = moved(left.Path)
		l.LeftOut = append(l.LeftOut, left)
	}
	for _, link := range inner.Links {
		l.Links = append(l.Links, Link{moved(link.Path), link.Target})
	}
	return nil
}
