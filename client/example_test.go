package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	config, err := client.Discover()
	check(err)
	c, err := client.Connect(ctx, config)
	check(err)
	defer c.Close()

	_, err = c.Deploy(ctx, client.Deployment{File: "../examples/hello.py", Symbol: "greet"})
	check(err)
	result, err := c.Call(ctx, "greet", "world")
	check(err)
	var greeting string
	check(result.Decode(&greeting))
	fmt.Println(greeting)

	_, err = c.Call(ctx, "great")
	fmt.Println(errors.Is(err, pb.ErrNotFound), err)
	// Output:
	// Hello, world!
	// true no function "great"; did you mean "greet"?
}

func ExampleClient_Map() {
	ctx, c := connect("../examples/hello.py", "greet")
	defer c.Close()
	for result, err := range c.Map(ctx, "greet", slices.Values([]any{"Earth", "Mars"})) {
		check(err)
		fmt.Printf("%s\n", result.Data)
	}
	// Output:
	// "Hello, Earth!"
	// "Hello, Mars!"
}

func Example_stream() {
	ctx, c := connect("../examples/stream/words.py", "words")
	defer c.Close()
	for item, err := range c.Stream(ctx, client.Request{Function: "words"}, "one two") {
		check(err)
		fmt.Printf("%s\n", item.Data)
	}
	// Output:
	// "one"
	// "two"
}

// A stored value reaches the function in place of its reference, and a result can be stored in turn.
func Example_store() {
	ctx, c := connect("../examples/hello.py", "greet")
	defer c.Close()
	name, err := c.Store().Put(ctx, "a large value", time.Hour)
	check(err)
	_, err = c.Do(ctx, client.Request{Function: "greet", StoreAs: "greeting"}, name)
	check(err)
	stored, err := c.Store().Get(ctx, "greeting")
	check(err)
	fmt.Printf("%s\n", stored.Data)
	// Output: "Hello, a large value!"
}

// A job that has failed stays listed with its arguments, and can be run again once its cause is mended.
func Example_jobs() {
	ctx, c := connect("../examples/hello.py", "greet")
	defer c.Close()
	id, err := c.Submit(ctx, client.Submission{Function: "greet"}, "too", "many")
	check(err)
	_, err = c.Result(ctx, id)
	fmt.Println(errors.Is(err, pb.ErrInvalid))

	for job, err := range c.Jobs().List(ctx, client.JobFilter{Function: "greet", State: pb.JobFailed}) {
		check(err)
		fmt.Println(job.Id == id, job.Code, job.Attempts)
	}
	retried, err := c.Jobs().RetryFailed(ctx, "greet")
	check(err)
	fmt.Println(retried.Changed)
	// Output:
	// true
	// true invalid 1
	// 1
}

func connect(file, symbol string) (context.Context, *client.Client) {
	ctx := context.Background()
	config, err := client.Discover()
	check(err)
	c, err := client.Connect(ctx, config)
	check(err)
	_, err = c.Deploy(ctx, client.Deployment{File: file, Symbol: symbol})
	check(err)
	return ctx, c
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
