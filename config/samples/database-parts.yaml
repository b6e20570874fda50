# For a Secret that holds a login but no URL. This one is made by Zalando's operator, for the cluster chat-db.
# Bitnami's chart stores no user name: write `username: app` in place of usernameSecretRef.
apiVersion: tidewire.dev/v1alpha1
kind: RealtimeCluster
metadata:
  name: chat
spec:
  database:
    host: chat-db
    name: app
    usernameSecretRef: {name: app.chat-db.credentials.postgresql.acid.zalan.do, key: username}
    passwordSecretRef: {name: app.chat-db.credentials.postgresql.acid.zalan.do, key: password}
