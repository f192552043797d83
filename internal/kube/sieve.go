package kube

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// sieve drops fields from a protobuf message before it is decoded, by their
// numbers, which Kubernetes never changes. A nil value drops the field, and any
// other is the sieve of the message inside it.
type sieve map[protowire.Number]sieve

func dropping(numbers ...protowire.Number) sieve {
	s := sieve{}
	for _, number := range numbers {
		s[number] = nil
	}
	return s
}

// sift appends to out what is left of the message.
func (s sieve) sift(out, message []byte) ([]byte, error) {
	err := eachField(message, func(number protowire.Number, whole, content []byte) (err error) {
		inner, listed := s[number]
		if !listed {
			out = append(out, whole...)
		} else if inner != nil {
			// The length comes first, and is known only once the content is sifted.
			out = protowire.AppendTag(out, number, protowire.BytesType)
			start := len(out)
			out, err = inner.sift(out, content)
			var length [binary.MaxVarintLen64]byte
			out = slices.Insert(out, start, protowire.AppendVarint(length[:0], uint64(len(out)-start))...)
		}
		return err
	})
	return out, err
}

// eachField visits a message's fields. Only one that has a length has content.
func eachField(message []byte, visit func(number protowire.Number, whole, content []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		var content []byte
		if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			content, _ = protowire.ConsumeBytes(message[tag:])
		}
		if err := visit(number, message[:size], content); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}
