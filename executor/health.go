package executor

import (
	"fmt"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
)

// healthWait is how long a health hook may go without passing, and how long the calls of a replica that fails it have to end.
const healthWait = 30 * time.Second

func (r *replica) watchHealth() {
	r.healthTimer = awake.AfterFunc(healthWait, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sicken(fmt.Sprintf("did not finish its health check within %s", healthWait))
	})
}

func (r *replica) takeHealth(frame workerproto.Frame) {
	if frame.Values != nil {
		exception, _ := frame.Exception() // It is unwell even if it cannot say how.
		r.sicken("failed its health check: " + r.secrets.Replace(summary(exception)))
	} else if r.healthTimer != nil && r.fault == "" {
		r.healthTimer.Reset(healthWait)
	}
}

func (r *replica) sicken(fault string) {
	if r.fault == "" && !r.exited && r.exitTimer == nil {
		r.replace(fault)
		awake.AfterFunc(healthWait, r.worker.Kill)
	}
}
