package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// squeeze ignores the width of columns and where a line wraps.
func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestTheTutorialsCommandsPrintWhatItShows(t *testing.T) {
	s := newServer(t)
	s.budget(readText(t, "../../../packaging/budget.yaml"))
	s.remember(25*time.Hour, quietNode)
	kubelet := s.kubeletStats()

	steps := regexp.MustCompile("(?m)^\\$ sudo k3s-budget (.+)\n((?:[^$`].*\n)+)").FindAllStringSubmatch(readText(t, "../../../docs/tutorial.md"), -1)
	equal(t, "the number of commands with output", len(steps), 6)
	for _, step := range steps {
		out := s.run(0, append(strings.Fields(step[1]), kubelet.flag)...).text()
		t.Logf("%s\n%s", step[1], out)
		// The test passes a kubeconfig, with which a suggested command needs no sudo.
		for line := range strings.Lines(strings.ReplaceAll(step[2], "sudo ", "")) {
			for part := range strings.SplitSeq(line, "...") {
				if !strings.Contains(squeeze(out), squeeze(part)) {
					t.Errorf("%s does not print %q", step[1], part)
				}
			}
		}
	}
	equal(t, "coredns after the last step", s.cpu(coredns), "100m")
}
