package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// Duration is written with Go's units and d for days, or as in a Rails app's cable.yml.
type Duration struct{ time.Duration }

const day = 24 * time.Hour

// railsUnits are Active Support's, with its lengths for a month and a year.
var railsUnits = map[string]time.Duration{
	"second": time.Second, "minute": time.Minute, "hour": time.Hour, "day": day, "week": 7 * day, "fortnight": 14 * day,
	"month": 2_629_746 * time.Second, "year": 31_556_952 * time.Second,
}

// sizeUnits are in lower case. They are Kubernetes' units, the same with a B, and Active Support's.
var sizeUnits = map[string]float64{
	"": 1, "b": 1, "byte": 1,
	"k": 1e3, "kb": 1e3, "ki": 1 << 10, "kib": 1 << 10, "kilobyte": 1 << 10,
	"m": 1e6, "mb": 1e6, "mi": 1 << 20, "mib": 1 << 20, "megabyte": 1 << 20,
	"g": 1e9, "gb": 1e9, "gi": 1 << 30, "gib": 1 << 30, "gigabyte": 1 << 30,
	"t": 1e12, "tb": 1e12, "ti": 1 << 40, "tib": 1 << 40, "terabyte": 1 << 40,
}

// quantity is a number and then a word, which may be plural, or a symbol.
var quantity = regexp.MustCompile(`^(\d[\d_]*(?:\.\d+)?)[. ]?(?:([a-z]{3,}?)s?|([A-Za-z]{0,3}))$`)

// scale reads text such as 0.1.seconds or 4Mi as a number of the smallest unit.
func scale[T time.Duration | float64](text string, units map[string]T) (scaled int64, ok bool) {
	parts := quantity.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, false
	}
	unit, known := units[strings.ToLower(parts[2]+parts[3])]
	amount, err := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64)
	product := amount*float64(unit) + 0.5
	return int64(product), known && err == nil && product < 1<<62
}

// ParseDuration reads text such as 25ms, 1h30m, 1d or 0.1.seconds.
func ParseDuration(text string) (time.Duration, error) {
	if nanoseconds, ok := scale(text, railsUnits); ok {
		return time.Duration(nanoseconds), nil
	}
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

// sizesToBytes replaces sizes that have a unit. A size is any setting whose name ends in Bytes.
func sizesToBytes(settings document) error {
	for _, setting := range allSettings {
		text, isText := settings.get(setting.path).(string)
		if !isText || !strings.HasSuffix(setting.path, "Bytes") {
			continue
		}
		bytes, ok := scale(text, sizeUnits)
		if !ok {
			return fmt.Errorf("%s must be a size such as 65536, 64Ki or 4Mi, not %q", setting.path, text)
		}
		settings.set(setting.path, bytes)
	}
	return nil
}
