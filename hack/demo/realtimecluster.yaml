apiVersion: tidewire.dev/v1alpha1
kind: RealtimeCluster
metadata:
  name: chat
spec:
  replicas: 3
  database:
    urlSecretRef: {name: chat-db, key: uri}
  auth:
    publicChannels: ["demo/*"]
  console:
    enabled: true
