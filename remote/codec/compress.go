package codec

import (
	"sync"

	"github.com/klauspost/compress/zstd"
)

// The transport authenticates every byte, so there are no checksums.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(1<<20)))
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(MaxBytes)))
	})
)

// must is for constant options, and for an unpacker.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Compress appends src as a Zstandard frame.
func Compress(dst, src []byte) []byte { return encoder().EncodeAll(src, dst) }

// Decompress undoes Compress for data that was exactly size bytes.
func Decompress(src []byte, size int) ([]byte, error) {
	const slack = 64 // lets the decoder copy in whole words
	out, err := decoder().DecodeAll(src, make([]byte, 0, size+slack))
	if err == nil && len(out) != size {
		err = errCorrupt
	}
	return out, err
}
