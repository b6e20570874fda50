package sqlite

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
)

// urlParts captures a URL's host with its slashes, its path and its options.
var urlParts = regexp.MustCompile(`(?is)^sqlite3?:(//[^/?#]*)?([^?#]*)(?:\?([^#]*))?`)

// fileURI is what SQLite itself takes in place of a path, and Rails passes on.
var fileURI = regexp.MustCompile(`^file:(//(localhost)?)?`)

// parseURL returns the absolute path of the file that Rails would open, if it ran in this folder.
// Like Rails, it ignores a host. Options such as pool and timeout are the app's.
func parseURL(address string) (string, error) {
	parts := urlParts.FindStringSubmatch(config.Unquote(address))
	if parts == nil {
		return "", invalidURL("is not a SQLite URL")
	}
	escaped, inMemory := parts[2], false
	for option := range strings.SplitSeq(parts[3], "&") {
		inMemory = inMemory || option == "mode=memory"
		// Rails lets this option replace any path but a relative one.
		if name, ok := strings.CutPrefix(option, "database="); ok && (parts[2] == "" || parts[2][0] == '/') {
			escaped = name
		}
	}
	path, err := url.PathUnescape(escaped)
	switch path = fileURI.ReplaceAllString(path, ""); {
	case err != nil || strings.Contains(path, "\x00"):
		return "", invalidURL("has a path that cannot be decoded, in which a % must be written as %25")
	case inMemory || strings.HasSuffix(parts[1]+path, ":memory:"):
		return "", invalidURL("names a database in memory, which no other process can share")
	case path == "" || strings.HasSuffix(path, "/"):
		return "", invalidURL("names no file")
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", invalidURL("has a relative path, and the working directory is gone")
	}
	return path, nil
}

func invalidURL(fault string) error {
	return status.Problemf(status.InvalidDatabaseURL,
		"%s %s: write sqlite3:storage/cable.sqlite3 for a relative path, or sqlite3:/data/cable.sqlite3", config.DatabaseURLVar, fault)
}
