package config

import "strings"

// Unquote takes a pair of quotes off a URL. Docker's --env-file keeps those that an app's own reader of that file takes off.
func Unquote(url string) string {
	if last := len(url) - 1; last > 0 && url[0] == url[last] && strings.Contains(`"'`, url[:1]) {
		return url[1:last]
	}
	return url
}
