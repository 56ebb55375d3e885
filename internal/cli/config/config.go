// Package config owns the settings of `up` and of the members: their flags, defaults and checks,
// and the reading of them from variables and from the configuration file. It starts nothing.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/config/yamlfile"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/storage/state"
)

// FileFlag is the name of the flag that names the configuration file.
const FileFlag = "config"

// pathKeys are the settings that name a file. A relative path in the configuration file starts at that file's folder.
var pathKeys = []string{"store", "blobs", "tls_cert", "tls_key", "prediction_cert", "prediction_key", "prediction_ca"}

// newFlags returns a set that has only [FileFlag].
func newFlags() *pflag.FlagSet {
	flags := setting.NewSet()
	flags.String(FileFlag, "", "a YAML `file` of settings and pools, which up and every member can share")
	return flags
}

// AllFlags returns every setting of `up` and of the members, as new flags that no command reads.
func AllFlags() *pflag.FlagSet {
	all := NewUp().Flags
	for _, tier := range Tiers {
		all.AddFlagSet(NewMember(tier).Flags)
	}
	return all
}

// Variables returns the name of every HOTPIN_ variable that a user may set.
func Variables() []string {
	names := []string{"HOTPIN_HOME", "HOTPIN_ADDRESS", "HOTPIN_TOKEN", "HOTPIN_CALL_TOKEN", "HOTPIN_ALLOCATOR_TOKEN"}
	AllFlags().VisitAll(func(flag *pflag.Flag) { names = append(names, setting.Variable(flag)) })
	return names
}

// UnsetVariables removes the settings from this process's environment, so that its children do not inherit them.
// A child gets its settings as flags. Variables would mislead it, as HOTPIN_JOIN would a lone monitor, or HOTPIN_CONFIG a worker.
func UnsetVariables() {
	AllFlags().VisitAll(func(flag *pflag.Flag) { _ = os.Unsetenv(setting.Variable(flag)) }) // This fails only for an invalid name.
}

// load fills in the flags that the command line left out, first from their variables and then from
// the configuration file. It returns that file's pools, and passes remarks about the file to note.
func load(flags *pflag.FlagSet, note func(string)) (declared []pools.Pool, err error) {
	flags.VisitAll(func(flag *pflag.Flag) { err = errors.Join(err, setting.FromVariable(flag, setting.Variable(flag))) })
	if path := flags.Lookup(FileFlag).Value.String(); path != "" {
		var badFile error
		declared, badFile = readFile(path, flags, pools.ToRun, note)
		err = errors.Join(err, badFile)
	}
	if endpoint := flags.Lookup("otlp-endpoint"); endpoint != nil {
		err = errors.Join(err, setting.FromVariable(endpoint, "OTEL_EXPORTER_OTLP_ENDPOINT"))
	}
	return declared, err
}

// ReadPools checks a whole configuration file and returns its pools. It passes remarks about the file to note.
func ReadPools(path string, purpose pools.Purpose, note func(string)) ([]pools.Pool, error) {
	return readFile(path, setting.NewSet(), purpose, note)
}

// readFile sets flags from a configuration file. It reads other commands' settings too,
// into flags that it throws away, so that every command reports every typo.
func readFile(path string, flags *pflag.FlagSet, purpose pools.Purpose, note func(string)) (declared []pools.Pool, err error) {
	all := setting.NewSet()
	AllFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != FileFlag {
			all.AddFlag(cmp.Or(flags.Lookup(flag.Name), flag))
		}
	})
	file, err := yamlfile.Read(path, note, append(yamlfile.Keys(all), "pools")...)
	if err != nil {
		return nil, fmt.Errorf("read the configuration %s that --config names: %w", path, err)
	}
	entries := file.Settings(file.Root)
	for _, e := range entries {
		if slices.Contains(pathKeys, e.Key) && e.Value.Tag == "!!str" && !strings.Contains(e.Value.Value, "://") {
			e.Value.Value = file.Locate(e.Value.Value)
		}
	}
	list, hasPools := yamlfile.Extract(&entries, "pools")
	file.Apply(entries, all, "pools")
	if hasPools {
		declared = pools.Read(file, list, purpose)
	}
	return declared, file.Err()
}

// Store is the settings --store and --blobs.
type Store struct{ store, blobs string }

func (s *Store) declare(flags *pflag.FlagSet) {
	flags.StringVar(&s.store, "store", "", "a file, or a redis:// or rediss:// `URL` (default store.db in $HOTPIN_HOME)")
	flags.StringVar(&s.blobs, "blobs", "", "a folder or an s3://BUCKET/PREFIX `URL`, for code and large values (default a folder beside the store's file, or Redis itself)")
}

// Location returns where the store is, for a cluster whose home is dir.
func (s *Store) Location(dir home.Dir) state.Location {
	return state.Location{Store: cmp.Or(s.store, dir.Store()), Blobs: s.blobs}
}

// Backup is the settings of `backup` and `restore`, which may open the store themselves.
type Backup struct {
	Flags *pflag.FlagSet
	Store Store
}

// NewBackup returns the default settings.
func NewBackup() *Backup {
	b := &Backup{Flags: newFlags()}
	b.Store.declare(b.Flags)
	return b
}

// Load fills in what the command line left out. It passes remarks about the configuration file to note.
func (b *Backup) Load(note func(string)) error {
	_, err := load(b.Flags, note)
	return err
}
