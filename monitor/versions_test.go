package monitor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// versioned is a cluster whose executor loads, and whose storage stores, whatever it is asked to.
type versioned struct {
	*world
	scheduler, executor *fake
}

func newVersioned(t *testing.T) versioned {
	w, scheduler, executor := newEmptyCluster(t)
	return versioned{w, scheduler, executor}
}

// settle carries out the pins, unpins and writes that the leader has asked for.
func (v versioned) settle() {
	v.executor.loadAll(func() {})
	for _, put := range take(v.storage, (*pb.Message).GetPutFunctions) {
		v.stored = put.GetPutFunctions().Functions
		v.storage.say(pb.Succeed(put.Id))
	}
	v.executor.loadAll(func() {})
}

// ask returns the leader's response to a request.
func (v versioned) ask(request *pb.Message) *pb.Message {
	v.t.Helper()
	v.scheduler.say(request)
	v.settle()
	return only(v.scheduler, (*pb.Message).GetResponse)
}

func (v versioned) versions() (numbers []uint32) {
	response := v.ask(&pb.Message{Id: 9, Body: &pb.Message_ListVersions{ListVersions: &pb.ListVersions{Name: "f"}}})
	for _, version := range response.GetResponse().GetFunctions().GetFunctions() {
		assert.Empty(v.t, version.Options.GetInit(), "init may hold a secret")
		numbers = append(numbers, version.Version)
	}
	return numbers
}

func (v versioned) rollback(from, to uint32) error {
	return v.ask(&pb.Message{Id: 9, Body: &pb.Message_Rollback{Rollback: &pb.Rollback{Name: "f", Version: from, To: to}}}).Err()
}

func TestTheLastTenVersionsCanBeReturnedTo(t *testing.T) {
	v := newVersioned(t)
	for n := range 12 {
		require.NoError(t, v.ask(deployOf("f", &pb.Options{Init: fmt.Sprint(n + 1)})).Err())
	}
	assert.Equal(t, []uint32{12, 11, 10, 9, 8, 7, 6, 5, 4, 3}, v.versions())
	require.ErrorContains(t, v.rollback(12, 2), "no version 2 to return to; choose 3, 4, 5, 6, 7, 8, 9, 10 or 11")
	require.ErrorContains(t, v.rollback(12, 12), "already at version 12")

	require.NoError(t, v.rollback(12, 3))
	assert.Equal(t, "3", v.stored[0].Options.Init)
	assert.Equal(t, []uint32{13, 12, 11, 10, 9, 8, 7, 6, 5, 4}, v.versions())
	require.ErrorContains(t, v.rollback(12, 4), "went from version 12 to 13 meanwhile")

	v.scheduler.say(deployOf("f", nil))
	assert.Nil(t, only(v.executor, (*pb.Message).GetPin).GetPin().Function.Previous, "an executor is told of no other version")
}

func TestOfLargeDefinitionsOnlyThePreviousIsKept(t *testing.T) {
	v := newVersioned(t)
	for range 3 {
		require.NoError(t, v.ask(deployOf("f", &pb.Options{Init: strings.Repeat(" ", 2<<20) + "1"})).Err())
	}
	assert.Equal(t, []uint32{3, 2}, v.versions())
}
