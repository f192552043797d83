package helm

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

type file struct {
	Name string
	Data []byte
}

// storedChart is what a release keeps of its chart: everything but the subcharts.
type storedChart struct {
	Metadata, Lock, Values Tree
	Templates, Files       []file
	Schema                 []byte
}

// Subcharts names the subcharts that the chart declares and the release uses.
func (r *Release) Subcharts() []string {
	var names []string
	dependencies, _ := r.chart.Metadata["dependencies"].([]any)
	for _, dependency := range dependencies {
		if name, ok := table(dependency)["name"].(string); ok {
			names = append(names, name)
		}
	}
	return names
}

// archive packs the chart with the given defaults. Unlike a folder, an archive
// lets no stored file name reach the disk, and no .helmignore hide a file.
func (c storedChart) archive(defaults Tree) ([]byte, error) {
	// Helm would refuse a chart that lacks its subcharts. Whether they matter is for the proof to say.
	metadata := maps.Clone(c.Metadata)
	delete(metadata, "dependencies")
	files := slices.DeleteFunc(slices.Concat(c.Templates, c.Files), func(f file) bool { return f.Name == "requirements.yaml" })
	if len(c.Schema) > 0 {
		files = append(files, file{"values.schema.json", c.Schema})
	}
	for name, tree := range map[string]Tree{"Chart.yaml": metadata, "Chart.lock": c.Lock, "values.yaml": defaults} {
		data, err := json.Marshal(tree)
		if err != nil {
			return nil, err
		}
		if tree != nil {
			files = append(files, file{name, data})
		}
	}
	var packed bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(zipped)
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: "chart/" + f.Name, Mode: 0o600, Size: int64(len(f.Data))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.Data); err != nil {
			return nil, err
		}
	}
	err = errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes(), err
}
