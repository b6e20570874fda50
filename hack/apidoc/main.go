// Command apidoc prints the API reference for a CRD file.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// Kubernetes documents these types itself.
var kubernetesTypes = map[string]string{
	"adminFrom":                 "list of NetworkPolicyPeer",
	"containerSecurityContext":  "SecurityContext",
	"env":                       "list of EnvVar",
	"securityContext":           "PodSecurityContext",
	"volumeMounts":              "list of VolumeMount",
	"affinity":                  "Affinity",
	"conditions":                "list of Condition",
	"extraContainers":           "list of Container",
	"extraVolumes":              "list of Volume",
	"imagePullSecrets":          "list of {name}",
	"resources":                 "ResourceRequirements",
	"tolerations":               "list of Toleration",
	"topologySpreadConstraints": "list of TopologySpreadConstraint",
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apidoc CRD_FILE")
	}
	file, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(file, &crd); err != nil {
		log.Fatal(err)
	}
	version := crd.Spec.Versions[0]
	root := version.Schema.OpenAPIV3Schema
	fmt.Printf("<!-- Generated from api/ by `make generate`. Do not edit. -->\n\n# API reference\n\n%s\n\n", root.Description)
	fmt.Printf("`apiVersion: %s/%s`, `kind: %s`, short name `%s`. `kubectl explain` shows the same text.\n",
		crd.Spec.Group, version.Name, crd.Spec.Names.Kind, crd.Spec.Names.ShortNames[0])
	fmt.Println("Durations and sizes are written as [in a relay's file](configuration.md#settings): `25ms`, `1d` or `1.day`, and `65536` or `4Mi`. Capitalised types are Kubernetes' own.")
	printSection("spec", root.Properties["spec"])
	printSection("status", root.Properties["status"])
}

func printSection(path string, object apiextensionsv1.JSONSchemaProps) {
	fmt.Printf("\n## %s\n\n| Field | Type | Description |\n|---|---|---|\n", path)
	var sections []string
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field := object.Properties[name]
		kind := typeName(name, field)
		if kind == "object" {
			sections = append(sections, name)
			kind = fmt.Sprintf("[object](#%s)", strings.ToLower(strings.ReplaceAll(path+name, ".", "")))
		}
		if slices.Contains(object.Required, name) {
			kind += ", required"
		}
		description := strings.NewReplacer("\n", " ", "*", `\*`, "|", `\|`).Replace(field.Description)
		fmt.Printf("| `%s` | %s | %s |\n", name, kind, description)
	}
	for _, name := range sections {
		printSection(path+"."+name, object.Properties[name])
	}
}

func typeName(name string, field apiextensionsv1.JSONSchemaProps) string {
	switch {
	case kubernetesTypes[name] != "":
		return kubernetesTypes[name]
	case strings.HasSuffix(name, "SecretRef"):
		return "{" + strings.Join(field.Required, ", ") + "}"
	case strings.HasSuffix(name, "Bytes"):
		return "size"
	case field.XIntOrString:
		return "integer or percentage"
	case field.Items != nil:
		return "list of " + field.Items.Schema.Type
	case field.AdditionalProperties != nil:
		return "map of " + field.AdditionalProperties.Schema.Type
	case len(field.Enum) > 0:
		var values []string
		for _, value := range field.Enum {
			values = append(values, strings.ReplaceAll(string(value.Raw), `"`, "`"))
		}
		return strings.Join(values, ", ")
	case field.Maximum != nil && field.Minimum != nil:
		return fmt.Sprintf("integer, %.0f to %.0f", *field.Minimum, *field.Maximum)
	}
	return field.Type
}
