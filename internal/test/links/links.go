// Package links checks the links of the manual, in the repository and in the packages.
package links

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	relative    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	punctuation = regexp.MustCompile(`[^\w\n# -]`)
)

// Check fails the test for each relative link of a Markdown page that leads to no file, or to no heading.
func Check(t testing.TB, page string) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	for _, found := range relative.FindAllStringSubmatch(string(text), -1) {
		target, err := os.ReadFile(filepath.Join(filepath.Dir(page), cmp.Or(found[1], filepath.Base(page))))
		headings := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(target)), ""), " ", "-")
		if err != nil || found[2] != "" && !strings.Contains(headings, "#-"+found[2]+"\n") {
			t.Errorf("%s links to %s", page, found[0][1:])
		}
	}
}
