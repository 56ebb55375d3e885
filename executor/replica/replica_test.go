package replica

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/executor/broker"
	"github.com/hotpin/hotpin/executor/launch"
	fake "github.com/hotpin/hotpin/executor/pipeline/pipelinetest"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
)

const mib = 1 << 20

// fakeProcess is a worker and its allocation. It ignores a request to stop, and exits when it is killed.
type fakeProcess struct {
	fake.Worker
	frames      chan []workerproto.Frame
	exited      chan struct{}
	exitOnce    sync.Once
	exit        error
	resident    uint64
	outOfMemory bool
	askedToStop bool
}

func (p *fakeProcess) Receive() ([]workerproto.Frame, error) {
	select {
	case frames := <-p.frames:
		return frames, nil
	case <-p.exited:
		return nil, p.exit
	}
}

func (p *fakeProcess) end(how error) { p.exitOnce.Do(func() { p.exit = how; close(p.exited) }) }

func (p *fakeProcess) Kill()                                  { p.end(reaper.Killed{Signal: syscall.SIGKILL}) }
func (p *fakeProcess) Stop()                                  { p.askedToStop = true }
func (p *fakeProcess) Wait() error                            { return nil }
func (p *fakeProcess) Close()                                 {}
func (p *fakeProcess) LastOutput() []string                   { return []string{"last words"} }
func (p *fakeProcess) Pid() int                               { return 7 }
func (p *fakeProcess) Usage() (worker.CPUTime, uint64, error) { return worker.CPUTime{}, 0, nil }
func (p *fakeProcess) Resident() (now, peak uint64)           { return p.resident, p.resident }
func (p *fakeProcess) WantsCPU() bool                         { return false }
func (p *fakeProcess) NoteCall()                              {}
func (p *fakeProcess) DedicatedCPUs() []uint32                { return nil }
func (p *fakeProcess) MemoryIsEnforced() bool                 { return false }
func (p *fakeProcess) OutOfMemory() bool                      { return p.outOfMemory }

// fixture is a replica on a GPU thread whose worker has started to load.
type fixture struct {
	*Replica
	t       *testing.T
	process *fakeProcess
	sender  *fake.Sender
	drain   *shutdown.Drain
	calls   uint64
	ended   error // What Run has returned.
	reports int
	fetched chan struct{} // Closing it ends the fetch of the function's files.
}

func run(t *testing.T, options *pb.Options, test func(*testing.T, *fixture)) {
	runFromFetch(t, options, func(t *testing.T, f *fixture) {
		close(f.fetched)
		synctest.Wait()
		test(t, f)
	})
}

// runFromFetch is run for a replica whose files have yet to arrive.
func runFromFetch(t *testing.T, options *pb.Options, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, drain := shutdown.New(t.Context(), time.Hour)
		f := &fixture{t: t, drain: drain, fetched: make(chan struct{}), sender: &fake.Sender{}, process: &fakeProcess{frames: make(chan []workerproto.Frame), exited: make(chan struct{})}}
		unavailable := func(context.Context, *pb.Message) (*pb.Message, error) { return nil, pb.Errorf(pb.ErrUnavailable, "") }
		f.Replica = New(
			Node{Name: "node", Drain: drain, Broker: broker.Node{Drain: drain, Request: unavailable}, Report: func() { f.reports++ }, ReportSoon: func() {}, Coalesce: func(f func()) { f() }},
			Spec{
				Pin:        &pb.PinFunction{Function: &pb.Function{Name: "f", Options: options}, Reservation: &pb.Reservation{Gpus: []string{"0"}}},
				Allocation: f.process, Secrets: strings.NewReplacer("hunter2", "[$KEY]"), OnRun: func(time.Duration) {},
			})
		fetch := func(ctx context.Context) error {
			select {
			case <-f.fetched:
			case <-ctx.Done():
			}
			return context.Cause(ctx)
		}
		steps := Launch{fetch, func(context.Context) (Worker, launch.Timing, error) { return f.process, launch.Timing{}, nil }}
		go func() {
			f.ended = f.Run(ctx, steps, func() { f.RequestCredit(f.sender, true) })
		}()
		synctest.Wait()
		test(t, f)
		f.exit(errors.New("was ended by the test"))
		f.sleep(shutdown.SignalSpread)
	})
}

