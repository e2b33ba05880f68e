package codec

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// The forms of a run of integers. Arithmetic wraps, so every form is exact for every input.
const (
	intsOffset     = iota // base + step*x
	intsDelta             // the previous value + step*unzigzag(x), from base
	intsDictionary        // a table of values, then an index for each
)

const maxIntDictionary = 256

func zigzag(v int64) uint64   { return uint64(v<<1 ^ v>>63) }
func unzigzag(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }

// integers packs values, which it overwrites, as small numbers in byte planes: all the lowest bytes,
// then the next. The high planes are then absent, or nearly constant.
func (p *packer) integers(values []int64, tryDictionary bool) {
	if len(values) == 0 {
		return
	}
	low, high := slices.Min(values), slices.Max(values)
	step := commonStep(values, low)
	if tryDictionary && uint64(high-low)/step >= maxIntDictionary && p.intDictionary(values) {
		return
	}
	first, previous := values[0], int64(uint64(values[0]-low)/step)
	start := previous
	offsetBits, deltaBits := 0, 0
	for i, v := range values {
		if v -= low; step > 1 {
			v = int64(uint64(v) / step)
		}
		offsetBits += bits.Len64(uint64(v))
		deltaBits += bits.Len64(zigzag(v - previous))
		values[i], previous = v, v
	}
	form, base := byte(intsOffset), low
	// Differences of unrelated values look a little smaller than they compress.
	if deltaBits+len(values) < offsetBits {
		form, base, previous = intsDelta, first, start
		for i, v := range values {
			values[i], previous = int64(zigzag(v-previous)), v
		}
	}
	p.out = binary.AppendUvarint(binary.AppendVarint(append(p.out, form), base), step)
	p.planes(values)
}

// commonStep returns the greatest common divisor of the distances from low, or 1.
func commonStep(values []int64, low int64) uint64 {
	var step uint64
	for _, v := range values {
		for d := uint64(v - low); d != 0 && (step == 0 || d%step != 0); {
			step, d = d, step%d
		}
		if step == 1 {
			break
		}
	}
	return max(step, 1)
}

func (p *packer) intDictionary(values []int64) bool {
	limit := min(maxIntDictionary, len(values)/4)
	index := make(map[int64]int64)
	var table []int64
	p.indices = p.indices[:0]
	for _, v := range values {
		code, seen := index[v]
		if !seen {
			if len(table) == limit {
				return false
			}
			code, table = int64(len(table)), append(table, v)
			index[v] = code
		}
		p.indices = append(p.indices, code)
	}
	p.out = binary.AppendUvarint(append(p.out, intsDictionary), uint64(len(table)))
	p.integers(table, false)
	p.integers(p.indices, false)
	return true
}

func (p *packer) planes(values []int64) {
	var all int64
	for _, v := range values {
		all |= v
	}
	count := (bits.Len64(uint64(all)) + 7) / 8
	p.out = append(p.out, byte(count))
	p.bytes = slices.Grow(p.bytes[:0], len(values))
	plane := p.bytes[:len(values)]
	for k := range count {
		shift := uint(8*k) & 63
		for i, v := range values {
			plane[i] = byte(v >> shift)
		}
		p.section(plane)
	}
}

// integers undoes packer.integers, into out.
func (u *unpacker) integers(out []int64, allowDictionary bool) {
	if len(out) == 0 {
		return
	}
	form := u.byte()
	if form == intsDictionary && allowDictionary {
		table := make([]int64, u.count(maxIntDictionary))
		u.integers(table, false)
		u.integers(out, false)
		for i, code := range out {
			out[i] = table[code]
		}
		return
	}
	base, step, planes := unzigzag(u.uvarint()), int64(u.uvarint()), u.count(8)
	clear(out)
	for k := range planes {
		shift := uint(8*k) & 63
		for i, b := range u.section(len(out)) {
			out[i] |= int64(b) << shift
		}
	}
	switch form {
	case intsOffset:
		for i, x := range out {
			out[i] = base + step*x
		}
	case intsDelta:
		for i, x := range out {
			base += step * unzigzag(uint64(x))
			out[i] = base
		}
	default:
		panic(errCorrupt)
	}
}
