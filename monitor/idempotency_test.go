package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// twoSchedulers is a world in which a client's request may come through either of two schedulers.
type twoSchedulers struct {
	*world
	node, first, second *fake
}

func newTwoSchedulers(t *testing.T) *twoSchedulers {
	w := newWorld(t, nil)
	d := &twoSchedulers{w, w.add("node", pb.Executor, 4), w.add("first", pb.Scheduler, 0), w.add("second", pb.Scheduler, 0)}
	w.pass(time.Second)
	return d
}

func deployOfF() *pb.Message { return deployOf("f", nil) }

func deleteOfF() *pb.Message {
	return &pb.Message{Body: &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{Name: "f"}}}
}

func (f *fake) forward(m *pb.Message, request uint64, repeat bool) {
	m.Id, m.Sending = 9, &pb.Sending{Request: request, Repeat: repeat}
	f.say(m)
}

// storeRepeats acknowledges the changes of nothing by which storage hears of repeats, and returns them.
func (d *twoSchedulers) storeRepeats() []*pb.Message {
	repeats := take(d.storage, func(m *pb.Message) *pb.PutFunctions {
		if m.GetPutFunctions().GetFunctions() != nil {
			return nil
		}
		return m.GetPutFunctions()
	})
	for _, m := range repeats {
		d.storage.say(pb.Succeed(m.Id))
	}
	return repeats
}

func (d *twoSchedulers) answer(to *fake) *pb.Message {
	d.t.Helper()
	d.storeRepeats()
	return only(to, (*pb.Message).GetResponse)
}

// storeOne loads what is pinned, and acknowledges the one change that storage has then been asked for.
func (d *twoSchedulers) storeOne() *pb.Message {
	d.t.Helper()
	d.storeRepeats()
	for _, pin := range d.node.pins() {
		d.node.load(pin)
	}
	changes := append(take(d.storage, (*pb.Message).GetPutFunctions), take(d.storage, (*pb.Message).GetDeleteFunction)...)
	require.Len(d.t, changes, 1)
	d.storage.say(pb.Succeed(changes[0].Id))
	return changes[0]
}

func TestAChangeThatIsSentTwiceIsMadeOnce(t *testing.T) {
	for name, change := range map[string]func() *pb.Message{"deploy": deployOfF, "delete": deleteOfF} {
		t.Run(name+" repeated while it is under way", func(t *testing.T) {
			d := newTwoSchedulers(t)
			d.first.forward(change(), 1, false)
			d.second.forward(change(), 1, true)
			d.storeOne()
			answer := d.answer(d.second)
			require.NoError(t, answer.Err())
			assert.Equal(t, d.answer(d.first).String(), answer.String())
			assert.Len(t, d.eventsOf(name), 1)
		})
		// The second to arrive may be the repeat, the first from a scheduler that was frozen, or a repeat from one.
		for order, repeats := range map[string][2]bool{"repeat": {false, true}, "first": {true, false}, "second repeat": {true, true}} {
			t.Run(name+" whose "+order+" comes during a later deploy", func(t *testing.T) {
				d := newTwoSchedulers(t)
				d.first.forward(change(), 1, repeats[0])
				d.storeOne()
				answer := d.answer(d.first)
				require.NoError(t, answer.Err())

				d.first.forward(deployOfF(), 2, false)
				d.second.forward(change(), 1, repeats[1])
				assert.Equal(t, answer.String(), d.answer(d.second).String())
				d.storeOne()
				require.NoError(t, d.answer(d.first).Err())
			})
		}
	}
}

func TestADeleteSaysHowManyJobsItEndedEvenToARepeat(t *testing.T) {
	d := newTwoSchedulers(t)
	d.first.forward(deleteOfF(), 1, false)
	ended := &pb.JobsChanged{Changed: 9, Running: 2}
	d.storage.say(pb.Answer(only(d.storage, (*pb.Message).GetDeleteFunction).Id, &pb.GenericResponse_JobsChanged{JobsChanged: ended}))
	d.second.forward(deleteOfF(), 1, true)

	for _, scheduler := range []*fake{d.first, d.second} {
		assert.Equal(t, ended.String(), d.answer(scheduler).GetResponse().GetJobsChanged().String())
	}
	assert.Equal(t, "a client asked; waiting jobs cancelled: 9", d.eventsOf("delete")[0].Reason)
}

func TestStorageHearsOfARepeatBeforeItsClientGoesOn(t *testing.T) {
	d := newTwoSchedulers(t)
	d.first.forward(deployOfF(), 1, false)
	d.storeOne()
	d.second.forward(deployOfF(), 1, true)
	assert.Empty(t, take(d.second, (*pb.Message).GetResponse))
	repeats := d.storeRepeats()
	require.Len(t, repeats, 1)
	assert.Equal(t, (&pb.Sending{Request: 1, Repeat: true}).String(), repeats[0].Sending.String())
	require.NoError(t, d.answer(d.second).Err())
}

func TestAnAnswerThatAsksForAnotherTryIsNotRemembered(t *testing.T) {
	d := newTwoSchedulers(t)
	d.first.forward(deleteOfF(), 1, false)
	d.storage.say(pb.Respond(only(d.storage, (*pb.Message).GetDeleteFunction).Id, pb.Deposed(d.epoch(), d.epoch()+1)))
	require.Equal(t, pb.FailoverSafe, pb.FailoverOf(d.answer(d.first).Err()))
	d.first.forward(deleteOfF(), 1, false)
	d.storeOne()
	require.NoError(t, d.answer(d.first).Err())
}

// elect gives the monitor a new term as leader of what storage holds.
func (d *twoSchedulers) elect(stored ...*pb.Function) {
	d.stored, d.lease.Live = stored, false
	d.pass(time.Second)
}

func TestANewLeaderTakesARepeatedDeleteAsDone(t *testing.T) {
	d := newTwoSchedulers(t)
	d.first.forward(deleteOfF(), 1, false)
	d.elect()
	require.Equal(t, pb.FailoverMayRepeat, pb.FailoverOf(d.answer(d.first).Err()))

	d.first.forward(deleteOfF(), 1, true)
	require.NoError(t, d.answer(d.first).Err())
	d.first.forward(deleteOfF(), 2, false)
	require.ErrorIs(t, d.answer(d.first).Err(), pb.ErrNotFound)
}

func TestADeployRepeatedToANewLeaderKeepsTheVersionToRollBackTo(t *testing.T) {
	d := newTwoSchedulers(t)
	d.first.forward(deployOfF(), 1, false)
	d.elect(d.storeOne().GetPutFunctions().Functions...)

	d.first.forward(deployOfF(), 1, true)
	assert.EqualValues(t, 1, d.storeOne().GetPutFunctions().Functions[0].Previous.GetVersion())
	d.first.forward(deployOfF(), 2, false)
	assert.EqualValues(t, 3, d.storeOne().GetPutFunctions().Functions[0].Previous.GetVersion(), "one that is made again on purpose replaces it")
}
