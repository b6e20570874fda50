// Package rails holds the file that tidewire init rails writes.
package rails

import _ "embed"

// InitializerPath is where the file goes in an app.
const InitializerPath = "config/initializers/tidewire.rb"

// Initializer is its text.
//
//go:embed config/initializers/tidewire.rb
var Initializer []byte
