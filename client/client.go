// Package client deploys and calls functions on a hotpin cluster.
//
//	config, err := client.Discover()
//	…
//	c, err := client.Connect(ctx, config)
//	…
//	defer c.Close()
//	result, err := c.Call(ctx, "greet", "world")
//
// A failure that the cluster reports is a [*pb.Error], and [errors.Is] matches it
// against a code such as [pb.ErrQueueFull] or [pb.ErrRaised].
//
// What this package exports stays compatible in every later release.
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/client/caller"
	"github.com/hotpin/hotpin/client/internal/direct"
	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

type (
	// Result is what a function returned, or what the store holds.
	Result = caller.Result
	// Request describes a call.
	Request = caller.Request
	// Submission describes a job.
	Submission = caller.Submission
	// JobFilter chooses jobs to list.
	JobFilter = caller.JobFilter
)

// Config says how to reach a cluster.
type Config struct {
	// Addresses are its schedulers. The first that answers is used, and the others if it goes.
	Addresses []string
	Token     string
	// Local says that the cluster runs on this machine, and so can use its interpreters.
	Local bool
	// ViaScheduler sends every call through a scheduler. Otherwise the calls of a
	// function that keeps being called go straight to its workers on this machine, or to its executors if they can be reached.
	ViaScheduler bool
}

// Discover finds a cluster as the CLI does: by HOTPIN_ADDRESS (schedulers,
// separated by commas) and HOTPIN_TOKEN, and for whichever of them is unset, by
// the cluster.json that `hotpin up` wrote.
func Discover() (Config, error) {
	config := Config{
		Addresses: strings.Fields(strings.ReplaceAll(os.Getenv("HOTPIN_ADDRESS"), ",", " ")),
		Token:     os.Getenv("HOTPIN_TOKEN"),
	}
	if len(config.Addresses) > 0 && config.Token != "" {
		return config, nil
	}
	dir, err := home.Find()
	if err != nil {
		return config, err
	}
	cluster, err := dir.ReadCluster()
	switch {
	case errors.Is(err, fs.ErrNotExist) && len(config.Addresses) > 0:
		return config, pb.Errorf(pb.ErrUnauthorized, "HOTPIN_ADDRESS is set and HOTPIN_TOKEN is not; set it to that cluster's token")
	case errors.Is(err, fs.ErrNotExist):
		return config, pb.Errorf(pb.ErrUnavailable, "no cluster is running in %s; start one with `hotpin up -d`, or set HOTPIN_ADDRESS and HOTPIN_TOKEN", dir)
	case err != nil:
		return config, err
	}
	if config.Token == "" {
		config.Token = cluster.Token
	}
	if len(config.Addresses) == 0 {
		config.Addresses, config.Local = []string{cluster.Address}, !cluster.Remote
		for _, scheduler := range cluster.Schedulers {
			if scheduler.Address != cluster.Address {
				config.Addresses = append(config.Addresses, scheduler.Address)
			}
		}
	}
	return config, nil
}

// Client is a connection to a cluster, safe for any number of goroutines. If its
// scheduler drains, dies or falls silent, its requests move to another, or to the
// same one if that restarts within 5 s. Calls, jobs and the store are those of [caller.Caller].
type Client struct {
	*caller.Caller
	network    *transport.Network
	scheduler  *transport.Remote
	streaming  *transport.Remote // It connects only when blobs are read.
	direct     *direct.Path
	local      bool
	maxPayload atomic.Int64
}

// Connect returns once a scheduler has accepted the token. The caller must Close the result.
func Connect(ctx context.Context, config Config) (*Client, error) {
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	network, err := transport.New(config.Token, silent)
	if err != nil {
		return nil, err
	}
	c := &Client{network: network, local: config.Local}
	c.scheduler = network.Schedulers(c.handleNotice, config.Addresses...)
	c.streaming = network.SchedulersForStreaming(config.Addresses...)
	c.direct = direct.New(network, c.scheduler, config.ViaScheduler, silent)
	c.Caller = caller.New(c.direct, func() int { return int(c.maxPayload.Load()) })
	if _, err := c.scheduler.Peer(ctx); err != nil {
		c.Close()
		if errors.Is(err, pb.ErrUnavailable) && pb.FailoverOf(err) == pb.NoFailover {
			err = fmt.Errorf("%w; start the cluster with `hotpin up -d`, or check HOTPIN_ADDRESS", err)
		}
		return nil, err
	}
	return c, nil
}

