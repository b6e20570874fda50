# Sends the realtime paths of the app's own host to the relays. The app's own routes, such as /_broadcast, stay inside the cluster.
# If the app has a page of its own at /events, leave that path out and give clients /cable/events.
# The controller must pass WebSockets, and must neither buffer a response nor limit how long it lasts.
# Traefik does all of that by default. Add ingressClassName if the cluster has no default class.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: chat
spec:
  rules:
    - host: app.example.com
      http:
        paths:
          - path: /cable
            pathType: Prefix
            backend: {service: {name: chat, port: {name: http}}}
          - path: /__transmit
            pathType: Prefix
            backend: {service: {name: chat, port: {name: http}}}
          - path: /events
            pathType: Exact
            backend: {service: {name: chat, port: {name: http}}}
