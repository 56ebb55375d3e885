package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// format is the one that this release writes, in a store and in a backup.
	format = 2
	// migrationPage is how many jobs one step converts. It is larger than other pages, since the cluster waits for the migration.
	migrationPage = 2048
	// maxBytesUnderWay is about how much of a bundle is being written at once. Redis holds two more copies of that as it receives it.
	maxBytesUnderWay = 8 << 20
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
	return fmt.Errorf("the upgrade to format %d stopped: %w. Nothing is lost, but the older hotpin can no longer open the store. "+
		"Remove the cause and start this hotpin again, which goes on from there, or restore a backup into a new store", format, cause)
}

// checkMigration refuses a store whose upgrade would stop halfway, when no hotpin could open it to make room.
func (s *Store) checkMigration(ctx context.Context) error {
	ofJobs, err := s.Jobs.PrepareMigration(ctx)
	if err != nil {
		return err
	}
	ofBundles, err := s.Bundles.oldGrowth(ctx)
	if err != nil {
		return err
	}
	if err := s.Blobs.CheckRoom(ctx, ofBundles.outside); err != nil {
		return err
	}
	needed := ofJobs + ofBundles.inEngine
	if _, embedded := s.engine.(*bolt.Engine); !embedded {
		needed += 2 * min(ofBundles.inEngine, maxBytesUnderWay)
	} else if folder, ok := s.Blobs.Backend().(blobs.Folder); ok && ofBundles.outside > 0 && folder.SharesDiskWith(s.engine.String()) {
		// The folder and the file take each other's room.
		if err := s.Blobs.CheckRoom(ctx, ofBundles.outside+ofBundles.inEngine); err != nil {
			return err
		}
		needed += ofBundles.outside
	}
	space, err := s.engine.Space(ctx)
	if err != nil {
		return s.db.Explain(err)
	} else if space.Free >= 0 && space.Free < needed {
		return fmt.Errorf("it needs about %s more room; free that much on its disk, or raise Redis's maxmemory", humanize.IBytes(uint64(needed-space.Free)))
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
		if err := s.checkMigration(ctx); err != nil {
			return fmt.Errorf("the store %s was not upgraded to format %d: %w. The older hotpin can still open it", s, format, err)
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
