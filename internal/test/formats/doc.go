// Package formats has only tests: that what a release has stored still opens
// whole, and that the Go names which it exported are still there.
package formats
