package launch

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hotpin/hotpin/executor/cpu"
	pb "github.com/hotpin/hotpin/messages"
)

func TestAnIdleTemplateEndsOnceItIsNotWorthKeeping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, deploys := &templatePool{nodeMemory: 1000}, 0
		defer pool.close()
		idle := func(function string, memory uint64) (running func() bool) {
			deploys++
			template, release := pool.use(&pb.Function{Name: function}, fmt.Sprint(deploys), func(ctx context.Context, imported func(imports), _ func()) {
				imported(imports{memory: memory})
				<-ctx.Done()
			})
			time.Sleep(time.Second)
			release()
			return func() bool {
				pool.sweep()
				synctest.Wait()
				select {
				case <-template.ended:
					return false
				default:
					return true
				}
			}
		}
		old, large, deleted, latest := idle("f", 1), idle("large", 101), idle("deleted", 1), idle("f", 1)
		(&Launcher{templates: pool}).FunctionDeleted("deleted")
		assert.Equal(t, []bool{false, false, false, true}, []bool{old(), large(), deleted(), latest()})
		time.Sleep(idleTemplateTimeout + 1)
		assert.False(t, latest())
	})
}

func TestOnlyAReplicaThatLosesNothingIsForked(t *testing.T) {
	mayFork := func(f *pb.Function, reservation *pb.Reservation, cpus cpu.Request) bool {
		return new(Launcher).NewLaunch(Spec{Pin: &pb.PinFunction{Function: f, Reservation: reservation}, Allocation: &cpu.Allocation{Request: cpus}}).mayFork()
	}
	assert.True(t, mayFork(&pb.Function{}, nil, cpu.Request{}))
	assert.False(t, mayFork(&pb.Function{Program: true}, nil, cpu.Request{}))
	assert.False(t, mayFork(&pb.Function{Options: &pb.Options{Env: map[string]string{"OMP_NUM_THREADS": "2"}}}, nil, cpu.Request{}))
	assert.False(t, mayFork(&pb.Function{}, &pb.Reservation{Gpus: []string{"0"}}, cpu.Request{}))
	assert.False(t, mayFork(&pb.Function{}, nil, cpu.Request{CPUs: 1}))
	assert.False(t, mayFork(&pb.Function{}, nil, cpu.Request{Memory: 1 << 30}))
}

func TestASecretIsHiddenEvenIfItIsShortOrQuoted(t *testing.T) {
	redactor := NewRedactor(&pb.Options{
		Env:     map[string]string{"DEBUG": "true", "PIN": "4711", "ODD": `a\b'c"d`, "FILE": "{\n  private\n}\n"},
		Secrets: []string{"PIN", "ODD", "FILE"},
	})
	assert.Equal(t, `true [$PIN] '[$ODD]' "[$ODD]" {[$FILE]}`, redactor.Replace(`true 4711 'a\\b\'c"d' "a\\b'c\"d" {private}`))
}

func TestOutputOverItsRateIsSkippedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := make(chan string, 2)
		relay := newOutputRelay(&pb.PinFunction{Function: &pb.Function{}}, "node", func(m *pb.Message) { lines <- m.GetOutput().Lines[0].Text })
		relay.send([]string{strings.Repeat("x", outputBurst-lineOverhead)})
		relay.send([]string{"a", "b"})
		<-lines
		assert.Equal(t, "[hotpin skipped 2 lines: this replica prints over 256 KiB a second]", <-lines)
	})
}
