package v1alpha1

import (
	"encoding/json"
	"strconv"
)

// Size is a number of bytes, or text with a unit such as 4Mi. An IntOrString would hold only 32 bits.
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:Type=""
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:Pattern=`^[0-9]+([.][0-9]+)?( ?[kKMGT]i?B?|[.](kilo|mega|giga|tera)?bytes?)?$`
type Size struct {
	// Text is in a struct because Kubernetes' converter calls the methods below only on structs.
	Text string `json:"-"`
}

// UnmarshalJSON takes a number or a string.
func (s *Size) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, &s.Text); err == nil {
		return nil
	}
	return json.Unmarshal(data, (*json.Number)(&s.Text))
}

// MarshalJSON keeps a number a number, which is the only form that relays of 0.1.0 read.
func (s Size) MarshalJSON() ([]byte, error) {
	if bytes, err := strconv.ParseInt(s.Text, 10, 64); err == nil {
		return json.Marshal(bytes)
	}
	return json.Marshal(s.Text)
}
