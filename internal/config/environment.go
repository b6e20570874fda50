package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// VariablePrefix starts the name of each setting's and each flag's variable.
const VariablePrefix = "TIDEWIRE_"

// setting is a field of Config, or one of its sections.
type setting struct {
	// path is as in the file, such as rails.rpcURL, and variable is then TIDEWIRE_RAILS_RPC_URL.
	path, variable string
	kind           reflect.Kind
}

// allSettings lists a section before its fields.
var allSettings = settingsIn(reflect.TypeFor[Config](), "")

var wordStart = regexp.MustCompile(`([a-z\d])([A-Z])`)

// Variable is the name in the environment of a setting's path, or of a flag.
func Variable(name string) string {
	return VariablePrefix + strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(wordStart.ReplaceAllString(name, "${1}_$2")))
}

func settingsIn(section reflect.Type, prefix string) (found []setting) {
	for field := range section.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		path, typ := prefix+name, field.Type
		if typ.Kind() == reflect.Pointer {
			typ = typ.Elem()
		}
		found = append(found, setting{path, Variable(path), typ.Kind()})
		if typ.Kind() == reflect.Struct {
			found = append(found, settingsIn(typ, path+".")...)
		}
	}
	return found
}

// override is a setting's value from the environment.
type override struct {
	setting
	value any
}

// readOverrides takes an empty variable as unset, since that is what a template gives for a missing value.
func readOverrides() (overrides []override, err error) {
	for _, s := range allSettings {
		text, err := Lookup(s.variable)
		if err != nil {
			return nil, err
		}
		if text == "" {
			continue
		}
		value, err := s.decode(text)
		if err != nil {
			return nil, invalid(fmt.Errorf("%s cannot be read: %w", s.variable, err))
		}
		overrides = append(overrides, override{s, value})
	}
	return overrides, findMistypedVariable()
}

var listSeparator = regexp.MustCompile(`\s*[,\n]\s*`)

// decode takes text as it is, a list as separated by commas unless it is in brackets, and the rest as YAML.
func (s setting) decode(text string) (value any, err error) {
	switch {
	case s.kind == reflect.String:
		return text, nil
	case s.kind == reflect.Slice && !strings.HasPrefix(text, "["):
		return slices.DeleteFunc(listSeparator.Split(text, -1), func(item string) bool { return item == "" }), nil
	case s.kind == reflect.Bool && (text == "0" || text == "1"):
		return text == "1", nil
	}
	return value, yaml.UnmarshalStrict([]byte(text), &value)
}

// serviceLink matches what Kubernetes and Docker set for a service with a name such as tidewire-console.
var serviceLink = regexp.MustCompile(`_(PORT|SERVICE)(_|$)`)

// findMistypedVariable refuses a name that is meant as a setting. Others with our prefix may be the app's own.
func findMistypedVariable() error {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		name = strings.TrimSuffix(name, FileSuffix)
		if value == "" || !strings.HasPrefix(name, VariablePrefix) || serviceLink.MatchString(name) ||
			slices.ContainsFunc(allSettings, func(s setting) bool { return s.variable == name }) {
			continue
		}
		for _, s := range allSettings {
			_, field, isField := strings.Cut(s.path, ".")
			if isField && Variable(field) == name {
				return invalid(fmt.Errorf("unknown variable %s: write %s", name, s.variable))
			}
			if !isField && strings.HasPrefix(name, s.variable+"_") {
				return invalid(fmt.Errorf("unknown variable %s: the section %s has no such setting", name, s.path))
			}
		}
	}
	return nil
}

// document is the settings as decoded JSON.
type document map[string]any

func (d document) get(path string) any {
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		return d[name]
	}
	section, _ := d[name].(map[string]any)
	return document(section).get(rest)
}

// set leaves a section that is no mapping for the decoder to refuse. A mapping is merged into the one that is there.
func (d document) set(path string, value any) {
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		value = map[string]any{rest: value}
	}
	fields, isSection := value.(map[string]any)
	if !isSection {
		d[name] = value
		return
	}
	if d[name] == nil {
		d[name] = map[string]any{}
	}
	if section, ok := d[name].(map[string]any); ok {
		for field, value := range fields {
			document(section).set(field, value)
		}
	}
}
