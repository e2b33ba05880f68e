package codec

import (
	"bytes"
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
)

// The forms of a run of strings.
const (
	stringsDirect = iota
	stringsDictionary
)

// A packer holds the output, and scratch space that outlives one batch.
type packer struct {
	out     []byte
	numbers []int64
	indices []int64
	bytes   []byte
	zipped  []byte
}

var packers = sync.Pool{New: func() any { return new(packer) }}

// AppendPacked appends the packed encoding of valid batches of one schema, which decode as one batch.
func AppendPacked(dst []byte, batches []arrow.RecordBatch) []byte {
	p := packers.Get().(*packer)
	defer packers.Put(p)
	var rows int64
	for _, b := range batches {
		rows += b.NumRows()
	}
	p.out = binary.AppendUvarint(append(dst, packed), uint64(rows))
	parts := make([]arrow.ArrayData, len(batches))
	for c := range int(batches[0].NumCols()) {
		for i, b := range batches {
			parts[i] = b.Column(c).Data()
		}
		p.column(parts)
	}
	dst, p.out = p.out, nil
	return dst
}

func buffer(d arrow.ArrayData, i int) []byte {
	if b := d.Buffers()[i]; b != nil {
		return b.Bytes()
	}
	return nil
}

// column packs the concatenation of parts. Fixed-width values under a NULL are left out.
func (p *packer) column(parts []arrow.ArrayData) {
	n, nulls := 0, false
	for _, d := range parts {
		n, nulls = n+d.Len(), nulls || d.NullN() != 0
	}
	if n == 0 {
		return
	}
	p.validity(parts, n, nulls)
	switch t := parts[0].DataType().(type) {
	case *arrow.StringType, *arrow.BinaryType:
		p.strings(parts, n)
	case *arrow.ListType:
		p.lengths(parts)
	case arrow.FixedWidthDataType:
		for word := range (t.Bytes() + 7) / 8 {
			p.numbers = p.numbers[:0]
			for _, d := range parts {
				p.numbers = appendWords(p.numbers, d, t.Bytes(), word)
			}
			p.integers(p.numbers, true)
		}
	}
	for c := range parts[0].Children() {
		children := make([]arrow.ArrayData, len(parts))
		for i, d := range parts {
			children[i] = d.Children()[c]
		}
		p.column(children)
	}
}

func (p *packer) validity(parts []arrow.ArrayData, n int, nulls bool) {
	if !nulls {
		p.out = append(p.out, 0)
		return
	}
	p.out = append(p.out, 1)
	valid, at := make([]byte, (n+7)/8), 0
	for _, d := range parts {
		if d.NullN() == 0 {
			bitutil.SetBitsTo(valid, int64(at), int64(d.Len()), true)
		} else {
			bitutil.CopyBitmap(buffer(d, 0), 0, d.Len(), valid, at)
		}
		at += d.Len()
	}
	p.section(valid)
}

// appendWords appends the values of d that are not NULL; of 16-byte values, the given half.
func appendWords(out []int64, d arrow.ArrayData, width, word int) []int64 {
	switch width {
	case 1:
		return appendValid[int8](out, d, 0, 1)
	case 2:
		return appendValid[int16](out, d, 0, 1)
	case 4:
		return appendValid[int32](out, d, 0, 1)
	}
	return appendValid[int64](out, d, word, width/8)
}

type integer interface {
	int8 | int16 | int32 | int64
}

func appendValid[T integer](out []int64, d arrow.ArrayData, first, stride int) []int64 {
	values := arrow.GetData[T](buffer(d, 1))
	var valid []byte
	if d.NullN() != 0 {
		valid = buffer(d, 0)
	}
	for i := range d.Len() {
		if valid == nil || bitutil.BitIsSet(valid, i) {
			out = append(out, int64(values[first+i*stride]))
		}
	}
	return out
}

func offsets(d arrow.ArrayData) []int32 {
	if d.Len() == 0 {
		return []int32{0}
	}
	return arrow.GetData[int32](buffer(d, 1))[:d.Len()+1]
}

func (p *packer) lengths(parts []arrow.ArrayData) {
	p.numbers = p.numbers[:0]
	for _, d := range parts {
		at := offsets(d)
		for i, end := range at[1:] {
			p.numbers = append(p.numbers, int64(end-at[i]))
		}
	}
	p.integers(p.numbers, false)
}

func (p *packer) strings(parts []arrow.ArrayData, n int) {
	var text []byte
	if words, ok := p.dictionary(parts, n); ok {
		p.out = binary.AppendUvarint(append(p.out, stringsDictionary), uint64(len(words)))
		p.integers(p.numbers, false)
		p.numbers = p.numbers[:0]
		for _, w := range words {
			p.numbers = append(p.numbers, int64(len(w)))
		}
		p.integers(p.numbers, false)
		text = p.bytes[:0]
		for _, w := range words {
			text = append(text, w...)
		}
	} else {
		p.out = append(p.out, stringsDirect)
		p.lengths(parts)
		text = p.bytes[:0]
		for _, d := range parts {
			text = append(text, buffer(d, 2)[:offsets(d)[d.Len()]]...)
		}
	}
	p.bytes = text
	p.section(text)
}

// dictionary leaves each string's index in p.numbers, unless there are too few repeats to gain.
func (p *packer) dictionary(parts []arrow.ArrayData, n int) (words []string, ok bool) {
	const trial = 1024 // strings, in which a useful dictionary has shown some repeats
	index := map[string]int64{}
	p.numbers = p.numbers[:0]
	for _, d := range parts {
		at, data := offsets(d), buffer(d, 2)
		for i, end := range at[1:] {
			s := unsafe.String(unsafe.SliceData(data[at[i]:end]), end-at[i]) // Batches are immutable.
			code, seen := index[s]
			if !seen {
				if len(words) >= n/2 || len(words) >= trial && len(words)*20 > len(p.numbers)*19 {
					return nil, false
				}
				code, words = int64(len(words)), append(words, s)
				index[s] = code
			}
			p.numbers = append(p.numbers, code)
		}
	}
	return words, true
}

// The forms of a section. Larger tags give the size of a Zstandard frame, plus sectionZstd.
const (
	sectionRaw = iota
	sectionConstant
	sectionZstd
)

// section appends bytes whose count the reader knows.
func (p *packer) section(b []byte) {
	const worthCompressing = 48
	switch {
	case len(b) == 0:
		return
	case bytes.Equal(b[1:], b[:len(b)-1]):
		p.out = append(p.out, sectionConstant, b[0])
		return
	case len(b) >= worthCompressing:
		if p.zipped = Compress(p.zipped[:0], b); len(p.zipped) < len(b) {
			p.out = append(binary.AppendUvarint(p.out, uint64(sectionZstd+len(p.zipped))), p.zipped...)
			return
		}
	}
	p.out = append(append(p.out, sectionRaw), b...)
}
