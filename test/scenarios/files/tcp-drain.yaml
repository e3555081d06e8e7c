# An endpoint that leaves while it is ready drains for as long as it has connections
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
- start:
- connections: { TCP 10.96.0.20:80 -> 10.244.2.5:8080: 1 }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- wait: 3600s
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
# If it returns, it still has them.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- changes: |
    virtual TCP 10.96.0.20:80
      - real 10.244.2.5:8080 weight 0 (1 open)
      - real 10.244.2.6:8080 weight 1
      + real 10.244.2.5:8080 weight 1 (1 open)
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- connections: { TCP 10.96.0.20:80 -> 10.244.2.5:8080: 0 }
- wait: 5s
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.6:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
