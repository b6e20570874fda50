# For a CloudNativePG Cluster named chat-db, which makes both Secrets.
# The URI names the Service chat-db-rw, which follows the primary.
apiVersion: tidewire.dev/v1alpha1
kind: RealtimeCluster
metadata:
  name: chat
spec:
  database:
    urlSecretRef: {name: chat-db-app, key: uri}
    tls:
      caSecretRef: {name: chat-db-ca, key: ca.crt}
