//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// storeSpace is what an engine keeps its data in.
type storeSpace interface {
	// shrink limits the space to what is in use now.
	shrink(context.Context) error
	restore(context.Context) error
}

// fillStore has the store refuse new data for a while. Even then it must take a delete.
func (l *load) fillStore(s injection) {
	defer func() { l.require(recovers, l.await(l.space.restore)) }()
	var ballast []string
	l.require(recovers, l.await(func(ctx context.Context) error {
		err := l.space.shrink(ctx)
		for tries := 0; err == nil && tries < 32; tries++ { // bbolt may have free pages, and Redis forgets its limit if it restarts.
			ballast = append(ballast, fmt.Sprint("ballast/", s.serial, "/", len(ballast)))
			err = l.admin.Store().Set(ctx, ballast[len(ballast)-1], make([]byte, 64<<10), 0)
		}
		if err != nil && strings.Contains(err.Error(), "full") {
			return nil
		}
		return errors.Join(errors.New("the store has not said that it is full"), err)
	}))
	time.Sleep(s.duration)
	for _, key := range ballast {
		l.require(recovers, l.await(func(ctx context.Context) error { return unless(pb.ErrNotFound, l.admin.Store().Delete(ctx, key)) }))
	}
}

// disk is the folder of a file system that holds only the engine's files. It is in
// memory, which is as good as a real disk against faults that leave the kernel running.
type disk string

const diskSize = 8 << 30

func (c *cluster) mountDisk() disk {
	dir := filepath.Join(c.dir, "disk")
	require.NoError(c.t, os.Mkdir(dir, 0o700))
	require.NoError(c.t, syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("mode=0700,size=", diskSize)))
	c.t.Cleanup(func() { require.NoError(c.t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return disk(dir)
}

func (d disk) shrink(context.Context) error {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(string(d), &stat); err != nil {
		return err
	}
	return d.resize(int64(stat.Blocks-stat.Bfree) * stat.Bsize)
}

func (d disk) restore(context.Context) error { return d.resize(diskSize) }

func (d disk) resize(size int64) error {
	return syscall.Mount("tmpfs", string(d), "tmpfs", syscall.MS_REMOUNT, fmt.Sprint("size=", size))
}

// redisMemory is the address of a Redis, whose space is its maxmemory.
type redisMemory string

func (m redisMemory) connect() *redis.Client { return redis.NewClient(&redis.Options{Addr: string(m)}) }

func (m redisMemory) shrink(ctx context.Context) error {
	server := m.connect()
	defer server.Close()
	info := server.InfoMap(ctx, "memory")
	used, err := strconv.Atoi(info.Item("Memory", "used_memory"))
	if err != nil {
		return errors.Join(info.Err(), err)
	}
	return server.ConfigSet(ctx, "maxmemory", itoa(used/2)).Err() // What it uses includes buffers that come and go.
}

func (m redisMemory) restore(ctx context.Context) error {
	server := m.connect()
	defer server.Close()
	return server.ConfigSet(ctx, "maxmemory", "0").Err()
}
