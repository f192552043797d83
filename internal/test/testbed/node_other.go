//go:build !linux

package testbed

import (
	"errors"
	"os"
)

func enterNetwork(*os.File) error { return errors.ErrUnsupported }
