package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

// oldJob is a job as format 1 stored it. It waits unless it has a response.
type oldJob struct {
	id, function string
	response     *pb.Message
	age          time.Duration
}

func (s fixture) storeInFormat1(jobs ...oldJob) {
	require.NoError(s.t, s.transact(s.t.Context(), func(t txn) error {
		for _, old := range jobs {
			at, payload := t.Now().Add(-old.age), &pb.Message{Values: []*pb.Value{{Codec: pb.JSON, Data: []byte("1")}}}
			job := &pb.DurableCall{Id: old.id, Function: old.function, State: pb.DurableWaiting, Due: timestamppb.New(at), ResultTtl: durationpb.New(pb.DefaultResultTTL)}
			index := "queue/" + old.function + "/" + records.Stamp(at) + "/" + old.id
			if old.response != nil {
				job.State, job.Expires, payload = pb.DurableEnded, timestamppb.New(at.Add(pb.DefaultResultTTL)), old.response
				index = "expiry/" + records.Stamp(job.Expires.AsTime()) + "/" + old.id
			}
			job.Size = uint64(payload.SizeVT())
			t.Put("call/"+old.id, job)
			t.Put("payload/"+old.id, payload)
			t.Put(index, records.Raw{})
		}
		return nil
	}))
	s.overwrite(formatKey, []byte("1"))
}

// diesAfter is the engine of a member that is killed when it has made some changes.
type diesAfter struct {
	engine.Engine
	commits int
}

func (e *diesAfter) Commit(ctx context.Context, change engine.Change) error {
	if e.commits--; e.commits < 0 {
		return errors.New("killed")
	}
	return e.Engine.Commit(ctx, change)
}

func TestAMigrationMayBeInterruptedAtEveryStep(t *testing.T) {
	skipIfShort(t)
	onEachEngine(t, func(t *testing.T, s fixture) {
		const each = 260 // The failed jobs fill more than a page of a retry.
		var jobs []oldJob
		for i := range 4 * each {
			job := oldJob{id: fmt.Sprintf("%032x", i), function: "f", response: []*pb.Message{nil, pb.Succeed(0), raised, raised}[i%4], age: time.Hour}
			if i%4 == 3 {
				job.age = 2 * pb.DefaultResultTTL
			}
			jobs = append(jobs, job)
		}
		s.storeInFormat1(jobs...)

		openings := 1
		for newStore(&diesAfter{Engine: s.engine, commits: 1}, nil, records.Uptime).migrate(t.Context(), quiet, each) != nil {
			openings++
			require.Less(t, openings, 100)
		}
		assert.Greater(t, openings, 5)
		assert.Equal(t, []uint32{each, 0, each, each, 0}, s.counts())
		assert.Len(t, s.list(&pb.ListJobs{Limit: pb.MaxJobPage}), 3*each)
		assert.Len(t, s.keys("payload/"), each)
		assert.Empty(t, slices.Concat(s.keys("call/"), s.keys("queue/"), s.keys("expiry/")))

		failed := s.job(jobs[2].id)
		assert.Equal(t, "line 3", failed.Traceback)
		assert.EqualValues(t, 1, failed.Attempts)
		assert.Equal(t, pb.DefaultFailureTTL, failed.Expires.AsTime().Sub(failed.Ended.AsTime()))
		changed, err := s.Jobs.Retry(t.Context(), nil, &pb.RetryJobs{Function: "f"})
		require.NoError(t, err)
		assert.EqualValues(t, records.PageSize, changed.Skipped, "format 1 did not keep their arguments")
	})
}

func TestAMigrationPassesDamageAndFinishesADelete(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		s.storeInFormat1(oldJob{id: "whole", function: "f"}, oldJob{id: "record", function: "f"}, oldJob{id: "orphan", function: "deleted"},
			oldJob{id: "result", function: "f", response: pb.Succeed(0)}, oldJob{id: "ended", function: "f", response: pb.Succeed(0)})
		for _, key := range []string{"call/record", "payload/result", "call/ended"} {
			s.overwrite(key, []byte("damaged"))
		}
		require.NoError(t, s.migrate(t.Context(), quiet, migrationPage))
		s.runTasks()

		assert.Equal(t, "whole", s.run(pb.Succeed(0)).Id)
		require.ErrorContains(t, s.result("orphan").Err(), "deleted was deleted")
		assert.ElementsMatch(t, []string{"record", "result", "ended"}, s.list(&pb.ListJobs{State: pb.JobFailed}))
		assert.Len(t, s.check(), 3)
		changed, err := s.Jobs.Retry(t.Context(), nil, &pb.RetryJobs{Function: "f"})
		require.NoError(t, err)
		assertSame(t, &pb.JobsChanged{Changed: 1, Skipped: 1}, changed)
	})
}