func (f *fixture) sleep(d time.Duration) {
	f.locked(func() {}) // This orders the test's use of the fakes before that of the timers.
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) reply(frame workerproto.Frame) {
	f.process.frames <- []workerproto.Frame{frame}
	synctest.Wait()
}

func (f *fixture) load(flags workerproto.Flags) {
	f.reply(workerproto.Frame{Kind: workerproto.Ready, Flags: flags})
}

// begin has the worker begin one more call. The calls' ids count from 1.
func (f *fixture) begin() {
	f.t.Helper()
	f.calls++
	require.True(f.t, f.Admit(f.sender, fake.Call(f.calls, &pb.Call{})))
	f.Flush()
	f.process.Begin(1)
}

func (f *fixture) exit(how error) {
	f.process.end(how)
	synctest.Wait()
}

// expect checks the state, and the fault or the reason for a recycle that the monitor would see.
func (f *fixture) expect(want state, why string) {
	f.t.Helper()
	synctest.Wait()
	status, _ := f.Status()
	assert.Equal(f.t, want, f.life.state)
	assert.Equal(f.t, why, status.Fault+status.RecycleReason)
}

func TestALoadThatFailsSaysWhy(t *testing.T) {
	for says, fail := range map[string]func(*fixture){
		"f failed to load: KeyError: [$KEY]":                                      func(f *fixture) { f.reply(fake.Raised(0, "KeyError", "hunter2")) },
		"its worker (python3) exited with code 3\nIts last output:\n  last words": func(f *fixture) { f.exit(errors.New("exited with code 3")) },
		"did not load within its startup_timeout of 1m0s":                         func(f *fixture) { f.sleep(time.Minute) },
		"failed to load: its worker was killed for a fault":                       func(f *fixture) { f.Kill("was killed for a fault") },
		"was unpinned before it had loaded":                                       func(f *fixture) { f.Unpin() },
		"was killed for reaching its memory limit of 64 MiB":                      func(f *fixture) { f.process.outOfMemory = true; f.process.Kill() },
		"was killed for holding 65 MiB, over its memory limit":                    func(f *fixture) { f.process.resident = 65 * mib; f.load(0) },
		"was killed for holding 70 MiB, over its memory limit":                    func(f *fixture) { f.CheckMemory(70 * mib) },
	} {
		run(t, &pb.Options{StartupTimeout: durationpb.New(time.Minute), Memory: 64 * mib}, func(t *testing.T, f *fixture) {
			status, _ := f.Status()
			assert.Equal(t, pb.ReplicaStarting, status.State)
			fail(f)
			synctest.Wait()
			require.ErrorContains(t, f.ended, says)
			require.Error(t, f.process.exit, "the worker has gone")
			assert.Zero(t, f.sender.Window, "it was never ready")
		})
	}
}

func TestTheStartupTimeoutBeginsOnceTheFilesHaveArrived(t *testing.T) {
	runFromFetch(t, &pb.Options{StartupTimeout: durationpb.New(time.Minute)}, func(_ *testing.T, f *fixture) {
		f.sleep(time.Hour)
		close(f.fetched)
		f.sleep(time.Minute - 1)
		f.load(0)
		f.expect(serving, "")
	})
}

func TestAnUnpinEndsTheFetchOfTheFiles(t *testing.T) {
	runFromFetch(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		f.Unpin()
		synctest.Wait()
		assert.ErrorIs(t, f.ended, errUnpinned)
	})
}

func TestAnUnpinWaitsForTheRunningCallAndThenForTheExit(t *testing.T) {
	for flags, timeout := range map[workerproto.Flags]time.Duration{0: exitTimeout, workerproto.HasShutdownHook: shutdownTimeout} {
		run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
			f.load(flags)
			f.expect(serving, "")
			f.begin()
			f.Unpin()
			f.sender.Gone = true
			f.SenderLost(f.sender)
			f.sleep(time.Hour)
			f.expect(draining, "")
			f.reply(fake.Result(1, time.Hour))
			assert.True(t, f.process.askedToStop && f.sender.Closed)
			f.sleep(timeout - 1)
			f.expect(stopping, "")
			f.sleep(1)
			f.expect(exited, "")
			assert.Zero(t, f.reports, "the monitor asked for this")
		})
	}
}

