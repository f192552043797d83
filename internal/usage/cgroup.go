package usage

import (
	"fmt"

	"github.com/k3s-budget/k3s-budget/internal/hint"
)

// NoMemory is the fault of a node that reports CPU and no memory.
func NoMemory(node string) error {
	return hint.With(fmt.Errorf("memory reads 0 on %s, as it does with no memory cgroup", node),
		"add cgroup_memory=1 cgroup_enable=memory to that node's kernel command line (cmdline.txt on a Raspberry Pi), and reboot it")
}
