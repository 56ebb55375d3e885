package member

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
)

// fakeMonitor is a connection in memory.
type fakeMonitor struct {
	inbox   chan *pb.Message
	answers chan *pb.Message
	lost    chan struct{}
}

func (f *fakeMonitor) Send(m *pb.Message)    { f.inbox <- proto.CloneOf(m) }
func (f *fakeMonitor) Done() <-chan struct{} { return f.lost }

func (f *fakeMonitor) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	f.Send(m)
	select {
	case response := <-f.answers:
		return response, response.Err()
	case <-f.lost:
		return nil, pb.RetryElsewhere(pb.FailoverMayRepeat, "lost")
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// take empties a monitor's inbox, and returns the messages that have one kind of body.
func take[Body any](f *fakeMonitor, body func(*pb.Message) *Body) (found []*pb.Message) {
	for synctest.Wait(); len(f.inbox) > 0; {
		if m := <-f.inbox; body(m) != nil {
			found = append(found, m)
		}
	}
	return found
}

func (f *fakeMonitor) reports() (reports []*pb.Report) {
	for _, m := range take(f, (*pb.Message).GetReport) {
		reports = append(reports, m.GetReport())
	}
	return reports
}

// fixture is a running link to the monitors at "a" and "b", in virtual time.
type fixture struct {
	*Link
	ctx     context.Context // It ends when the member's drain is cut short.
	stopped chan error      // It gets the result of Run.

	mu      sync.Mutex
	up      map[string]*fakeMonitor
	dialErr error // It is the error of dialling a monitor that is not up.
}

func inVirtualTime(t *testing.T, tier Tier, body func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		log, _ := test.NewNullLogger()
		ctx, drain := shutdown.New(t.Context(), time.Hour)
		f := &fixture{ctx: ctx, stopped: make(chan error, 1), up: map[string]*fakeMonitor{}, dialErr: pb.ErrUnavailable}
		advertise := func(m *pb.Member) { m.Address += "x" }
		f.Link = NewLink(Config{Name: "m", Monitors: []string{"a", "b"}, Advertise: advertise, Log: log, Drain: drain}, tier)
		f.dial = func(_ context.Context, address string) (connection, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			if monitor := f.up[address]; monitor != nil {
				return monitor, nil
			}
			return nil, f.dialErr
		}
		go func() { f.stopped <- f.Run(ctx, func() {}) }()
		body(t, f)
	})
}

// start brings a monitor up, and returns once the member has had the time to connect.
func (f *fixture) start(address string) *fakeMonitor {
	monitor := &fakeMonitor{inbox: make(chan *pb.Message, 1000), answers: make(chan *pb.Message, 1), lost: make(chan struct{})}
	f.mu.Lock()
	f.up[address] = monitor
	f.mu.Unlock()
	time.Sleep(redial.Max)
	synctest.Wait()
	return monitor
}

func (f *fixture) kill(address string) {
	f.mu.Lock()
	close(f.up[address].lost)
	delete(f.up, address)
	f.mu.Unlock()
	synctest.Wait()
}

func (f *fixture) failDials(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dialErr = err
}

func (f *fixture) lead(monitor *fakeMonitor, epoch uint64) *fakeMonitor {
	f.handle(monitor, &pb.Message{Epoch: epoch})
	time.Sleep(redial.Min) // A request that is waiting for a leader notices it.
	return monitor
}

// ask starts a request to the leader, and returns the channel that gets its error.
func (f *fixture) ask() <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := f.Request(f.ctx, &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}})
		result <- err
	}()
	synctest.Wait()
	return result
}

func departure(id uint64, gone *pb.Member, lost bool) *pb.Message {
	return &pb.Message{Id: id, Body: &pb.Message_Departure{Departure: &pb.Departure{Member: gone, Lost: lost}}}
}

func TestAMemberReportsToEveryMonitor(t *testing.T) {
	tier := Tier{Tier: pb.Executor, Report: func(r *pb.Report) { r.HeldFunctions = []string{"f"} }}
	inVirtualTime(t, tier, func(t *testing.T, f *fixture) {
		for _, address := range []string{"a", "b"} {
			monitor := f.start(address)
			first := monitor.reports()[0]
			assert.Equal(t, []any{"m", pb.Executor, pb.MemberUp, []string{"f"}}, []any{first.Member.Name, first.Member.Tier, first.State, first.HeldFunctions})
			time.Sleep(10 * ReportInterval)
			assert.Len(t, monitor.reports(), 10)
			f.ReportSoon()
			assert.Len(t, monitor.reports(), 1)
		}
		f.kill("a")
		time.Sleep(time.Minute)
		assert.NotEmpty(t, f.start("a").reports(), "however long a monitor was away, it gets a report within the longest redial")
	})
}

