# Sends the realtime paths of the app's own host to the relays. The app's own routes, such as /_broadcast, stay inside the cluster.
# If the app has a page of its own at /events, leave that path out and give clients /cable/events.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: chat
spec:
  parentRefs:
    - name: public
  hostnames: [app.example.com]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /cable}
        - path: {type: PathPrefix, value: /__transmit}
        - path: {type: Exact, value: /events}
      # An event stream is one response that never ends. Zero turns the timeout off.
      timeouts: {request: 0s}
      backendRefs:
        - {name: chat, port: 80}
