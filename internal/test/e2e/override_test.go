package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

func TestPrintedStepsMoveAHandMadeOverrideWithNoObjectDeleted(t *testing.T) {
	t.Parallel()
	const extra = "\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: coredns-custom, namespace: kube-system}\n"
	for _, theirs := range []string{"coredns-custom.yaml", "coredns.custom.yaml"} {
		t.Run(theirs, func(t *testing.T) {
			s := newServer(t)
			s.write("coredns.yaml.skip", "")
			if theirs == "coredns-custom.yaml" {
				// Under another name, their copy works only once it has made the Service itself.
				s.system("delete", "service", "kube-dns")
			}
			s.write(theirs, strings.NewReplacer("cpu: 100m", "cpu: 30m", "/Corefile]", "/Corefile, -quiet]").Replace(s.read("coredns.yaml"))+extra)
			s.awaitCPU(coredns, "30m")
			s.AwaitPolls(1)
			tree, objects := s.tree(), s.objects()

			s.run(0, "diff").says("Skipped coredns", theirs, "coredns.yaml.skip")
			steps := decode[struct{ Error struct{ Hint string } }](s.run(1, "apply", coredns, "-o", "json")).Error.Hint
			equal(t, "tree", s.tree(), tree)
			if strings.Contains(steps, "Copy ConfigMap kube-system/coredns-custom") {
				s.write("coredns-extra.yaml", extra)
				s.AwaitPolls(1)
			}
			entry, commands, _ := strings.Cut(steps, "Then run")
			s.budget(printedEntry.FindString(entry))
			for step := range strings.Lines(commands) {
				if strings.HasPrefix(step, "  ") {
					shell := exec.Command("sh", "-ec", step)
					shell.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + s.Kubeconfig, "PATH=" + filepath.Dir(testbed.Tool(t, "kubectl")) + ":" + os.Getenv("PATH")}
					if out, err := shell.CombinedOutput(); err != nil {
						t.Fatalf("%s: %v\n%s", step, err, out)
					}
				}
			}
			s.awaitCPU(coredns, "100m")
			s.AwaitPolls(1)
			s.run(0, "apply", coredns)
			equal(t, "CPU", s.cpu(coredns), "30m")
			equal(t, "their argument", s.args(coredns), "-conf /etc/coredns/Corefile -quiet")
			equal(t, "objects", s.objects(), objects)
			equal(t, "k3s's errors", strings.Join(s.Errors(), "\n"), "")
		})
	}
}

func TestDisabledAddonGoesAndComesBack(t *testing.T) {
	t.Parallel()
	for name, withAgent := range map[string]bool{"with the agent": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.run(0, "apply")
			want := stockCPU
			if withAgent {
				s.agent()
				want = budgetedCPU
			}
			s.Disable("coredns", "metrics-server", "local-storage")
			s.AwaitPolls(3)
			equal(t, "CPU", s.cpus(), "gone gone gone")
			if tree := s.tree(); strings.Contains(tree, ".yaml") {
				t.Fatalf("files outlived the disable:\n%s", tree)
			}
			s.run(0, "apply").says("Skipped coredns: disabled in")
			s.run(1, "apply", "local-storage").says("disabled in")
			s.Disable()
			s.until("the addons to come back", func() bool { return s.cpus() == want })
			s.run(0, "apply")
			s.awaitVerified()
		})
	}
}

func TestAgentWithdrawsWhenTheUserSkipsTheAddon(t *testing.T) {
	s := newServer(t)
	s.run(0, "apply", coredns)
	objects := s.objects()
	agent := s.agent()
	s.write("coredns.yaml.skip", "mine")
	agent.awaits("disabled by")
	s.until("our files to go", func() bool { return s.read(corednsCopy)+s.read(corednsMarker) == "" })
	equal(t, "their marker", s.read("coredns.yaml.skip"), "mine")
	must(t, os.Remove(s.path("coredns.yaml.skip")))
	s.awaitVerified(coredns)
	equal(t, "objects", s.objects(), objects)
}
