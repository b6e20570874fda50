package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// Duration is written with Go's units, and d for days.
type Duration struct{ time.Duration }

// ParseDuration reads text such as 25ms, 1h30m or 1d.
func ParseDuration(text string) (time.Duration, error) {
	duration, err := str2duration.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration such as 25ms, 1h30m or 1d", text)
	}
	return duration, nil
}

// UnmarshalJSON fails with a type error, the one kind to which the decoder adds the field's path.
func (d *Duration) UnmarshalJSON(data []byte) (err error) {
	if string(data) == "null" {
		return nil
	}
	if d.Duration, err = ParseDuration(strings.Trim(string(data), `"`)); err != nil {
		return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[Duration]()}
	}
	return nil
}
