# Needs a Secret: kubectl create secret generic chat-db-app --from-literal=uri=postgres://USER:PASSWORD@HOST/DATABASE
apiVersion: tidewire.dev/v1alpha1
kind: RealtimeCluster
metadata:
  name: chat
spec:
  replicas: 3
  database:
    urlSecretRef: {name: chat-db-app, key: uri}
  auth:
    publicChannels: ["news/*"]
