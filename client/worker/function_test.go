package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// answer returns the reply to a call that does not stream.
func answer(t *testing.T, f Function) workerproto.Frame {
	var replies bytes.Buffer
	r := newReplica(&replies)
	r.maxBuffered = 1 << 10
	f.answer([]*call{r.begin(t.Context(), workerproto.Frame{ID: 1})})
	reply, err := (&workerproto.Reader{From: &replies}).Read()
	require.NoError(t, err)
	return reply
}

// collected returns what a caller that does not stream gets from a generator that sends one buffer again and again.
func collected[T any](t *testing.T, refills ...T) string {
	f := Stream(func(_ context.Context, _ any, send func([]T) error) error {
		buffer := make([]T, 1)
		for _, buffer[0] = range refills {
			if err := send(buffer); err != nil {
				return err
			}
		}
		return nil
	})
	reply := answer(t, f)
	require.Equal(t, workerproto.Result, reply.Kind)
	return string(reply.Values[0].Data)
}

func TestAGeneratorMayReuseItsBufferWhenItsItemsAreCollected(t *testing.T) {
	assert.Equal(t, "abc", collected[byte](t, 'a', 'b', 'c'))
	assert.Equal(t, "[[1],[2],[3]]", collected(t, 1, 2, 3))
	assert.Equal(t, "[]", collected[int](t))
}

func endless[T any](item T, sent *int) Function {
	return Stream(func(_ context.Context, _ any, send func(T) error) error {
		for send(item) == nil {
			*sent++
		}
		return errors.New("the generator's own words")
	})
}

func TestAnEndlessGeneratorThatIsNotStreamedEndsAsOversize(t *testing.T) {
	var sent int
	for _, f := range []Function{endless([]byte("item"), &sent), endless(123, &sent)} {
		sent = 0
		reply := answer(t, f)
		assert.Equal(t, workerproto.Oversize, reply.Kind)
		assert.Contains(t, string(reply.Values[0].Data), "over 1.0 KiB")
		assert.Equal(t, 256, sent)
	}
}

func TestAStreamRunsAheadBySixteenItemsOrByItsWindowOfBytes(t *testing.T) {
	for size, ahead := range map[int]int{1: 16, 30 << 20: 2, 65 << 20: 1} {
		synctest.Test(t, func(t *testing.T) {
			r, sent := newReplica(io.Discard), 0
			c := r.begin(t.Context(), workerproto.Frame{ID: 1, Flags: workerproto.Stream})
			go endless(make([]byte, size), &sent).answer([]*call{c})
			synctest.Wait()
			assert.Equal(t, ahead, sent)
			r.handleControl(workerproto.Frame{Kind: workerproto.More, ID: 1})
			synctest.Wait()
			assert.Equal(t, ahead+1, sent)
		})
	}
}

func TestArgumentsWithNoRoomDoNotReachTheFunction(t *testing.T) {
	var replies bytes.Buffer
	r := newReplica(&replies)
	c := r.begin(t.Context(), workerproto.Frame{ID: 1, Flags: workerproto.ArgumentsOmitted})
	r.handleControl(workerproto.Frame{Kind: workerproto.Arguments, ID: 1, Refusal: pb.Errorf(pb.ErrTooLarge, "no room")})
	Func(func(context.Context, []byte) (int, error) { return 0, nil }).answer([]*call{c})
	reply, _ := workerproto.ParseHeader(replies.Bytes()[workerproto.HeaderSize:]) // The first frame is the fetch.
	assert.Equal(t, workerproto.Oversize, reply.Kind)
}

func TestALargeValueCrossesNoSocket(t *testing.T) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET, 0)
	require.NoError(t, err)
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		ends[i], err = asSocket(os.NewFile(uintptr(fd), "socket"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = ends[i].Close() })
	}
	var control, replies bytes.Buffer
	r, data := newReplica(&replies), bytes.Repeat([]byte("data"), bulk.MinSize)
	r.descriptors = ends[0]
	args, err := bulk.Share(t.Context(), []*pb.Value{{Codec: pb.Bytes, Data: data}})
	require.NoError(t, err)
	require.NoError(t, workerproto.Frame{Kind: workerproto.Arguments, ID: 1, Values: args}.Write(&control, ends[1]))

	c := r.begin(t.Context(), workerproto.Frame{ID: 1, Flags: workerproto.ArgumentsOmitted})
	r.readControl(&workerproto.Reader{From: &control, Descriptors: ends[0], InWorker: true})
	Func(func(_ context.Context, in []byte) ([]byte, error) { return in, nil }).answer([]*call{c})

	assert.Less(t, replies.Len(), 100)
	executor := &workerproto.Reader{From: &replies, Descriptors: ends[1]}
	fetch, err := executor.Read()
	require.NoError(t, err)
	assert.Equal(t, workerproto.TakesDescriptors, fetch.Flags)
	result, err := executor.Read()
	require.NoError(t, err)
	loaded, err := bulk.Load(t.Context(), result.Values)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, loaded[0].Data))
}

func TestARefusalShowsOnlyItsOwnText(t *testing.T) {
	refusal := fmt.Errorf("read the private file: %w", Reject("the age is negative"))
	reply := answer(t, Func(func(context.Context, any) (any, error) { return nil, refusal }))
	exception, err := reply.Exception()
	require.NoError(t, err)
	assert.Equal(t, []any{workerproto.Rejected, "the age is negative"}, []any{reply.Kind, exception.Message})
	assert.Equal(t, workerproto.Raised, failure(0, refusal).Kind, "a refusal to load is a failure to load")
}
