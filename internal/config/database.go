package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidewire/tidewire/internal/status"
)

var hostName = regexp.MustCompile(`^([A-Za-z0-9_.-]+|/.*)$`)

func (d Database) validateParts() error {
	switch {
	case d.Host == "" && (d.Port != 0 || d.Name != "" || d.Username != ""):
		return errors.New("database.port, database.name and database.username need database.host")
	case d.Host == "":
		return nil
	case !hostName.MatchString(d.Host) && net.ParseIP(d.Host) == nil:
		// The value is not quoted, because it may be a URL with a password.
		return errors.New("database.host must be a name, an IP address or a socket's directory, with no scheme or port")
	case d.Name == "":
		return errors.New("database.host needs database.name")
	}
	return within("database.port", d.port(), 1, 65535)
}

func (d Database) port() int { return cmp.Or(d.Port, 5432) }

// url returns DATABASE_URL if that is set, and otherwise builds a URL from the parts and the login's variables.
func (d Database) url() (string, error) {
	given, err := Lookup(DatabaseURLVar)
	if given != "" || err != nil || d.Host == "" {
		return given, err
	}
	username, usernameErr := Lookup(DatabaseUsernameVar)
	password, passwordErr := lookupText(DatabasePasswordVar)
	if err := cmp.Or(usernameErr, passwordErr); err != nil {
		return "", err
	}
	if username = cmp.Or(username, d.Username); username == "" {
		return "", status.Problemf(status.InvalidConfig, "database.host needs database.username or %s", DatabaseUsernameVar)
	}
	port := strconv.Itoa(d.port())
	built := url.URL{Scheme: "postgres", User: url.User(username), Host: net.JoinHostPort(d.Host, port), Path: "/" + d.Name}
	// A space may be part of a password, but a line ending is left by the editor or by echo.
	if password = strings.TrimRight(password, "\r\n"); password != "" {
		built.User = url.UserPassword(username, password)
	}
	if strings.HasPrefix(d.Host, "/") {
		built.Host, built.RawQuery = "", url.Values{"host": {d.Host}, "port": {port}}.Encode()
	}
	return built.String(), nil
}
