# Weights take effect without naming a scheduler, and one bad weight voids them all
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  namespace: shop
  name: web-stable
  labels: { kubernetes.io/service-name: web }
  annotations: { ipvs-proxy/weight: "19" }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  namespace: shop
  name: web-canary
  labels: { kubernetes.io/service-name: web }
  annotations: { ipvs-proxy/weight: "5" }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- start:
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler wrr
      real 10.244.2.5:8080 weight 19
      real 10.244.2.6:8080 weight 5
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
# Compatible semantics keep the scheduler, as kube-proxy does.
- start: --semantics compatible
- changes: |
    virtual TCP 10.96.0.20:80
      - scheduler wrr
      + scheduler rr
- warnings: ["shop/web: the scheduler rr ignores ipvs-proxy/weight; set ipvs-proxy/scheduler to wrr, wlc or mh"]
- start:
---
# Counted as 1, this would give the canary most of the traffic.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  namespace: shop
  name: web-stable
  labels: { kubernetes.io/service-name: web }
  annotations: { ipvs-proxy/weight: "95%" }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
      real 10.244.2.6:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
- warnings:
    - >-
      shop/web: ipvs-proxy/weight on EndpointSlice web-stable: "95%" is not a weight, so all of the Service's weights
      are ignored; accepted values: 0 to 65535
