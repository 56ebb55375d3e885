package storage

import (
	"context"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

// serve returns the response to a request, or nil if it is not one for storage.
func (s *storage) serve(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	store, done := s.store, pb.Succeed(0)
	switch body := m.Body.(type) {
	case *pb.Message_TakeLease:
		lease, err := store.TakeLease(ctx, body.TakeLease)
		return pb.Answer(0, &pb.GenericResponse_Lease{Lease: lease}), err
	case *pb.Message_GetMembership:
		claimants, err := store.Jobs.Claimants(ctx)
		return s.link.Membership(0, claimants...), err

	case *pb.Message_FindBlobs:
		missing, err := store.FindBlobs(ctx, body.FindBlobs)
		return pb.Answer(0, &pb.GenericResponse_MissingBlobs{MissingBlobs: &pb.MissingBlobs{Blobs: missing}}), err
	case *pb.Message_PutBlobs:
		return done, store.PutBlobs(ctx, body.PutBlobs.Blobs, m.Values)
	case *pb.Message_GetBlobs:
		values, err := store.GetBlobs(ctx, body.GetBlobs.Blobs)
		return pb.Succeed(0, values...), err

	case *pb.Message_PutBundle:
		stored, err := s.putBundle(ctx, body.PutBundle, m.Values)
		return pb.Answer(0, &pb.GenericResponse_StoredBundle{StoredBundle: stored}), err
	case *pb.Message_GetBundle:
		manifest, err := store.Bundles.Manifest(ctx, body.GetBundle.Digest)
		return pb.Succeed(0, &pb.Value{Codec: pb.Bytes, Data: manifest}), err
	case *pb.Message_PruneBundles:
		return done, store.Bundles.Prune(ctx, body.PruneBundles.Keep, uploadGrace)
	case *pb.Message_PutFunctions:
		return done, store.PutFunctions(ctx, m.Epoch, m.Sending, body.PutFunctions)
	case *pb.Message_DeleteFunction:
		return answerChanged(store.DeleteFunction(ctx, m.Epoch, m.Sending, body.DeleteFunction))
	case *pb.Message_ListFunctions:
		list := &pb.FunctionList{}
		var err error
		if list.Functions, err = store.Functions(ctx); err == nil {
			list.Secrets, err = store.Secrets.All(ctx)
		}
		if err == nil && body.ListFunctions.WithProfiles {
			list.Profiles, err = store.Profiles(ctx)
		}
		return pb.Answer(0, &pb.GenericResponse_Functions{Functions: list}), err
	case *pb.Message_PutSecret:
		return done, store.Secrets.Put(ctx, m.Epoch, m.Sending, body.PutSecret)
	case *pb.Message_PutProfiles:
		return done, store.PutProfiles(ctx, m.Epoch, body.PutProfiles)
	case *pb.Message_GetRegistry:
		registry, err := store.Registry(ctx)
		return pb.Answer(0, &pb.GenericResponse_Registry{Registry: registry}), err
	case *pb.Message_PutRegistry:
		return done, store.PutRegistry(ctx, m.Epoch, body.PutRegistry)

	case *pb.Message_Put:
		return done, store.Put(ctx, m.Sending, body.Put, m.Values)
	case *pb.Message_Get:
		entry, values, err := store.Get(ctx, body.Get)
		return pb.Answer(0, &pb.GenericResponse_Entry{Entry: entry}, values...), err
	case *pb.Message_Delete:
		return done, store.Delete(ctx, m.Sending, body.Delete.Key)
	case *pb.Message_ListKeys:
		page, err := store.ListKeys(ctx, body.ListKeys)
		return pb.Answer(0, &pb.GenericResponse_Keys{Keys: page}), err

	case *pb.Message_CreateAccessKey:
		return done, store.CreateAccessKey(ctx, body.CreateAccessKey.Key)
	case *pb.Message_RevokeAccessKey:
		return done, store.RevokeAccessKey(ctx, m.Sending, body.RevokeAccessKey.Name)
	case *pb.Message_ListAccessKeys:
		list, err := store.AccessKeys(ctx, body.ListAccessKeys)
		return pb.Answer(0, &pb.GenericResponse_AccessKeys{AccessKeys: list}), err

	case *pb.Message_Export:
		part, next, err := store.Export(ctx, body.Export.Cursor)
		return pb.Answer(0, &pb.GenericResponse_Exported{Exported: &pb.Exported{Cursor: next}}, pb.Pack(part)), err
	case *pb.Message_Import:
		part := &pb.BackupPart{}
		if err := pb.Unpack(m.Values, part); err != nil {
			return nil, err
		}
		return done, store.Import(ctx, part, body.Import.DryRun)
	case *pb.Message_CheckStore:
		checked, err := store.Check(ctx, body.CheckStore.Cursor)
		return pb.Answer(0, &pb.GenericResponse_StoreChecked{StoreChecked: checked}), err
	}
	return s.serveJobs(ctx, m)
}

func (s *storage) putBundle(ctx context.Context, put *pb.PutBundle, values []*pb.Value) (_ *pb.StoredBundle, err error) {
	stored := &pb.StoredBundle{Digest: put.Digest}
	if len(values) == 0 {
		err = s.store.Bundles.Put(ctx, put.Digest)
	} else {
		stored.Archive = bundle.Digest(values[0].Data)
		stored.Digest, err = s.store.Bundles.PutZIP(ctx, values[0].Data)
	}
	if err == nil {
		stored.LargestFiles, err = s.largestFiles(ctx, stored.Digest)
	}
	return stored, err
}

func (s *storage) largestFiles(ctx context.Context, digest string) ([]*pb.Blob, error) {
	encoded, err := s.store.Bundles.Manifest(ctx, digest)
	if err != nil {
		return nil, err
	}
	manifest, err := bundle.Parse(encoded)
	if err != nil {
		return nil, err
	}
	return bundle.LargestFiles(manifest), nil
}

// serveJobs is serve for the requests about jobs.
func (s *storage) serveJobs(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	jobs := s.store.Jobs
	switch body := m.Body.(type) {
	case *pb.Message_Submit:
		job, err := jobs.Submit(ctx, m.Sending, body.Submit, m.Values)
		return pb.Answer(0, &pb.GenericResponse_DurableCall{DurableCall: job}), err
	case *pb.Message_GetResult:
		return jobs.Result(ctx, body.GetResult)
	case *pb.Message_CancelSubmitted:
		job, err := jobs.Cancel(ctx, m.Sending, body.CancelSubmitted)
		return pb.Answer(0, &pb.GenericResponse_DurableCall{DurableCall: job}), err
	case *pb.Message_ClaimJobs:
		claimed, payloads, err := jobs.Claim(ctx, body.ClaimJobs, m.Values)
		return pb.Answer(0, &pb.GenericResponse_ClaimedJobs{ClaimedJobs: claimed}, payloads...), err
	case *pb.Message_EndJob:
		answer := &pb.ClaimedJobs{}
		stored, err := jobs.End(ctx, body.EndJob, m.Values)
		if !stored {
			answer.Unstored = []string{body.EndJob.Attempt.GetId()}
		}
		return pb.Answer(0, &pb.GenericResponse_ClaimedJobs{ClaimedJobs: answer}), err
	case *pb.Message_SpendRetry:
		return pb.Succeed(0), jobs.SpendRetry(ctx, body.SpendRetry)

	case *pb.Message_ListJobs:
		page, err := jobs.List(ctx, body.ListJobs)
		return pb.Answer(0, &pb.GenericResponse_Jobs{Jobs: page}), err
	case *pb.Message_GetJob:
		get := jobs.Get
		if body.GetJob.Brief {
			get = jobs.Describe
		}
		job, args, err := get(ctx, body.GetJob.Id)
		return pb.Answer(0, &pb.GenericResponse_Job{Job: job}, args...), err
	case *pb.Message_CountJobs:
		counts, err := jobs.Count(ctx, body.CountJobs.Function)
		return pb.Answer(0, &pb.GenericResponse_JobCounts{JobCounts: counts}), err
	case *pb.Message_RetryJobs:
		return answerChanged(jobs.Retry(ctx, m.Sending, body.RetryJobs))
	case *pb.Message_PurgeJobs:
		if err := body.PurgeJobs.Validate(); err != nil {
			return nil, err
		}
		return answerChanged(s.store.PurgeJobs(ctx, m.Sending, body.PurgeJobs.Function))
	}
	return nil, nil
}

func answerChanged(changed *pb.JobsChanged, err error) (*pb.Message, error) {
	return pb.Answer(0, &pb.GenericResponse_JobsChanged{JobsChanged: changed}), err
}
