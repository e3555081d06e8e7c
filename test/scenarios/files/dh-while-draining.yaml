# dh would refuse the clients that it hashes to a draining server, so rr stands in
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web, annotations: { ipvs-proxy/scheduler: dh } }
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
  - { addresses: [10.244.2.6], nodeName: node-b }
---
- start:
- warnings:
    [
      "shop/web: the scheduler dh chooses by destination address, which is the same for all clients, so one endpoint gets everything; sh and mh choose by client",
    ]
- connections: { TCP 10.96.0.20:80 -> 10.244.2.5:8080: 1 }
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler dh
      real 10.244.2.5:8080 weight 1 (1 open)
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
- changes: |
    virtual TCP 10.96.0.20:80
      - scheduler dh
      - real 10.244.2.5:8080 weight 1 (1 open)
      + scheduler rr
      + real 10.244.2.5:8080 weight 0 (1 open)
# Compatible semantics keep the scheduler, as kube-proxy does.
- start: --semantics compatible
- warnings:
    [
      "shop/web: the scheduler dh chooses by destination address, which is the same for all clients, so one endpoint gets everything; sh and mh choose by client",
    ]
- changes: |
    virtual TCP 10.96.0.20:80
      - scheduler rr
      + scheduler dh
- start:
- warnings:
    [
      "shop/web: the scheduler dh chooses by destination address, which is the same for all clients, so one endpoint gets everything; sh and mh choose by client",
    ]
- connections: { TCP 10.96.0.20:80 -> 10.244.2.5:8080: 0 }
- wait: 5s
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler dh
      real 10.244.2.6:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
