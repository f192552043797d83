package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/k3s-budget/k3s-budget/internal/test/testbed"
)

var soakRounds = flag.Int("soak", 0, "run this many rounds of the soak, on the binary as it is shipped")

// TestSoak is short and has the race detector, unless -soak is given.
func TestSoak(t *testing.T) {
	testbed.Full(t)
	k := &soak{server: newServer(t), random: rand.New(rand.NewPCG(7, 7)), program: binary(), tag: "1", cpu: map[string]int{metrics: 10, localPath: 10, web: 10}}
	rounds := *soakRounds
	if rounds == 0 {
		rounds, k.program = 20, racingBinary(t)
	}
	k.Poll = 50 * time.Millisecond
	k.Restart()
	k.install(workloadYAML("Deployment", "web", "", oneContainer("100m")))
	k.guardDNS()
	k.saveBudget()
	k.startAgent()
	k.awaitVerified()
	uids := k.uids()

	// The agent dies in the first fifth alone, so that one process lives through the rest.
	var early footprint
	events, counts := []func() string{k.restart, k.upgrade, k.drift, k.damage, k.edit, k.killCommand, k.killAgent}, map[string]int{}
	for round := range rounds {
		if round == rounds/5 {
			early.goroutines = k.countGoroutines()
			k.startAgent()
			events = events[:len(events)-1]
		}
		// Without a reload, this much drift would count as a fight.
		must(t, k.daemon.cmd.Process.Signal(syscall.SIGHUP))
		event := events[k.random.IntN(len(events))]()
		counts[event]++
		k.awaitVerified()
		k.until(fmt.Sprintf("the upgrade to arrive after round %d (%s)", round, event), func() bool { return strings.HasSuffix(k.image(metrics), ":"+k.tag) })
		equal(t, fmt.Sprintf("the objects after round %d (%s)", round, event), k.uids(), uids)
		if round == 2*rounds/5 {
			early.descriptors, early.anonymousKiB = k.measure()
		}
	}
	var late footprint
	late.descriptors, late.anonymousKiB = k.measure()
	late.goroutines = k.countGoroutines()
	t.Logf("%v\nearly: %+v\nlate:  %+v", counts, early, late)
	// A pass that is under way holds a few of each.
	if late.goroutines > early.goroutines+10 || late.descriptors > early.descriptors+4 || *soakRounds > 0 && late.anonymousKiB > early.anonymousKiB*5/4 {
		t.Fatal("the agent has grown")
	}
}

func racingBinary(t *testing.T) string {
	t.Helper()
	if _, err := exec.LookPath("gcc"); err != nil {
		testbed.Missing(t, "gcc, for the race detector")
	}
	path := filepath.Join(t.TempDir(), "k3s-budget")
	if out, err := exec.Command("go", "build", "-race", "-o", path, "../../../cmd/k3s-budget").CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, out)
	}
	return path
}

const web = "default/web"

type footprint struct{ goroutines, descriptors, anonymousKiB int }

type soak struct {
	*server
	random  *rand.Rand
	program string
	daemon  *process
	// tag is that of metrics-server's image in stock, and cpu the budget in millicores.
	tag string
	cpu map[string]int
}

func (k *soak) startAgent() {
	k.daemon = startProgram(k.t, k.program, "--root", k.Root, "agent", "--apply")
	k.daemon.awaits("started")
}

func (k *soak) saveBudget() {
	k.budget(fmt.Sprintf("addons: {coredns: {requests: {cpu: 50m}}, metrics-server: {requests: {cpu: %dm}}, local-path: {requests: {cpu: %dm}}}\nworkloads: {%s: {requests: {cpu: %dm}}}",
		k.cpu[metrics], k.cpu[localPath], web, k.cpu[web]))
}

func (k *soak) pick() string { return []string{metrics, localPath, web}[k.random.IntN(3)] }

func (k *soak) restart() string {
	k.Restart()
	return "restart"
}

func (k *soak) upgrade() string {
	k.tag = strconv.Itoa(2 + k.random.IntN(1_000_000))
	k.Upgrade(testbed.SampleStock(k.t).Replace(k.t, metricsStock, "metrics-server:1", "metrics-server:"+k.tag))
	return "upgrade"
}

func (k *soak) drift() string {
	if name := k.pick(); name == web {
		k.install(workloadYAML("Deployment", "web", "", oneContainer("100m")))
	} else {
		k.setCPU(name, "333m")
	}
	return "drift"
}

func (k *soak) damage() string {
	must(k.t, os.Remove(k.path([]string{metricsCopy, metricsStock + ".skip", corednsCopy}[k.random.IntN(3)])))
	return "deleted file"
}

func (k *soak) edit() string {
	k.cpu[k.pick()] = 5 + k.random.IntN(40)
	k.saveBudget()
	return "budget edit"
}

func (k *soak) killCommand() string {
	name := k.pick()
	p := startProgram(k.t, k.program, "--root", k.Root, "revert", name)
	time.Sleep(time.Duration(k.random.IntN(400)) * time.Millisecond)
	p.kill()
	p.neverSays("DATA RACE")
	startProgram(k.t, k.program, "--root", k.Root, "apply", name).exits(0)
	return "killed command"
}

func (k *soak) killAgent() string {
	k.edit()
	time.Sleep(time.Duration(k.random.IntN(400)) * time.Millisecond)
	k.daemon.kill()
	k.daemon.neverSays("DATA RACE")
	k.startAgent()
	return "killed agent"
}

// countGoroutines ends the agent, and counts them in its last words.
func (k *soak) countGoroutines() int {
	must(k.t, k.daemon.cmd.Process.Signal(syscall.SIGQUIT))
	<-k.daemon.done
	k.daemon.neverSays("DATA RACE").says("goroutine 1 ")
	return strings.Count(k.daemon.text(), "\ngoroutine ")
}

func (k *soak) measure() (descriptors, anonymousKiB int) {
	dir := fmt.Sprintf("/proc/%d/", k.daemon.cmd.Process.Pid)
	open, err := os.ReadDir(dir + "fd")
	must(k.t, err)
	status, err := os.ReadFile(dir + "status")
	must(k.t, err)
	anonymousKiB, err = strconv.Atoi(string(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindSubmatch(status)[1]))
	must(k.t, err)
	return len(open), anonymousKiB
}
