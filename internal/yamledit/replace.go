package yamledit

import (
	"encoding/json"
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"
)

// Replace puts an object in the place of the one document with this kind and
// metadata.name, and keeps every byte of the others. It does not modify src.
func Replace(src []byte, kind, name string, object json.RawMessage) ([]byte, error) {
	at, _, err := locate(src, kind, name)
	var text []byte
	if err == nil {
		text, err = yaml.JSONToYAML(object)
	}
	if err != nil {
		return nil, fmt.Errorf("replace %s %s: %w", kind, name, err)
	}
	return slices.Concat(src[:at.from], text, src[at.to:]), nil
}