func TestAStoreWithNoRoomToMigrateIsLeftInItsFormat(t *testing.T) {
	server := testkit.StartRedis(t)
	s := open(t, server.URL())
	s.deploy("f", "code")
	s.storeInFormat1(oldJob{id: "waiting", function: "f"}, oldJob{id: "expired", function: "f", response: pb.Succeed(0), age: year})
	server.Do("CONFIG", "SET", "maxmemory", "1")
	require.ErrorContains(t, s.migrate(t.Context(), quiet, migrationPage), "The older hotpin can still open it")
	found, err := s.engine.Get(t.Context(), formatKey)
	require.NoError(t, err)
	assert.Equal(t, "1", string(found[0]))
	assert.Equal(t, []string{"call/waiting"}, s.keys("call/"))

	server.Do("CONFIG", "SET", "maxmemory", "0")
	require.NoError(t, s.migrate(t.Context(), quiet, migrationPage))
	assert.Equal(t, "waiting", s.run(pb.Succeed(0)).Id)
}

// storeOldBundle makes a store of format 1 that has the function f, whose archive is far smaller than its files.
func (s fixture) storeOldBundle(t *testing.T, count, size int) (files map[string]string) {
	files = map[string]string{}
	for i := range count {
		files[fmt.Sprint(i, ".txt")] = fmt.Sprint(i, strings.Repeat(" ", size))
	}
	archive := zipOf(t, files)
	require.NoError(t, s.transact(t.Context(), func(tx txn) error {
		tx.Put(oldBundleKeys+bundle.Digest(archive), records.Raw(archive))
		tx.putFunction(&pb.Function{Name: "f", File: "f.py", Symbol: "f", DeployId: 1, Bundle: bundle.Digest(archive)})
		return nil
	}))
	s.overwrite(formatKey, []byte("1"))
	require.NoError(t, s.Close())
	return files
}

// upgrade opens a store of format 1. It reports false if the store was refused, and fails if the upgrade stopped halfway.
func upgrade(t *testing.T, location Location, files map[string]string) bool {
	s, err := Open(t.Context(), location, quiet)
	if err != nil {
		require.ErrorContains(t, err, "The older hotpin can still open it")
		e, err := openEngine(t.Context(), location.Store)
		require.NoError(t, err)
		defer e.Close()
		found, err := e.Get(t.Context(), formatKey)
		require.NoError(t, err)
		require.Equal(t, "1", string(found[0]))
		return false
	}
	defer s.Close()
	functions, err := s.Functions(t.Context())
	require.NoError(t, err)
	require.Len(t, fixture{s, t}.filesOf(functions[0].Bundle), len(files))
	return true
}

func TestAStoreWhoseBlobsCannotBeWrittenIsLeftInItsFormat(t *testing.T) {
	path := newFile(t)
	files := open(t, path).storeOldBundle(t, 1, 100<<10)
	assert.False(t, upgrade(t, Location{Store: path, Blobs: filepath.Join(path, "beneath a file")}, files))
	assert.True(t, upgrade(t, Location{Store: path}, files))
}

func TestAnUpgradeOnADiskIsRefusedUntilItFits(t *testing.T) {
	testkit.OnSmallDisk(t, "24m", func(disk testkit.Disk) {
		for _, size := range []int{10 << 10, 300 << 10} { // The smaller files go in the engine, and the others in the folder.
			folder := filepath.Join(disk.Dir, "store")
			require.NoError(t, os.Mkdir(folder, 0o700))
			location := Location{Store: filepath.Join(folder, "store.db")}
			files := open(t, location.Store).storeOldBundle(t, 4<<20/size, size)
			free, filler := disk.Fill(), filepath.Join(disk.Dir, "filler")
			for !upgrade(t, location, files) {
				info, err := os.Stat(filler)
				require.NoError(t, err)
				require.NoError(t, os.Truncate(filler, info.Size()-512<<10))
			}
			free()
			require.NoError(t, os.RemoveAll(folder))
		}
	})
}

func TestAnUpgradeInRedisIsRefusedUntilItFits(t *testing.T) {
	t.Parallel()
	for _, size := range []int{10 << 10, 300 << 10} {
		server := testkit.StartRedis(t, "--appendonly", "no")
		files := open(t, server.URL()).storeOldBundle(t, 2<<20/size, size)
		for room := 2 << 20; ; room += 512 << 10 {
			server.Do("CONFIG", "SET", "maxmemory", fmt.Sprint(room))
			if upgrade(t, Location{Store: server.URL()}, files) {
				break
			}
			require.Less(t, room, 24<<20)
		}
	}
}
