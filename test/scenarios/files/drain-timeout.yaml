# --drain-timeout counts from leaving the slices, and a restart starts it again
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- start: --drain-timeout 12s
- connections: { TCP 10.96.0.20:80 -> 10.244.2.5:8080: 1 }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b, conditions: { ready: false, serving: false } }
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- wait: 60s
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 0 (1 open)
      real 10.244.2.6:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- wait: 11s
- start: --drain-timeout 12s
- wait: 11.9s
- changes: |
    nothing
- wait: 0.1s
- changes: |
    virtual TCP 10.96.0.20:80
      - real 10.244.2.5:8080 weight 0 (1 open)
