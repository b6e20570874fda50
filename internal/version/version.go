// Package version holds the one version that every artefact is stamped with.
package version

// Version is set by the linker.
var Version = "dev"
