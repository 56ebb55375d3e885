package simulate

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

// Wave returns a load for those who have no trace. Its calls take a second on average, and their rate rises to a peak and falls again.
func Wave(length time.Duration, peak float64, seed uint64) trace.Function {
	f, random := trace.Function{Name: "wave"}, rand.New(rand.NewPCG(seed, 1))
	for at := 0.0; at < length.Seconds(); at += random.ExpFloat64() / peak {
		if height := math.Sin(math.Pi * at / length.Seconds()); random.Float64() < height*height {
			f.Calls = append(f.Calls, trace.Call{Arrival: time.Duration(at * 1e9), Duration: 1 + time.Duration(random.ExpFloat64()*1e9)})
		}
	}
	return f
}
