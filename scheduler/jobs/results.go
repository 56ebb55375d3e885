package jobs

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// upload has storage read a large result from the executor that holds it. That takes a request of its own,
// so that the exchanges for other jobs go on meanwhile. It returns when the result is stored, is lost, or is no longer wanted.
func (s *Service) upload(ctx context.Context, c *claim, response *pb.Message) {
	defer bulk.Release(response.Values)
	for delayed := false; ; delayed = true {
		answer, err := s.config.Storage.Request(ctx, &pb.Message{
			Body:   &pb.Message_EndJob{EndJob: &pb.EndJob{Scheduler: s.config.Self(), Attempt: c.attempt}},
			Values: slices.Concat([]*pb.Value{pb.Pack(&pb.Message{Body: response.Body})}, response.Values),
		})
		pause := failureDelay
		switch {
		case err == nil && len(answer.GetResponse().GetClaimedJobs().GetUnstored()) == 0:
			s.endUpload(c, nil)
			return
		case err == nil:
			pause = fullStoreDelay
			s.noteRefusal(c)
		case !errors.Is(err, pb.ErrUnavailable) && ctx.Err() == nil: // No later attempt would do better.
			s.endUpload(c, err)
			return
		case !pb.IsCutOff(err): // The blob store is down, and an attempt may cost a whole transfer.
			pause = fullStoreDelay
		}
		if err := checkReadable(ctx, response.Values); ctx.Err() != nil {
			return
		} else if err != nil {
			// The job spends no retry if its result would have been safe, had storage been able to take it.
			s.endUpload(c, &pb.Error{Code: pb.ErrCrashed, Interrupted: delayed, Message: "its executor went away before its result was stored"})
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
