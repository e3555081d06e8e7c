# A cluster IP is bound, and balances over the ready endpoints
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
  sessionAffinity: ClientIP
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.1.5], nodeName: node-a }
  - { addresses: [10.244.2.5], nodeName: node-b }
  - { addresses: [10.244.2.6], nodeName: node-b, conditions: { ready: false, serving: false } }
---
- start:
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr persistent 10800
      real 10.244.1.5:8080 weight 1
      real 10.244.2.5:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    set KUBE-LOOP-BACK hash:ip,port,ip
      10.244.1.5,tcp:8080,10.244.1.5
    device kube-ipvs0
      10.96.0.20/32
- clients:
    10.244.1.99 -> TCP 10.96.0.20:80: [10.244.1.5:8080, 10.244.2.5:8080]
    # A pod that is balanced onto itself must see the packet come from elsewhere.
    10.244.1.5 -> TCP 10.96.0.20:80: [10.244.1.5:8080 masqueraded, 10.244.2.5:8080]
    198.51.100.7 -> TCP 10.96.0.20:80: [10.244.1.5:8080 masqueraded, 10.244.2.5:8080 masqueraded]
- delete: shop/web
- kernel: |
    nothing
