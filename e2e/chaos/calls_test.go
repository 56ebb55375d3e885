//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// load is the clients that keep the cluster busy. No call has a timeout, so each ends only if hotpin ends it.
type load struct {
	*cluster
	*history
	stopped    chan struct{}
	callers    sync.WaitGroup
	registers  []*register
	jobHistory *jobHistory
}

func startLoad(c *cluster) *load {
	l := &load{cluster: c, history: newHistory(), stopped: make(chan struct{}), jobHistory: &jobHistory{}}
	require.NoError(c.t, c.deploy(once, again, chain, gpu, stream, relay, timed, pooled, batched, parents, children, cutOnce, cutAgain, widen, narrow, nearOnce, nearAgain, courier))

	for _, function := range []*testFunction{once, again} {
		plain, direct := c.connect(true), c.connect(false)
		c.connect(true).Close() // So that the other function's clients start at the other scheduler.
		l.repeat(10*time.Millisecond, func(ctx context.Context) { l.call(ctx, plain, "plain", function) })
		l.repeat(10*time.Millisecond, func(ctx context.Context) { l.call(ctx, direct, "direct", function) })
		l.repeat(time.Second, func(ctx context.Context) { l.mapCalls(ctx, direct, function) })
	}
	others := c.connect(true)
	l.repeat(20*time.Millisecond, func(ctx context.Context) { l.call(ctx, others, "GPU", gpu) })
	l.repeat(50*time.Millisecond, func(ctx context.Context) { l.call(ctx, others, "DAG", chain) })
	l.repeat(50*time.Millisecond, func(ctx context.Context) { l.stream(ctx, others) })
	l.repeat(50*time.Millisecond, l.bareCalls())
	for _, function := range []*testFunction{nearOnce, nearAgain} {
		l.repeat(50*time.Millisecond, func(ctx context.Context) { l.leasedCalls(ctx, others, function) })
	}
	l.startStoring()
	return l
}

// repeat runs a part of the load other than jobs. In a run that is about jobs it pauses for longer, to leave them most of the CPU.
func (l *load) repeat(pause time.Duration, act func(context.Context)) {
	if isForJobs() {
		pause *= 10
	}
	l.loop(pause, act)
}

func (l *load) loop(pause time.Duration, act func(context.Context)) {
	l.callers.Go(func() {
		for {
			act(l.t.Context())
			select {
			case <-time.After(pause):
			case <-l.stopped:
				return
			}
		}
	})
}

// stop waits for the calls that are under way, for as long as any could need.
func (l *load) stop(limit time.Duration) {
	close(l.stopped)
	done := make(chan struct{})
	go func() {
		l.callers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
		l.violate(ends, "a client still waits, %s after the last fault", limit)
	}
}

func answerTo(id int) string { return fmt.Sprintf(`"answer %d"`, id) }

func (l *load) call(ctx context.Context, through *client.Client, kind string, function *testFunction) {
	id := l.begin(kind, function.retries())
	result, err := through.Call(ctx, function.Name, id)
	l.end(id, string(result.Data), answerTo(id), err)
}

func (l *load) mapCalls(ctx context.Context, through *client.Client, function *testFunction) {
	ids := make([]any, 400)
	for i := range ids {
		ids[i] = l.begin("map", function.retries())
	}
	var last error
	for result, err := range through.Map(ctx, function.Name, slices.Values(ids)) {
		l.end(ids[0].(int), string(result.Data), answerTo(ids[0].(int)), err)
		ids, last = ids[1:], err
	}
	for _, id := range ids { // A map that cannot reach the cluster has one error for all that remain.
		if last != nil {
			l.end(id.(int), "", "", last)
		}
	}
}

// leasedCalls has the courier make some calls. If the courier's own call fails, its error stands for theirs.
func (l *load) leasedCalls(ctx context.Context, through *client.Client, function *testFunction) {
	ids := make([]int, 50)
	for i := range ids {
		ids[i] = l.begin("leased", function.retries())
	}
	outcomes := make([]struct{ Result, Code, Message string }, len(ids))
	result, err := through.Call(ctx, courier.Name, function.Name, ids)
	if err == nil {
		err = result.Decode(&outcomes)
	}
	for i, id := range ids {
		failure := err
		if o := outcomes[i]; o.Code != "" {
			failure = pb.Errorf(codesOfPython[o.Code], "%s", o.Message)
		}
		l.end(id, outcomes[i].Result, answerTo(id), failure)
	}
}

// codesOfPython has the code of each Python error that a fault can explain.
var codesOfPython = map[string]pb.ErrorCode{"Crashed": pb.ErrCrashed, "Unavailable": pb.ErrUnavailable, "NoCapacity": pb.ErrNoCapacity, "QueueFull": pb.ErrQueueFull}

func (l *load) stream(ctx context.Context, through *client.Client) {
	id := l.begin("stream", stream.retries())
	var got, want []string
	for item := range 20 {
		want = append(want, fmt.Sprintf(`"%d/%d"`, id, item))
	}
	var err error
	for item, failure := range through.Stream(ctx, client.Request{Function: stream.Name}, id) {
		if err = failure; err == nil {
			got = append(got, string(item.Data))
		}
	}
	if !slices.Equal(got, want[:min(len(got), len(want))]) {
		l.violate(rightResult, "stream %d gave %s", id, got)
	}
	l.end(id, strings.Join(got, " "), strings.Join(want, " "), err)
}

// bareCalls counts each response on a connection, since a client library would hide a second one.
func (l *load) bareCalls() func(context.Context) {
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	network, err := transport.New(token, quiet)
	require.NoError(l.t, err)
	l.closers = append(l.closers, network.Close)
	endpoints, answered := slices.Clone(l.schedulers), make(chan struct{}, 1)
	var scheduler *transport.Peer
	handler := transport.Handler{Message: func(_ *transport.Peer, m *pb.Message) {
		if m.GetResponse() != nil {
			var result []byte
			if m.Values != nil {
				result = m.Values[0].Data
			}
			l.end(int(m.Id-1), string(result), answerTo(int(m.Id-1)), m.Err())
			select {
			case answered <- struct{}{}:
			default:
			}
		}
	}}
	return func(ctx context.Context) {
		if scheduler == nil || scheduler.Lost() {
			endpoints = append(endpoints[1:], endpoints[0])
			scheduler, _ = network.Dial(ctx, endpoints[0], handler)
			return
		}
		id := l.begin("bare", again.retries())
		m, call := pb.NewCall(uint64(id+1), []*pb.Value{{Codec: pb.JSON, Data: []byte(itoa(id))}})
		call.Function = again.Name
		scheduler.Send(m)
		select {
		case <-answered:
		case <-scheduler.Done():
			select {
			case <-answered:
			default:
				l.end(id, "", "", pb.Errorf(pb.ErrUnavailable, "the connection was lost"))
			}
		}
	}
}
