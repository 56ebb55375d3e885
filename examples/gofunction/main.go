// Command gofunction is a function written in Go:
//
//	go build -o bin/wordcount ./examples/gofunction
//	hotpin deploy bin/wordcount
//	hotpin call wordcount 'to be or not to be'
package main

import (
	"context"
	"strings"

	"github.com/hotpin/hotpin/client/worker"
)

func count(_ context.Context, text string) (map[string]int, error) {
	counts := map[string]int{}
	for word := range strings.FieldsSeq(text) {
		counts[word]++
	}
	return counts, nil
}

func main() { worker.Serve(worker.Func(count)) }
