//go:build !linux

package testbed

import "syscall"

// Only Linux can tie a child to its parent; elsewhere t.Cleanup has to do.
func dieWithParent() *syscall.SysProcAttr { return nil }
