apiVersion: v2
name: tidewire
description: An operator that gives Rails and AdonisJS apps realtime on the PostgreSQL or MySQL they already have
type: application
version: 0.2.0
appVersion: 0.2.0
# Relays use the native preStop sleep.
kubeVersion: ">=1.30.0-0"
