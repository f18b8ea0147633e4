package door

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestAppendIntAgreesWithStrconv(t *testing.T) {
	numbers, random := []int64{math.MinInt64, math.MaxInt64}, rand.New(rand.NewPCG(1, 2))
	for power := int64(1); power <= 1e17; power *= 10 {
		numbers = append(numbers, power-1, power, power+1, -power)
	}
	for group := range int64(10_000) { // every group of four digits, in both halves of a word
		numbers = append(numbers, group*10_001, random.Int64()>>random.IntN(63))
	}
	for _, n := range numbers {
		if got, want := string(AppendInt([]byte(":"), n)), ":"+strconv.FormatInt(n, 10); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}
