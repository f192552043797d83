package kube

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// An answer in protobuf is a prefix and an envelope, which holds the type and
// then the list: its metadata, and then its items.
const (
	prefix                    = "k8s\x00"
	envelopeType, envelopeRaw = 1, 2
	listMetadata, listItem    = 1, 2
)

// page is one page of a list in protobuf, read an item at a time as it arrives.
type page struct {
	metav1.ListMeta
	close func()

	stream *bufio.Reader
	// left is how many bytes of the list are still to come.
	left int64
	item bytes.Buffer
}

// openPage returns once the page's metadata has come.
func openPage(ctx context.Context, request *rest.Request) (*page, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	body, err := request.MaxRetries(retries).Stream(ctx)
	if err != nil {
		cancel()
		return nil, classify(err)
	}
	p := &page{close: func() { _ = body.Close(); cancel() }}
	if err := p.begin(body); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *page) begin(body io.Reader) error {
	p.stream = bufio.NewReaderSize(body, 64<<10)
	if _, err := p.stream.Discard(len(prefix)); err != nil {
		return classify(err)
	}
	_, err := p.next(envelopeType)
	if err != nil {
		return err
	}
	if p.left, err = p.size(envelopeRaw); err != nil {
		return err
	}
	metadata, err := p.next(listMetadata)
	if err != nil {
		return err
	}
	return p.Unmarshal(metadata)
}

func (p *page) more() bool { return p.left > 0 }

// size reads the head of the next field, which must have the given number.
func (p *page) size(number protowire.Number) (int64, error) {
	tag, err := binary.ReadUvarint(p.stream)
	if err != nil {
		return 0, classify(err)
	}
	if tag != protowire.EncodeTag(number, protowire.BytesType) {
		return 0, fmt.Errorf("the answer is no protobuf list: it lacks field %d", number)
	}
	size, err := binary.ReadUvarint(p.stream)
	if err != nil {
		return 0, classify(err)
	}
	return int64(size), nil
}

// next returns the content of the next field, which is valid until the next call.
func (p *page) next(number protowire.Number) ([]byte, error) {
	size, err := p.size(number)
	if err != nil {
		return nil, err
	}
	p.item.Reset()
	if _, err := io.CopyN(&p.item, p.stream, size); err != nil {
		return nil, classify(err)
	}
	p.left -= int64(protowire.SizeTag(number) + protowire.SizeBytes(int(size)))
	return p.item.Bytes(), nil
}
