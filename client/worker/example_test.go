package worker_test

import (
	"context"
	"encoding/json"

	"github.com/hotpin/hotpin/client/worker"
)

// Deploy it with `hotpin deploy PROGRAM --init 10 --batch-size 32`.
func ExampleLoad() {
	worker.Load(func(_ context.Context, s worker.Settings) (worker.Function, error) {
		var factor float64
		err := json.Unmarshal(s.Init, &factor)
		return worker.Batch(func(_ context.Context, numbers []float64) ([]float64, error) {
			for i := range numbers {
				numbers[i] *= factor
			}
			return numbers, nil
		}), err
	})
}