func TestAMemberFollowsTheHighestEpoch(t *testing.T) {
	inVirtualTime(t, Tier{Tier: pb.Executor}, func(t *testing.T, f *fixture) {
		a, b := f.start("a"), f.start("b")
		require.ErrorContains(t, f.readiness(), "yet to hear of a leading monitor")
		assert.False(t, f.handle(a, &pb.Message{Epoch: 1}), "the leader's order is left for the tier")
		require.NoError(t, f.readiness())

		a.reports()
		f.handle(b, &pb.Message{Epoch: 2})
		assert.EqualValues(t, 2, a.reports()[0].Epoch, "the old leader hears at once that it is deposed")
		f.handle(b, &pb.Message{Epoch: 2})
		assert.Empty(t, a.reports())

		assert.True(t, f.handle(a, &pb.Message{Id: 7, Epoch: 1}), "the old leader's order does not reach the tier")
		refusal := take(a, (*pb.Message).GetResponse)[0]
		assert.EqualValues(t, 7, refusal.Id)
		require.ErrorContains(t, refusal.Err(), "replaced in epoch 2")
	})
}

func TestALeadingMonitorReportsItsOwnEpoch(t *testing.T) {
	tier := Tier{Tier: pb.Monitor, Report: func(r *pb.Report) { r.Leading, r.Epoch = true, 3 }}
	inVirtualTime(t, tier, func(t *testing.T, f *fixture) {
		other := f.start("a")
		assert.True(t, f.handle(other, &pb.Message{Epoch: 2}), "an older leader is refused")
		f.lead(other, 4)
		for _, report := range other.reports() {
			assert.EqualValues(t, 3, report.Epoch)
		}
	})
}

func TestALostLeaderIsExpectedToBeReplacedOnlyForATime(t *testing.T) {
	inVirtualTime(t, Tier{Tier: pb.Executor}, func(t *testing.T, f *fixture) {
		a, b := f.start("a"), f.start("b")
		assert.False(t, f.HasLeader())
		f.lead(a, 1)
		f.kill("a")
		assert.True(t, f.HasLeader())
		time.Sleep(electionTimeout)
		assert.False(t, f.HasLeader())
		f.lead(b, 2)
		assert.True(t, f.HasLeader())
		f.kill("b")
		assert.False(t, f.HasLeader(), "no standby is left")
	})
}

func TestARequestGoesToTheNextLeaderAsARepeat(t *testing.T) {
	for _, oldLeaderDies := range []bool{false, true} {
		inVirtualTime(t, Tier{Tier: pb.Scheduler}, func(t *testing.T, f *fixture) {
			a, b := f.start("a"), f.start("b")
			result := f.ask()
			first := take(f.lead(a, 1), (*pb.Message).GetGetStatus)[0].Sending
			assert.False(t, first.Repeat, "to wait for a leader is no attempt")
			time.Sleep(2 * electionTimeout) // The wait for the next leader starts only when this one goes.
			if oldLeaderDies {
				f.kill("a")
			}
			second := take(f.lead(b, 2), (*pb.Message).GetGetStatus)[0].Sending
			assert.True(t, second.Repeat)
			assert.Equal(t, first.Request, second.Request)
			b.answers <- pb.Respond(0, pb.Errorf(pb.ErrNotFound, "no"))
			require.ErrorIs(t, <-result, pb.ErrNotFound)
		})
	}
}

func TestARequestGivesUp(t *testing.T) {
	inVirtualTime(t, Tier{Tier: pb.Scheduler}, func(t *testing.T, f *fixture) {
		began := time.Now()
		require.ErrorContains(t, <-f.ask(), "no monitor answers at a or b")
		assert.Equal(t, monitorRestartTimeout, time.Since(began))

		a := f.start("a")
		began = time.Now()
		require.ErrorContains(t, <-f.ask(), "no monitor leads")
		assert.Equal(t, electionTimeout, time.Since(began))

		result := f.ask()
		for epoch := range uint64(9) {
			f.lead(a, 1+epoch)
		}
		require.ErrorContains(t, <-result, "the leader was replaced before it answered")
		assert.Len(t, take(a, (*pb.Message).GetGetStatus), 4, "a request may be what takes each leader down")
	})
}

