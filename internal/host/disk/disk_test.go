package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWriteMakesItsOwnFolderAndNoneAbove(t *testing.T) {
	dir, modified := t.TempDir(), time.Unix(1e9, 0)
	path := filepath.Join(dir, "own/copy.yaml")
	must(t, Write(path, []byte("new"), modified))
	if file, err := Read(path); err != nil || string(file.Data) != "new" || !file.Modified.Equal(modified) {
		t.Errorf("read back %+v, %v", file, err)
	}
	if err := Write(filepath.Join(dir, "theirs/own/copy.yaml"), nil, modified); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want a missing folder", err)
	}
}

func TestRemoveTakesItsLitterAndNobodyElsesFiles(t *testing.T) {
	dir := t.TempDir()
	stays := map[string]bool{"copy.yaml": false, ".copy.yaml123": false, ".copy.yaml": true, ".copy.yaml.swp": true, ".other.yaml123": true}
	for name := range stays {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	for range 2 {
		must(t, Remove(filepath.Join(dir, "copy.yaml")))
	}
	for name, want := range stays {
		if file, err := Read(filepath.Join(dir, name)); err != nil || file.Exists != want {
			t.Errorf("%s: exists is %t (%v), want %t", name, file.Exists, err, want)
		}
	}
}

func TestReadRefusesAFilePastTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "large.yaml")
	for size, refused := range map[int]bool{maxSize: false, maxSize + 1: true} {
		must(t, os.WriteFile(path, make([]byte, size), 0o600))
		if _, err := Read(path); (err != nil) != refused {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}
