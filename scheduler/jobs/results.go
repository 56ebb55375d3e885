package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/base/backoff"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// maxCutOffs is how often the transfer of a result may be cut off, with its executor still there, before the attempt counts as crashed.
const maxCutOffs = 8

// cutOffDelay spaces those transfers.
var cutOffDelay = backoff.Exponential{Min: failureDelay, Max: 5 * time.Second}

// upload has storage read a large result from the executor that holds it. That takes a request of its own,
// so that the exchanges for other jobs go on meanwhile. It returns when the result is stored, is lost, or is no longer wanted.
func (s *Service) upload(ctx context.Context, c *claim, response *pb.Message) {
	defer bulk.Release(response.Values)
	for delayed, cutOffs := false, 0; ; delayed = true {
		answer, failure := s.config.Storage.Request(ctx, &pb.Message{
			Body:   &pb.Message_EndJob{EndJob: &pb.EndJob{Scheduler: s.config.Self(), Attempt: c.attempt}},
			Values: slices.Concat([]*pb.Value{pb.Pack(&pb.Message{Body: response.Body})}, response.Values),
		})
		pause := fullStoreDelay // An attempt may cost a whole transfer, if the blob store is down.
		switch {
		case failure == nil && len(answer.GetResponse().GetClaimedJobs().GetUnstored()) == 0:
			s.endUpload(c, nil)
			return
		case failure == nil:
			s.noteRefusal(c)
		case !errors.Is(failure, pb.ErrUnavailable) && ctx.Err() == nil: // No later attempt would do better.
			s.endUpload(c, failure)
			return
		case pb.IsCutOff(failure):
			pause = cutOffDelay.Delay(cutOffs)
			cutOffs++
		}
		if err := checkReadable(ctx, response.Values); ctx.Err() != nil {
			return
		} else if err != nil {
			// The job spends no retry if its result would have been safe, had storage been able to take it.
			s.endUpload(c, &pb.Error{Code: pb.ErrCrashed, Interrupted: delayed, Message: "its executor went away before its result was stored"})
			return
		} else if cutOffs == maxCutOffs {
			s.endUpload(c, pb.Errorf(pb.ErrCrashed, "storage could not read its result in %d tries: %v", cutOffs, failure))
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// checkReadable returns an error if the executor that holds some values has gone.
func checkReadable(ctx context.Context, values []*pb.Value) error {
	for _, v := range values {
		if v.Handle != nil && v.Len() > 0 {
			if _, err := bulk.ReadPart(ctx, v, int64(v.Len())-1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Service) noteRefusal(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.state == uploading {
		c.refusedAt = time.Now()
	}
}

// endUpload forgets a claim whose result is stored. After a failure, it makes that the attempt's outcome.
func (s *Service) endUpload(c *claim, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if failure == nil {
		s.forget(c)
	} else if c.state == uploading {
		c.end(pb.Respond(0, failure))
	}
	s.Wake()
}

// isUploading reports whether a result is on its way to storage, and not waiting for room there.
func (s *Service) isUploading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if c.state == uploading && !c.waitsForRoom() {
			return true
		}
	}
	return false
}

// stopUploads gives up the results that are still on their way, and waits for their goroutines.
func (s *Service) stopUploads() {
	s.mu.Lock()
	for _, c := range s.claims {
		c.release()
	}
	s.mu.Unlock()
	s.uploads.Wait()
}
