#!/usr/bin/env bash
# Regenerates all that follows from the Go types, the RBAC markers, the chart and the browser scripts' sources.
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
hack/tools.sh kubernetes js

crd=config/crd/tidewire.dev_realtimeclusters.yaml

go tool controller-gen object paths=./api/...
go tool controller-gen crd rbac:roleName=tidewire-operator paths=./api/... paths=./controllers/... \
  output:crd:dir=config/crd output:rbac:dir=config/rbac

# The stock pattern for quantities lets through 1e-999999999, which takes hours to parse, and 1e1.5, which cannot be.
sed -i -E 's/^( *pattern: ).*KMGTPE.*/\1^[0-9]{0,19}([0-9]|\\.[0-9]{1,9})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$/' "$crd"

cp "$crd" charts/tidewire/files/crd.yaml
cp config/rbac/role.yaml charts/tidewire/files/role.yaml

{
  echo "# Generated from charts/tidewire by hack/generate.sh. Do not edit."
  "$TOOLS/kubernetes/bin/helm" template tidewire charts/tidewire --namespace tidewire-system --set crd.install=false
} >config/default/operator.yaml

go run ./hack/apidoc "$crd" >docs/api.md

node hack/js/bundle.js
