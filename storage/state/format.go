package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// format is the one that this release writes, in a store and in a backup.
	format = 2
	// migrationPage is how many jobs one step converts. It is larger than other pages, since the cluster waits for the migration.
	migrationPage = 2048
	// progressInterval is the time between a migration's lines in the log.
	progressInterval = 5 * time.Second
)

// migrate brings a store to the present format. The format's number changes first,
// so an older hotpin never opens a store that is partly converted.
func (s *Store) migrate(ctx context.Context, log logrus.FieldLogger, pageSize int) error {
	if err := s.markFormat(ctx); err != nil {
		return err
	}
	progress, total := rate.Sometimes{Interval: progressInterval}, 0
	bundles, err := s.Bundles.migrate(ctx, func(converted int) {
		progress.Do(func() { log.WithField("bundles_so_far", converted).Info("upgrading the store") })
	})
	if err != nil {
		return errUpgradeStopped(err)
	}
	for more := true; more; {
		var converted int
		if converted, more, err = s.Jobs.Migrate(ctx, pageSize); err != nil {
			return errUpgradeStopped(err)
		}
		if total += converted; converted > 0 {
			progress.Do(func() { log.WithField("jobs_so_far", total).Info("upgrading the store") })
		}
	}
	if total+bundles > 0 {
		log.WithFields(logrus.Fields{"jobs": total, "bundles": bundles, "format": format}).Info("store upgraded")
	}
	return nil
}

func errUpgradeStopped(cause error) error {
	return fmt.Errorf("the upgrade to format %d stopped, and goes on when the store is next opened: %w", format, cause)
}

// checkRoomToMigrate refuses a store that would fill up halfway, when no hotpin could open it to make room.
func (s *Store) checkRoomToMigrate(ctx context.Context) error {
	needed, err := s.Jobs.PrepareMigration(ctx)
	if err != nil {
		return err
	}
	total, largest, err := s.Bundles.oldSizes(ctx)
	if err != nil {
		return err
	} else if _, embedded := s.engine.(*bolt.Engine); embedded { // Its file never gives room back.
		needed += total
	} else {
		needed += largest
	}
	space, err := s.engine.Space(ctx)
	if err != nil {
		return s.db.Explain(err)
	} else if space.Free >= 0 && space.Free < needed {
		return fmt.Errorf("the store %s needs about %s more room to be upgraded to format %d; free that much on its disk, or raise Redis's maxmemory. "+
			"The older hotpin can still open it", s, humanize.IBytes(uint64(needed-space.Free)), format)
	}
	return nil
}

// markFormat goes straight to the engine, since another format may have other checksums.
func (s *Store) markFormat(ctx context.Context) error {
	found, err := s.engine.Get(ctx, formatKey)
	if err != nil {
		return s.db.Explain(err)
	}
	switch present := fmt.Sprint(format); string(found[0]) {
	case present:
		return nil
	case "1":
		if err := s.checkRoomToMigrate(ctx); err != nil {
			return err
		}
		fallthrough
	case "":
		err = s.engine.Commit(ctx, engine.Change{Expected: engine.Values{formatKey: found[0]}, Writes: engine.Values{formatKey: []byte(present)}, Urgent: true, Provisional: true})
	default:
		return fmt.Errorf("the store %s has format %.16q, and this hotpin reads formats up to %d; use the newer hotpin that wrote it", s, found[0], format)
	}
	if errors.Is(err, engine.ErrChanged) {
		return s.markFormat(ctx)
	} else if err != nil {
		return s.db.Explain(err)
	}
	return nil
}