func TestADepartureIsAcknowledgedOnceTheTierHasActed(t *testing.T) {
	var acknowledge func()
	tier := Tier{Tier: pb.Storage, Departed: func(_ *pb.Departure, ack func()) { acknowledge = ack }}
	inVirtualTime(t, tier, func(t *testing.T, f *fixture) {
		a, joined := f.start("a"), []*pb.Member{{Incarnation: 1}, {Incarnation: 2}}
		f.handle(a, &pb.Message{Body: &pb.Message_Directory{Directory: &pb.Directory{Joined: joined, Storage: []string{"s"}, Schedulers: []string{"r"}}}})
		assert.Equal(t, []string{"s", "r"}, slices.Concat(f.Storage.Addresses(), f.Schedulers.Addresses()))

		f.handle(a, departure(7, joined[0], true))
		assert.Equal(t, joined[1:], f.Roster())
		assert.Empty(t, take(a, (*pb.Message).GetResponse))
		acknowledge()
		assert.EqualValues(t, 7, take(a, (*pb.Message).GetResponse)[0].Id)
	})
}

func TestAMemberThatIsDeclaredLostJoinsAsANewIncarnation(t *testing.T) {
	inVirtualTime(t, Tier{Tier: pb.Executor}, func(t *testing.T, f *fixture) {
		a, old := f.start("a"), f.Self()
		a.reports()
		f.handle(a, departure(0, old, false))
		assert.Same(t, old, f.Self(), "one that has drained does not come back")

		f.handle(a, departure(0, old, true))
		reborn := a.reports()[0].Member
		assert.NotEqual(t, old.Incarnation, reborn.Incarnation)
		assert.Equal(t, []string{"m", "xx"}, []string{reborn.Name, reborn.Address}, "it keeps its name, and advertises afresh")
		f.handle(a, departure(7, old, true))
		assert.Equal(t, reborn.Incarnation, f.Self().Incarnation, "a repeat of the news is about another member")
		assert.Len(t, take(a, (*pb.Message).GetResponse), 1)
	})
}

func TestAMemberThatIsToldToDrainReportsEachStep(t *testing.T) {
	inVirtualTime(t, Tier{Tier: pb.Executor}, func(t *testing.T, f *fixture) {
		a := f.lead(f.start("a"), 1)
		a.reports()
		f.handle(a, &pb.Message{Id: 7, Body: &pb.Message_Drain{Drain: &pb.Drain{Timeout: durationpb.New(time.Second)}}})
		require.NoError(t, <-f.stopped)
		assert.EqualValues(t, 7, (<-a.inbox).Id)
		reports := a.reports()
		assert.Equal(t, []pb.MemberState{pb.MemberDraining, pb.MemberLeft}, []pb.MemberState{reports[0].State, reports[1].State})
		require.ErrorContains(t, f.readiness(), "m is draining")
		began := time.Now()
		<-f.ctx.Done()
		assert.Equal(t, time.Second, time.Since(began), "the order's timeout replaces the member's")
	})
}

func TestARefusalEndsOnlyAMemberThatHasNotJoined(t *testing.T) {
	for name, refuse := range map[string]func(*fixture, *fakeMonitor){
		"a wrong token":    func(f *fixture, _ *fakeMonitor) { f.failDials(pb.ErrUnauthorized) },
		"a wrong address":  func(f *fixture, _ *fakeMonitor) { f.failDials(pb.ErrInvalid) },
		"another protocol": func(f *fixture, a *fakeMonitor) { f.handle(a, pb.Respond(0, pb.Errorf(pb.ErrInvalid, "no"))) },
	} {
		for epoch := range uint64(2) { // With the epoch 0, the monitor does not lead.
			inVirtualTime(t, Tier{Tier: pb.Executor}, func(t *testing.T, f *fixture) {
				refuse(f, f.lead(f.start("a"), epoch))
				time.Sleep(time.Minute)
				if epoch == 0 {
					require.Error(t, <-f.stopped, name)
				}
				assert.Empty(t, f.stopped, name)
			})
		}
	}
}

func TestASignalledMemberLetsTheSchedulersStopFirst(t *testing.T) {
	inVirtualTime(t, Tier{Tier: pb.Storage}, func(t *testing.T, f *fixture) {
		waited := func(routing pb.MemberState) time.Duration {
			f.SetRouting(routing)
			defer time.AfterFunc(time.Second, func() { f.SetRouting(pb.MemberLeft) }).Stop()
			began := time.Now()
			f.awaitSchedulers(t.Context())
			return time.Since(began)
		}
		assert.Zero(t, waited(pb.MemberDraining), "with no monitor, nobody would say when they have stopped")
		f.start("a")
		assert.Equal(t, shutdown.SignalSpread, waited(pb.MemberUp), "their signal may be on its way")
		assert.InDelta(t, time.Second, waited(pb.MemberDraining), float64(routingPoll))
		assert.Zero(t, waited(pb.MemberLeft))
	})
}
