package standin

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"

	"github.com/rancher/wrangler/v3/pkg/objectset"
	"github.com/rancher/wrangler/v3/pkg/yaml"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

var commentOrSeparator = regexp.MustCompile(`(?m)^\s*(#.*|---\s*)$`)

// decode reads a manifest's objects. Like k3s, it passes over a document of
// comments alone, and so reads an empty file as "delete everything".
func decode(content []byte) (*objectset.ObjectSet, error) {
	set := objectset.NewObjectSet()
	documents := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(content)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return set, nil
		}
		if err != nil {
			return nil, err
		}
		if len(bytes.TrimSpace(commentOrSeparator.ReplaceAll(document, nil))) == 0 {
			continue
		}
		objects, err := yaml.ToObjects(bytes.NewReader(document))
		if err != nil {
			return nil, err
		}
		set.Add(objects...)
	}
}