func TestAnEvacuationWaitsOnlyForACallThatHasASender(t *testing.T) {
	run(t, &pb.Options{}, func(_ *testing.T, f *fixture) {
		f.load(0)
		f.begin()
		f.Evacuate()
		f.Unpin()
		f.expect(evacuating, "")
		f.sender.Gone = true
		f.SenderLost(f.sender)
		f.expect(exited, "was killed by SIGKILL (signal 9)")
	})
}

func TestAWorkerThatEndsInACallFailsItWithTheCause(t *testing.T) {
	for _, row := range []struct {
		fault       string
		interrupted bool
		end         func(*fixture)
	}{
		{"exited with code 0", false, func(f *fixture) { f.exit(errors.New("exited with code 0")) }},
		{"lost its GPU", false, func(f *fixture) { f.Kill("lost its GPU") }},
		{"was killed for reaching its memory limit of 64 MiB; raise it with --memory", false, func(f *fixture) { f.process.outOfMemory = true; f.process.Kill() }},
		{"was killed for holding 70 MiB, over its memory limit of 64 MiB; raise it with --memory", false, func(f *fixture) { f.CheckMemory(70 * mib) }},
		{"was killed for holding 65 MiB, over its memory limit of 64 MiB; raise it with --memory", false, func(f *fixture) { f.process.resident = 65 * mib; f.reply(fake.Result(1, 0)) }},
		{"was killed because node stopped, and its drain-timeout ran out", true, func(f *fixture) { f.drain.BeginWithin(time.Millisecond) }},
		{"was killed by SIGTERM (signal 15)", false, func(f *fixture) { f.exit(reaper.Killed{Signal: syscall.SIGTERM}) }},
		{"was killed by SIGTERM (signal 15)", true, func(f *fixture) { f.exit(reaper.Killed{Signal: syscall.SIGTERM}); f.drain.Begin() }},
	} {
		run(t, &pb.Options{Memory: 64 * mib}, func(t *testing.T, f *fixture) {
			f.load(0)
			f.begin()
			row.end(f)
			f.sleep(shutdown.SignalSpread)
			f.expect(exited, row.fault)
			failure := f.sender.Failure(1)
			require.ErrorIs(t, failure, pb.ErrCrashed)
			assert.Equal(t, "its worker "+row.fault+"\nIts last output:\n  last words", failure.Message)
			assert.Equal(t, row.interrupted, failure.Interrupted, row.fault)
			assert.Equal(t, 1, f.reports)
		})
	}
}

func TestAHungWorkerIsKilledOnceItsOtherCallsEnd(t *testing.T) {
	const fault = "was killed because a call ran past its timeout of 1m0s"
	run(t, &pb.Options{Concurrency: 2, Timeout: durationpb.New(time.Minute)}, func(t *testing.T, f *fixture) {
		f.load(0)
		f.begin()
		f.sleep(50 * time.Second)
		f.begin()
		f.sleep(20 * time.Second)
		f.expect(draining, fault)
		f.reply(fake.Result(2, 0))
		f.expect(exited, fault)
		assert.Equal(t, fake.Outcomes{1: pb.ErrTimedOut, 2: fake.OK}, f.sender.Outcomes())
	})
}

func TestAWorkerIsRecycledAtItsMaxCalls(t *testing.T) {
	run(t, &pb.Options{MaxCalls: 2}, func(t *testing.T, f *fixture) {
		f.load(0)
		f.begin()
		f.reply(fake.Result(1, 0))
		f.expect(serving, "")
		f.begin()
		f.expect(draining, "has had its max_calls")
		f.reply(fake.Result(2, 0))
		f.exit(errors.New("exited with code 0"))
		f.expect(exited, "has had its max_calls")
		assert.Equal(t, fake.Outcomes{1: fake.OK, 2: fake.OK}, f.sender.Outcomes())
		assert.Equal(t, 1, f.reports)
	})
}

