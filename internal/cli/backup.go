package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/backup"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/state"
)

const whichStore = `It goes through the running cluster. With --store or --blobs, or if none is running,
it opens the store itself.`

func newBackup() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Write the functions, jobs and stored values to a file",
		Long:    "Write every function, with its code, every job and every stored value to a file.\nWhat is damaged is left out, with a warning.\n\n" + whichStore,
		Example: "  hotpin backup state.hotpin",
	}
	withSecrets := cmd.Flags().Bool("secrets", false, "write the secrets too, unencrypted")
	return onStore(cmd, false, func(ctx context.Context, store backup.Store, name, path string) error {
		write := backup.Write
		if *withSecrets {
			write = backup.WriteWithSecrets
		}
		contents, err := busy("writing "+path, func() (backup.Contents, error) { return write(ctx, store, path) })
		if err == nil {
			warn(contents.LeftOut)
			if contents.MissingSecrets != nil && !*withSecrets {
				note("secrets are left out unless you give --secrets, and the functions need " + english.WordSeries(contents.MissingSecrets, "and"))
			}
			say("%s has %s, from %s", path, describeBackup(contents), name)
		}
		return err
	})
}

func newRestore() *cobra.Command {
	return onStore(&cobra.Command{
		Use:     "restore FILE",
		Short:   "Add what a backup has, on any engine",
		Long:    "Add what a backup has. Nothing is overwritten: if a function of the same name is\nanother deploy, nothing is restored.\n\n" + whichStore,
		Example: "  hotpin restore state.hotpin\n  hotpin restore state.hotpin --store redis://127.0.0.1:6379",
	}, true, func(ctx context.Context, store backup.Store, name, path string) error {
		contents, err := busy("restoring "+path, func() (backup.Contents, error) { return backup.Restore(ctx, store, path) })
		if err != nil {
			return err
		}
		if c, running := store.(*client.Client); running {
			awaitFunctions(ctx, c, contents.Functions)
		}
		for _, damage := range contents.LeftOut {
			warn([]string{"when the backup was made: " + damage})
		}
		for _, secret := range contents.MissingSecrets {
			warn([]string{fmt.Sprintf("the backup does not have the secret %s; unless it is set already, its functions cannot start until you run `hotpin secret set %[1]s`", secret)})
		}
		say("%s has the backup's %s", name, describeBackup(contents))
		return nil
	})
}

func describeBackup(c backup.Contents) string {
	parts := []string{english.Plural(len(c.Functions), "function", ""), english.Plural(c.Calls, "job", "")}
	if c.AccessKeys > 0 {
		parts = append(parts, english.Plural(c.AccessKeys, "key", ""))
	}
	if c.Entries > 0 {
		parts = append(parts, english.Plural(c.Entries, "stored value", ""))
	}
	if c.Secrets != nil {
		parts = append(parts, english.Plural(len(c.Secrets), "secret", ""))
	}
	return english.WordSeries(parts, "and")
}

// storeAction is what a command does with a store and the backup at path. Messages call the store name.
type storeAction func(ctx context.Context, store backup.Store, name, path string) error

// onStore makes cmd run an action on the running cluster or, failing that, on a store that it opens itself.
// mayCreate is true if a missing store is to be created.
func onStore(cmd *cobra.Command, mayCreate bool, run storeAction) *cobra.Command {
	settings := config.NewBackup()
	cmd.Flags().AddFlagSet(settings.Flags)
	cmd.Args = takes(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := client.Discover(); !cmd.Flags().Changed("store") && !cmd.Flags().Changed("blobs") && !errors.Is(err, pb.ErrUnavailable) {
			return connected(func(ctx context.Context, c *client.Client, args []string) error {
				return run(ctx, c, "the cluster", args[0])
			})(cmd, args)
		}
		if err := settings.Load(note); err != nil {
			return err
		}
		dir, err := home.Find()
		if err != nil {
			return err
		}
		location := settings.Store.Location(dir)
		if mayCreate {
			err = dir.Make()
		} else if _, missing := os.Stat(location.Store); missing != nil && !strings.Contains(location.Store, "://") {
			err = fmt.Errorf("there is no store at %s; start the cluster, or name its store with --store", location.Store)
		}
		if err != nil {
			return err
		}
		store, err := state.Open(cmd.Context(), location, config.Log{}.Logger())
		if errors.Is(err, engine.ErrDamaged) && !mayCreate {
			return onSalvaged(cmd.Context(), location, args[0], run)
		} else if err != nil {
			return err
		}
		if mayCreate {
			warn(store.Risks(cmd.Context()))
		}
		return errors.Join(run(cmd.Context(), store, store.String(), args[0]), store.Close())
	}
	return cmd
}

// onSalvaged runs an action on a copy of the readable parts of a damaged store. The copy is made beside the backup.
func onSalvaged(ctx context.Context, location state.Location, path string, run storeAction) error {
	damaged := location.Store
	dir, err := os.MkdirTemp(filepath.Dir(path), ".hotpin-salvage-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer os.RemoveAll(dir)
	salvaged := filepath.Join(dir, "store.db")
	lost, err := busy("reading "+damaged, func() ([]string, error) { return bolt.Salvage(ctx, damaged, salvaged) })
	if err != nil {
		return err
	}
	warn(lost)
	store, err := state.Open(ctx, state.Location{Store: salvaged, Blobs: location.BlobsOrDefault()}, config.Log{}.Logger())
	if err != nil {
		return err
	}
	return errors.Join(run(ctx, store, damaged, path), store.Close())
}

// awaitFunctions waits a while for the leader to serve restored functions. The leader reads the store twice a second.
func awaitFunctions(ctx context.Context, c *client.Client, names []string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for len(names) > 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
		status, _ := c.Status(ctx) // The functions are stored even if this fails.
		served := map[string]bool{}
		for _, f := range status.GetFunctions() {
			served[f.Name] = true
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return served[name] })
	}
}
