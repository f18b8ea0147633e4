package door

import (
	"encoding/binary"
	"math/bits"
	"strconv"
)

// AppendInt is strconv.AppendInt in base 10. That took a tenth of a pipelined check, whose reply is mostly numbers.
func AppendInt(dst []byte, n int64) []byte {
	const word, zeros = 1e8, 0x3030303030303030
	switch {
	case n < 0 || n >= word*word:
		return strconv.AppendInt(dst, n, 10)
	case n < 10:
		return append(dst, '0'+byte(n))
	case n >= word:
		return binary.LittleEndian.AppendUint64(AppendInt(dst, n/word), eightDigits(uint64(n)%word)|zeros)
	}
	digits := eightDigits(uint64(n))
	leading := bits.TrailingZeros64(digits) / 8
	dst = binary.LittleEndian.AppendUint64(dst, digits>>(8*leading)|zeros)
	return dst[:len(dst)-leading]
}

// eightDigits spreads n over the bytes of a word, its first digit in the lowest. It halves all groups
// of digits at once, and the multiplications divide each group by 100 and then by 10.
func eightDigits(n uint64) uint64 {
	fours := n/10_000 | n%10_000<<32
	high := fours * 10486 >> 20 & 0x0000007f_0000007f
	twos := high | (fours-100*high)<<16
	high = twos * 103 >> 10 & 0x000f_000f_000f_000f
	return high | (twos-10*high)<<8
}
