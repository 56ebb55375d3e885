package redis

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/hotpin/hotpin/storage/engine"
)

// largeValue is the size from which a value is staged under another key, and not passed to
// the script. Lua would copy it twice, and keep Redis busy for 10 ms a megabyte.
const largeValue = 128 << 10

//go:embed commit.lua
var commitSource string

var commitScript = redis.NewScript(commitSource)

// Commit implements [engine.Engine].
func (e *Engine) Commit(ctx context.Context, change engine.Change) error {
	select {
	case e.committing <- struct{}{}:
		defer func() { <-e.committing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// With no keys to watch, Watch only keeps to one connection. WAIT needs that,
	// and it stops the client from sending the change again after a lost connection.
	err := e.client.Watch(ctx, func(conn *redis.Tx) error {
		if e.sentinel && !change.Provisional {
			return replicated(ctx, conn, func() error { return apply(ctx, conn, change) })
		}
		return apply(ctx, conn, change)
	})
	switch {
	case isRefusal(err, "OOM"):
		e.shortage.Note(change.Size())
		return fmt.Errorf("%w: Redis is at its maxmemory (OOM)", engine.ErrFull)
	case isRefusal(err, "NOREPLICAS"):
		return fmt.Errorf("%w, and Redis's min-replicas-to-write asks for more", engine.ErrNoReplica)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%w: Redis hung up, as it does when it stops or its disk is full, so see its log", err)
	}
	return err
}

// isRefusal is true of an error from Redis with that code. Redis 6 puts the code in the middle of a script's error.
func isRefusal(err error, code string) bool {
	reply, answered := errors.AsType[redis.Error](err)
	return answered && strings.Contains(reply.Error(), code+" ")
}

func apply(ctx context.Context, conn *redis.Tx, change engine.Change) error {
	made, err := newScriptCall(change).run(ctx, conn)
	if err == nil && !made {
		return engine.ErrChanged
	}
	return err
}

// scriptCall is a change in the form that commit.lua takes.
type scriptCall struct {
	keys       []string
	operands   []any
	operations []byte
	// staged are the large values, under the keys that the script moves them from.
	staged engine.Values
}

func newScriptCall(change engine.Change) *scriptCall {
	c := &scriptCall{staged: engine.Values{}}
	if change.Urgent {
		c.add('u', indexKey, keyPrefix)
	} else {
		c.add('o', indexKey, keyPrefix)
	}
	for key, value := range change.Expected {
		c.add('e', keyPrefix+key, value)
	}
	for key, value := range change.Writes {
		switch {
		case len(value) == 0:
			c.add('d', keyPrefix+key, "")
		case len(value) < largeValue || change.Urgent: // Staging takes MULTI, which is refused at maxmemory.
			c.add('s', keyPrefix+key, value)
		default:
			c.staged[stagedPrefix+key] = value
			c.add('m', keyPrefix+key, stagedPrefix+key)
		}
	}
	for key, addend := range change.Adds {
		c.add('a', keyPrefix+key, addend)
	}
	return c
}

func (c *scriptCall) add(operation byte, key string, operand any) {
	c.operations, c.keys, c.operands = append(c.operations, operation), append(c.keys, key), append(c.operands, operand)
}

func (c *scriptCall) run(ctx context.Context, conn *redis.Tx) (made bool, err error) {
	args := slices.Concat(c.operands, []any{c.operations})
	if len(c.staged) == 0 {
		return commitScript.Run(ctx, conn, c.keys, args...).Bool()
	}
	multi := conn.TxPipeline()
	for key, value := range c.staged {
		multi.Set(ctx, key, value, 0)
	}
	script := commitScript.Eval(ctx, multi, c.keys, args...)
	multi.Del(ctx, slices.Collect(maps.Keys(c.staged))...) // They are still there if the change was not made.
	commands, err := multi.Exec(ctx)
	for _, command := range commands {
		if cause := command.Err(); cause != nil && !redis.IsExecAbortError(cause) { // Only the command that was refused says why.
			return false, cause
		}
	}
	if err != nil {
		return false, err
	}
	return script.Bool()
}
