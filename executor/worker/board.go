package worker

import (
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/messages/runs"
)

// RunProgress is [workerproto.Board.Run]. It must not be called after [Worker.Close].
func (w *Worker) RunProgress(id uint64) (results runs.List, isPastDeadline bool) {
	return w.board().Run(id)
}

// LeaseProgress is [workerproto.Board.Lease]. It must not be called after [Worker.Close].
func (w *Worker) LeaseProgress(id, known uint64) workerproto.LeaseProgress {
	return w.board().Lease(id, known)
}

func (w *Worker) board() workerproto.Board { return w.slots.memory[workerproto.BoardOffset:] }
