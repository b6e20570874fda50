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

// SQLiteURL matches the start of a URL that names a SQLite file.
var SQLiteURL = regexp.MustCompile(`(?i)^sqlite3?:`)

const postgreSQL = "postgresql"

// defaultPorts has each adapter, which is also a URL's scheme.
var defaultPorts = map[string]int{postgreSQL: 5432, "mysql": 3306, "mysql2": 3306, "trilogy": 3306}

func (d Database) validateParts() error {
	switch {
	case d.Host == "" && (d.Adapter != "" || d.Port != 0 || d.Name != "" || d.Username != ""):
		return errors.New("database.adapter, database.port, database.name and database.username need database.host")
	case d.Host == "":
		return nil
	case !hostName.MatchString(d.Host) && net.ParseIP(d.Host) == nil:
		// The value is not quoted, because it may be a URL with a password.
		return errors.New("database.host must be a name, an IP address or the path of a socket or its directory, with no scheme or port")
	case defaultPorts[d.adapter()] == 0:
		return errors.New("database.adapter must be postgresql, mysql, mysql2 or trilogy")
	case d.Name == "":
		return errors.New("database.host needs database.name")
	}
	return within("database.port", d.port(), 1, 65535)
}

func (d Database) adapter() string { return cmp.Or(d.Adapter, postgreSQL) }

func (d Database) port() int { return cmp.Or(d.Port, defaultPorts[d.adapter()]) }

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
	built := url.URL{Scheme: d.adapter(), User: url.User(username), Host: net.JoinHostPort(d.Host, port), Path: "/" + d.Name}
	// A space may be part of a password, but a line ending is left by the editor or by echo.
	if password = strings.TrimRight(password, "\r\n"); password != "" {
		built.User = url.UserPassword(username, password)
	}
	if strings.HasPrefix(d.Host, "/") {
		socket := "socket"
		if d.adapter() == postgreSQL {
			socket = "host"
		}
		built.Host, built.RawQuery = "", url.Values{socket: {d.Host}, "port": {port}}.Encode()
	}
	return built.String(), nil
}
