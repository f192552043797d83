package testbed

import (
	"os"

	"golang.org/x/sys/unix"
)

// enterNetwork moves the calling thread into a network namespace.
func enterNetwork(namespace *os.File) error {
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}
