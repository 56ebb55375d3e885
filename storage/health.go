package storage

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/state"
)

const (
	healthInterval = time.Second
	// maxDamageShown is how many damaged records a report names. `hotpin doctor` names them all.
	maxDamageShown = 5
)

// watchHealth keeps a copy of the store's health, since a report must not wait for the store.
func (s *storage) watchHealth(ctx context.Context) {
	for {
		bounded, cancel := context.WithTimeout(ctx, quickTimeout)
		if health, err := s.store.Health(bounded); err == nil { // Requests meet the same failure, and report it.
			s.logNewWarnings(s.health.Swap(&health), health)
		}
		cancel()
		select {
		case <-time.After(awake.Align(healthInterval)):
		case <-ctx.Done():
			return
		}
	}
}

func (s *storage) logNewWarnings(before *state.Health, now state.Health) {
	for _, warning := range warningsOf(&now) {
		if !slices.Contains(warningsOf(before), warning) {
			s.log.Error(warning)
		}
	}
}

func (s *storage) report(report *pb.Report) {
	if health := s.health.Load(); health != nil {
		report.Store, report.Warnings = health.Summary, slices.Concat(report.Warnings, warningsOf(health))
	}
}

func warningsOf(health *state.Health) (warnings []string) {
	if health == nil {
		return nil
	}
	switch {
	case health.BlobsFull:
		warnings = append(warnings, fmt.Sprintf("the store %s is full, as a large value or file did not fit in its blob store %s, so jobs may wait; "+
			"free some space there, purge jobs or delete stored values, or wait until results expire", health.Summary.Location, health.Summary.BlobsLocation))
	case health.Summary.Full:
		warnings = append(warnings, fmt.Sprintf("the store %s is full, so it refuses new data and jobs wait; free some space for it, "+
			"purge jobs or delete stored values, or wait until results expire", health.Summary.Location))
	case health.Summary.NearlyFull():
		warnings = append(warnings, fmt.Sprintf("the store %s is nearly full; free some space for it, purge jobs or delete stored values", health.Summary.Location))
	}
	if health.Summary.LacksReplica {
		warnings = append(warnings, fmt.Sprintf("the store %s has no replica that is up to date, so it refuses changes and jobs wait; "+
			"start a Redis replica, or let it catch up", health.Summary.Location))
	}
	warnings = append(warnings, health.Damage[:min(len(health.Damage), maxDamageShown)]...)
	if len(health.Damage) > maxDamageShown {
		warnings = append(warnings, "more records are damaged; `hotpin doctor` lists them")
	}
	return warnings
}