func (c *Client) handleNotice(scheduler *transport.Peer, m *pb.Message) {
	if welcome := m.GetResponse().GetWelcome(); welcome != nil {
		c.maxPayload.Store(int64(welcome.MaxPayload))
	}
	c.direct.HandleNotice(scheduler, m)
}

// Scheduler returns the one of [Config.Addresses] that the client last connected to.
func (c *Client) Scheduler() string { return c.scheduler.Current().Address() }

// Close ends the connection. Calls that are under way are cancelled.
func (c *Client) Close() {
	c.direct.Report()
	c.network.Close()
	c.direct.Close()
}

func (c *Client) request(ctx context.Context, m *pb.Message) (*pb.GenericResponse, error) {
	response, err := c.direct.Request(ctx, m)
	return response.GetResponse(), err
}

// Status returns what runs where.
func (c *Client) Status(ctx context.Context) (*pb.Status, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}})
	return response.GetStatus(), err
}

// Events returns what the monitor has recently decided and seen, oldest first.
func (c *Client) Events(ctx context.Context) ([]*pb.Event, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_GetEvents{GetEvents: &pb.GetEvents{}}})
	return response.GetEvents().GetEvents(), err
}

// Logs returns a function's recent output: all of it if after is zero, or what followed the page with that cursor.
func (c *Client) Logs(ctx context.Context, function string, after uint64) (*pb.LogPage, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_GetLogs{GetLogs: &pb.GetLogs{Function: function, After: after}}})
	return response.GetLogs(), err
}

// Explain says why a function has the replicas that it has.
func (c *Client) Explain(ctx context.Context, function string) (*pb.Explanation, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_Explain{Explain: &pb.Explain{Function: function}}})
	return response.GetExplanation(), err
}

// Activity returns a function's rate, latency, queue and replicas over the last ten minutes, and its latest errors.
func (c *Client) Activity(ctx context.Context, function string) (*pb.Activity, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_GetActivity{GetActivity: &pb.GetActivity{Function: function}}})
	return response.GetActivity(), err
}

// Trace returns the calls that have lately ended. A function may be listed once for each scheduler.
func (c *Client) Trace(ctx context.Context) (*pb.Trace, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_GetTrace{GetTrace: &pb.GetTrace{}}})
	return response.GetTrace(), err
}

// Delete removes a function. Its queued calls fail, its waiting jobs are cancelled, and what has started runs to its end.
func (c *Client) Delete(ctx context.Context, function string) error {
	_, err := c.DeleteFunction(ctx, function)
	return err
}

// DeleteFunction is [Client.Delete], and also says how many jobs it cancelled and how many were running.
func (c *Client) DeleteFunction(ctx context.Context, function string) (*pb.JobsChanged, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_DeleteFunction{DeleteFunction: &pb.DeleteFunction{Name: function}}})
	return response.GetJobsChanged(), err
}

// Drain asks a member to finish its work and exit, and returns when it has. An
// executor's replicas are moved first. Calls are cut short after timeout or, if
// that is nil, after the member's own drain-timeout.
func (c *Client) Drain(ctx context.Context, member string, timeout *time.Duration) error {
	drain := &pb.Drain{Member: member}
	if timeout != nil {
		drain.Timeout = durationpb.New(*timeout)
	}
	_, err := c.request(ctx, &pb.Message{Body: &pb.Message_Drain{Drain: drain}})
	return err
}

// Nodes returns the pools, and their machines.
func (c *Client) Nodes(ctx context.Context) (*pb.Nodes, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_GetNodes{GetNodes: &pb.GetNodes{}}})
	return response.GetNodes(), err
}

// ChangeNodes does "pause" or "resume" to a pool, or "protect" or "unprotect" to a node.
func (c *Client) ChangeNodes(ctx context.Context, action, name string) error {
	_, err := c.request(ctx, &pb.Message{Body: &pb.Message_ChangeNodes{ChangeNodes: &pb.ChangeNodes{Action: action, Name: name}}})
	return err
}
