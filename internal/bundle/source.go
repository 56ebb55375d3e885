package bundle

import (
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Source is what goes in a bundle.
type Source struct {
	// Root is a folder. It goes in the bundle, less what the ignore files and hotpin's own rules leave out.
	Root string
	// Entries are the functions' files, from Root and with slashes. No rule leaves one out.
	Entries []string
	Scope   Scope
	// Extras are files and folders from elsewhere, by their paths in the bundle. The rules apply within each folder.
	Extras []Link
	// Manifest, if there is one, tells a worker how to import from the bundle.
	Manifest []byte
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
			extras = append(slices.Clone(extras), Link{entry, filepath.Join(s.Root, entry)})
		}
	} else {
		var err error
		if listing, err = list(s.Root, s.Entries, s.Scope); err != nil {
			return nil, err
		}
	}
	for _, extra := range extras {
		if err := listing.include(extra); err != nil {
			return nil, err
		}
	}
	listing.manifest = s.Manifest
	return listing, nil
}

func (l *Listing) include(extra Link) error {
	info, err := os.Stat(extra.Target)
	if err != nil {
		return unreadable(err)
	}
	if !info.IsDir() {
		l.Files = append(l.Files, File{Path: extra.Path, Origin: extra.Target, Size: info.Size(), mode: info.Mode()})
		return nil
	}
	inner, err := list(extra.Target, nil, Folder)
	if err != nil {
		return err
	}
	for _, file := range inner.Files {
		file.Path = path.Join(extra.Path, file.Path)
		l.Files = append(l.Files, file)
	}
	for _, left := range inner.LeftOut {
		left.Path = path.Join(extra.Path, left.Path)
		l.LeftOut = append(l.LeftOut, left)
	}
	for _, link := range inner.Links {
		l.Links = append(l.Links, Link{path.Join(extra.Path, link.Path), link.Target})
	}
	return nil
}