func TestATakeBackOfTheLastCallStopsADrainingWorker(t *testing.T) {
	run(t, &pb.Options{MaxCalls: 1}, func(t *testing.T, f *fixture) {
		f.load(0)
		require.True(t, f.Admit(f.sender, fake.Call(1, &pb.Call{})))
		f.Flush()
		f.expect(draining, "has had its max_calls")
		f.Cancel(f.sender, &pb.Cancel{Call: 1, Interrupt: true}) // The worker never began the call, so no reply will come.
		assert.Equal(t, fake.Outcomes{1: pb.ErrNotStarted}, f.sender.Outcomes())
		assert.True(t, f.process.askedToStop)
	})
}

func TestAWorkerIsRecycledIfItsNextCallWouldComeNearItsMemoryLimit(t *testing.T) {
	for _, row := range []struct {
		mibs   []uint64 // After the load, and after each call.
		want   state
		reason string
	}{
		{[]uint64{10, 40, 70}, stopping, "holds 70 MiB, near its memory limit of 100 MiB"},
		{[]uint64{10, 80, 81}, serving, ""}, // The first call's growth is not expected again.
		{[]uint64{92, 92, 92}, serving, ""}, // A new worker would be no smaller.
	} {
		run(t, &pb.Options{Memory: 100 * mib}, func(t *testing.T, f *fixture) {
			f.process.resident = row.mibs[0] * mib
			f.load(0)
			for _, size := range row.mibs[1:] {
				f.begin()
				f.sleep(minMemoryInterval)
				f.process.resident = size * mib
				f.reply(fake.Result(f.calls, time.Second))
			}
			f.expect(row.want, row.reason)
			assert.Equal(t, fake.Outcomes{1: fake.OK, 2: fake.OK}, f.sender.Outcomes())
		})
	}
}

func TestAnUnhealthyWorkersCallsHaveALimitedTimeToEnd(t *testing.T) {
	for fault, breakWorker := range map[string]func(*fixture){
		"did not finish its health check within 30s": func(f *fixture) { f.sleep(time.Second) },
		"failed its health check: KeyError: [$KEY]": func(f *fixture) {
			f.reply(workerproto.Frame{Kind: workerproto.Health, Values: fake.Raised(0, "KeyError", "hunter2").Values})
		},
		"had a fatal CUDA error (device-side assert triggered)": func(f *fixture) {
			f.begin()
			f.reply(fake.Raised(2, "RuntimeError", "CUDA out of memory. Tried to allocate 2.00 GiB"))
			f.expect(serving, "")
			f.begin()
			f.reply(fake.Raised(3, "RuntimeError", "CUDA error: device-side assert triggered"))
			assert.Equal(f.t, fake.Outcomes{2: pb.ErrRaised, 3: pb.ErrRaised}, f.sender.Outcomes())
		},
	} {
		run(t, &pb.Options{Concurrency: 2}, func(_ *testing.T, f *fixture) {
			f.load(workerproto.HasHealthHook)
			f.begin()
			f.sleep(healthTimeout - time.Second)
			f.reply(workerproto.Frame{Kind: workerproto.Health})
			f.sleep(healthTimeout - time.Second)
			breakWorker(f)
			f.sleep(healthTimeout - 1)
			f.expect(draining, fault)
			f.sleep(1)
			f.expect(exited, fault)
		})
	}
}

func TestACallWhoseRequestFailsInADrainIsInterruptedAndGoesElsewhere(t *testing.T) {
	run(t, &pb.Options{}, func(t *testing.T, f *fixture) {
		f.load(0)
		f.begin()
		f.drain.Begin()
		put, _ := workerproto.EncodeMessage(&pb.Message{Body: &pb.Message_Put{Put: &pb.Put{}}})
		f.reply(workerproto.Frame{Kind: workerproto.Request, Values: put})
		f.expect(draining, "")
		f.reply(fake.Raised(1, "Unavailable", ""))
		assert.True(t, f.sender.Failure(1).Interrupted)
	})
}
